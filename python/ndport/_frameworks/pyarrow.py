"""Apache Arrow, whose arrays are immutable and may have nulls."""

from typing import Any

import pyarrow as pa

from ndport._core import NDArray, TensorAxes, asarray, convert
from ndport._frameworks._columns import Computed, side_by_side
from ndport._frameworks._registry import INTEGERS, REGISTERED, register_framework

_NUMBERS = (*INTEGERS, "float16", "float32", "float64")


def _elements(x: Any) -> tuple[Any, tuple[int, ...]]:
    """The flat values of an Array, and their shape: a list of a fixed size is one more dim."""
    if x.null_count:
        raise BufferError("this Arrow array has nulls; use fill_null() or drop_null() first")
    if isinstance(x.type, pa.FixedShapeTensorType):
        order = x.type.permutation
        if order and list(order) != sorted(order):
            raise BufferError("this Arrow array's tensors are permuted; use to_tensor() first")
        return _elements(x.storage)[0], (len(x), *x.type.shape)
    if pa.types.is_fixed_size_list(x.type):
        values, shape = _elements(x.flatten())
        return values, (len(x), x.type.list_size, *shape[1:])
    if _dtype_of(x.type) is None:
        raise BufferError(f"Arrow's type {x.type} is not a number; use cast() first")
    return x, (len(x),)


def _dtype_of(kind: Any) -> Any:
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return kind.to_pandas_dtype() if numeric else None


def _export(x: Any) -> Any:
    if isinstance(x, pa.Table | pa.RecordBatch):
        return side_by_side(zip(x.column_names, x.columns, strict=True), x.num_rows)
    if isinstance(x, pa.ChunkedArray):
        if x.num_chunks != 1:
            return Computed(x.combine_chunks, "it is in several chunks")
        x = x.chunk(0)
    values, shape = _elements(x)
    if pa.types.is_boolean(values.type):
        return Computed(
            lambda: values.to_numpy(zero_copy_only=False).reshape(shape),
            "Arrow packs booleans into bits",
        )
    return x if values is x else asarray(values).reshape(shape)


def _axes(x: Any) -> TensorAxes | None:
    dtype = _dtype_of(x.type) if hasattr(x, "type") and x.is_cpu else None
    return None if dtype is None else TensorAxes(dtype, "cpu", "strided", False)


def _to_array_or_tensor(array: NDArray) -> Any:
    return pa.array(convert(array, "numpy")) if array.ndim == 1 else convert(array, pa.Tensor)


def _refuse_tensor(x: Any) -> str | None:
    if any(stride % x.type.byte_width for stride in x.strides):
        return "a stride is not a multiple of its item size, which Arrow exports wrongly"
    return None


register_framework(
    "arrow",
    (pa.Array, pa.ChunkedArray, pa.Table, pa.RecordBatch),
    from_dlpack=_to_array_or_tensor,
    dtypes=("bool", *_NUMBERS),
    accepts_readonly=True,
    accepts_transposed=True,
    export=_export,
)
REGISTERED["arrow"].refused_axes = _axes
register_framework(
    "arrow.tensor",
    pa.Tensor,
    from_dlpack=lambda array: pa.Tensor.from_numpy(convert(array, "numpy")),
    dtypes=_NUMBERS,
    accepts_readonly=True,
    accepts_transposed=True,
    refuse=_refuse_tensor,
)
