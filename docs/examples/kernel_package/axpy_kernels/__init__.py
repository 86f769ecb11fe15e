"""`axpy(a, x, y)` returns `a * x + y`, for float32 vectors from NumPy, PyTorch or JAX."""

from pathlib import Path

import ndport

__all__ = ["axpy"]

axpy = ndport.load_library(Path(__file__).with_name("libaxpy.so")).axpy
