"""CuPy, whose arrays are on a GPU."""

from typing import Any

import cupy

from ndport._core import NDArray
from ndport._frameworks._registry import STANDARD_DTYPES, register_framework


def _from_dlpack(array: NDArray) -> Any:
    if array.device.type == "cpu":
        raise BufferError("x is on cpu, but CuPy's arrays are on a GPU; pass device='cuda'")
    return cupy.from_dlpack(array)


register_framework(
    "cupy",
    cupy.ndarray,
    from_dlpack=_from_dlpack,
    dtypes=(*STANDARD_DTYPES, "float16"),
    accepts_gaps=True,
    accepts_negative_strides=True,
    accepts_devices=True,
    writable=True,
)
