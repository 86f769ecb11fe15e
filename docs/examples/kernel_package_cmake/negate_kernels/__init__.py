"""`negate(x)` returns `-x`, for a float32 vector from NumPy, PyTorch or JAX."""

from pathlib import Path

import ndport

__all__ = ["negate"]

negate = ndport.load_library(Path(__file__).with_name("libnegate.so")).negate
