"""NVIDIA Warp. An array of vectors or matrices is read with their extents as its last dims."""

from typing import Any

import warp as wp

from ndport._core import NDArray
from ndport._frameworks._registry import INTEGERS, REGISTERED, register_framework

_MOST_DIMS = 4


def _refuse(x: Any) -> str | None:
    if x.device is None:
        return "it is only an annotation, with no memory"
    if wp.types.type_is_struct(x.dtype):
        return "it holds structs, which DLPack cannot describe"
    scalar = getattr(x.dtype, "_wp_scalar_type_", x.dtype)
    if any(stride % wp.types.type_size_in_bytes(scalar) for stride in x.strides):
        return "a stride is not a multiple of its item size, which Warp exports wrongly"
    return None


def _from_dlpack(array: NDArray) -> Any:
    if not 1 <= array.ndim <= _MOST_DIMS:
        raise BufferError(
            f"Warp's arrays have 1 to {_MOST_DIMS} dims, not {array.ndim}; reshape it"
        )
    steps = [stride * array.dtype.bits // 8 for stride in array.strides]
    if max(*array.shape, *steps) >= 2**31:
        raise BufferError("Warp's extents and byte strides must fit in int32; split the array")
    wp.init()
    return wp.from_dlpack(array)


register_framework(
    "warp",
    wp.array,
    from_dlpack=_from_dlpack,
    dtypes=[
        name
        for name in ("bool", *INTEGERS, "float16", "bfloat16", "float32", "float64")
        if hasattr(wp, name)
    ],
    accepts_gaps=True,
    accepts_devices=True,
    writable=True,
    refuse=_refuse,
    requires_grad=lambda x: bool(x.requires_grad),
)
REGISTERED["warp"].advice = "pass wp.clone(x, requires_grad=False)"
