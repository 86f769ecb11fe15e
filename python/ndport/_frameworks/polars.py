"""polars as a source. Its __array__ turns a null into NaN, which is refused here."""

from typing import Any

import numpy as np
import polars as pl

from ndport._core import _Computed, convert
from ndport._frameworks._columns import Columns, Tables, joined, numbers_in, one_length, stack
from ndport._frameworks._registry import INTEGERS, REGISTERED, register_framework

_NUMBERS = {
    cls: np.dtype(name)
    for name in (*INTEGERS, "float16", "float32", "float64")
    if (cls := getattr(pl, name.capitalize().replace("Uint", "UInt"), None))
}


def _refuse(x: Any) -> str | None:
    if isinstance(x, pl.DataFrame):
        return None
    if x.null_count():
        return "it has nulls; use fill_null() or drop_nulls() first"
    if isinstance(x.dtype, pl.Array) and x.len() and x.dtype.size:
        items = x.arr.explode()
        return "it holds arrays of lists" if items.dtype == pl.List else _refuse(items)
    if isinstance(x.dtype, pl.Struct):
        return "it holds structs; use struct.unnest() first"
    if x.dtype.is_integer() and "128" in str(x.dtype):
        return f"{x.dtype} would be rounded to floats; use cast() first"
    if isinstance(x.dtype, pl.List):
        return None  # its items are looked at when they are read
    if not (x.dtype.is_integer() or x.dtype.is_float() or x.dtype in (pl.Boolean, pl.Array)):
        return f"its dtype, {x.dtype}, is not a plain number; use cast() first"
    return None


def _has_no_numbers(x: Any) -> bool:
    dtype = x.dtype
    while isinstance(dtype, pl.List | pl.Array):
        dtype = dtype.inner
    return dtype in (pl.String, pl.Binary, pl.Categorical, pl.Enum, pl.Object)


def _columns(x: Any) -> Columns:
    return [(column.name, column) for column in x]


def _matrix(x: Any) -> Any:
    length = one_length(x.list.len())
    items = convert(x.explode() if length else pl.Series(dtype=x.dtype.inner), "numpy")
    return items.reshape(len(x), length, *items.shape[1:])


def _has_nulls(x: Any) -> bool:
    return any(x.null_count().row(0))


def _join(x: Any, kinds: list[type]) -> Any:
    numbers = numbers_in(tuple(map(_NUMBERS.get, kinds)))
    if numbers is not None and not _has_nulls(x) and numbers.are_exact_in(matrix := x.to_numpy()):
        return matrix
    return stack(_columns(x), x.height)


def _export(x: Any) -> Any:
    if not isinstance(x, pl.DataFrame):
        return _Computed(lambda: _matrix(x), "it holds lists") if x.dtype == pl.List else x
    kinds = list(map(type, x.dtypes))
    if kinds and kinds[0] in _NUMBERS and len(set(kinds)) == 1 and not _has_nulls(x):
        return x
    return joined(lambda x: _join(x, kinds), x)


register_framework(
    "polars",
    (pl.Series, pl.DataFrame),
    from_dlpack=None,
    writable=None,
    refuse=_refuse,
    export=_export,
)
REGISTERED["polars"].has_no_numbers = _has_no_numbers
REGISTERED["polars"].tables = Tables(
    (pl.DataFrame,),
    _columns,
    lambda x: [(column.name, column) for column in x if column.dtype.is_integer()],
)
