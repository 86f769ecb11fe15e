"""Apache Arrow, whose arrays are immutable and may have nulls."""

from typing import Any

import numpy as np
import pyarrow as pa

from ndport._core import NDArray, TensorAxes, _Computed, asarray, convert
from ndport._frameworks._columns import (
    Columns,
    Numbers,
    Tables,
    joined,
    numbers_in,
    one_length,
    stack,
)
from ndport._frameworks._registry import INTEGERS, REGISTERED, register_framework

_NUMBERS = (*INTEGERS, "float16", "float32", "float64")
_LISTS = (
    pa.FixedSizeListType,
    pa.ListType,
    pa.LargeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_TABLES = (pa.RecordBatch, pa.Table)
_latest: tuple[Any, Numbers | None] = pa.schema([]), None


def _elements(x: Any) -> tuple[Any, tuple[int, ...]]:
    """The flat values of an Array, and their shape: lists of one length are one more dim."""
    if x.null_count:
        raise BufferError("this Arrow array has nulls; use fill_null() or drop_null() first")
    if isinstance(x.type, pa.FixedShapeTensorType):
        order = x.type.permutation
        if order and list(order) != sorted(order):
            raise BufferError("this Arrow array's tensors are permuted; use to_tensor() first")
        return _elements(x.storage)[0], (len(x), *x.type.shape)
    if isinstance(x.type, _LISTS):
        values, shape = _elements(x.flatten())
        fixed = pa.types.is_fixed_size_list(x.type)
        length = x.type.list_size if fixed else one_length(x.value_lengths())
        return values, (len(x), length, *shape[1:])
    if _dtype_of(x.type) is None:
        raise BufferError(f"Arrow's type {x.type} is not a number; use cast() first")
    return x, (len(x),)


def _dtype_of(kind: Any) -> Any:
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return kind.to_pandas_dtype() if numeric else None


def _has_no_numbers(x: Any) -> bool:
    kind = x.type
    while isinstance(kind, (*_LISTS, pa.DictionaryType)):
        kind = kind.value_type
    return (
        str(kind)
        .removeprefix("large_")
        .removeprefix("fixed_size_")
        .startswith(("string", "binary"))
    )


def _columns(x: Any) -> Columns:
    return zip(x.column_names, x.columns, strict=True)


def _numbers_in(schema: Any) -> Numbers | None:
    """Reading a schema takes longer than converting a small batch, and batches repeat theirs."""
    global _latest
    known, numbers = _latest
    if schema is not known and not schema.equals(known):
        dtypes = map(_dtype_of, schema.types)
        numbers = numbers_in(tuple(each and np.dtype(each) for each in dtypes))
        _latest = schema, numbers
    return numbers


def _matrix(x: Any, itemsize: int) -> Any:
    if isinstance(x, pa.Table):
        return np.vstack([_matrix(batch, itemsize) for batch in x.to_batches()])
    # Its copy by columns and then our transpose are quicker, except for a small batch of doubles.
    by_rows = itemsize == 8 and x.num_rows * x.num_columns <= 8192
    return x.to_tensor(row_major=by_rows).to_numpy()


def _join(x: Any) -> Any:
    numbers = _numbers_in(x.schema)
    try:
        if numbers is not None and x.num_rows:
            matrix = _matrix(x, numbers.dtype.itemsize)
            if numbers.are_exact_in(matrix):
                return matrix
    except (pa.ArrowTypeError, NotImplementedError):  # nulls, booleans, or a device
        pass
    return stack(_columns(x), x.num_rows)


def _export(x: Any) -> Any:
    if isinstance(x, _TABLES):
        return joined(_join, x)
    if isinstance(x, pa.ChunkedArray):
        if x.num_chunks != 1:
            return _Computed(x.combine_chunks, "it is in several chunks")
        x = x.chunk(0)
    values, shape = _elements(x)
    if pa.types.is_boolean(values.type):
        return _Computed(
            lambda: values.to_numpy(zero_copy_only=False).reshape(shape),
            "Arrow packs booleans into bits",
        )
    return x if values is x else asarray(values).reshape(shape)


def _axes(x: Any) -> TensorAxes | None:
    dtype = _dtype_of(x.type) if hasattr(x, "type") and x.is_cpu else None
    return None if dtype is None else TensorAxes(dtype, "cpu", "strided", False)


def _to_array_or_tensor(array: NDArray) -> Any:
    if array.ndim == 1:
        return pa.array(convert(array, "numpy"))
    return convert(array, pa.Tensor, copy=False)  # any snapshot has been taken


def _refuse_tensor(x: Any) -> str | None:
    if any(stride % x.type.byte_width for stride in x.strides):
        return "a stride is not a multiple of its item size, which Arrow exports wrongly"
    return None


register_framework(
    "arrow",
    (pa.Array, pa.ChunkedArray, *_TABLES),
    from_dlpack=_to_array_or_tensor,
    dtypes=("bool", *_NUMBERS),
    accepts_readonly=True,
    accepts_transposed=True,
    immutable=True,
    export=_export,
)
REGISTERED["arrow"].also_makes = lambda result: isinstance(result, pa.Tensor)
REGISTERED["arrow"].refused_axes = _axes
REGISTERED["arrow"].has_no_numbers = _has_no_numbers
REGISTERED["arrow"].tables = Tables(
    _TABLES,
    _columns,
    lambda x: [(name, column) for name, column in _columns(x) if pa.types.is_integer(column.type)],
)
register_framework(
    "arrow.tensor",
    pa.Tensor,
    from_dlpack=lambda array: pa.Tensor.from_numpy(convert(array, "numpy")),
    dtypes=_NUMBERS,
    accepts_readonly=True,
    accepts_transposed=True,
    refuse=_refuse_tensor,
)
