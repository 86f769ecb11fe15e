"""polars as a source. Its __array__ turns a null into NaN, which is refused here."""

from typing import Any

import polars as pl

from ndport._frameworks._columns import side_by_side
from ndport._frameworks._registry import register_framework


def _refuse(x: Any) -> str | None:
    if isinstance(x, pl.DataFrame):
        return None
    if x.null_count():
        return "it has nulls; use fill_null() or drop_nulls() first"
    if isinstance(x.dtype, pl.Array) and x.len() and x.dtype.size:
        return _refuse(x.arr.explode())
    if isinstance(x.dtype, pl.Struct):
        return "it holds structs; use struct.unnest() first"
    if x.dtype.is_integer() and "128" in str(x.dtype):
        return f"{x.dtype} would be rounded to floats; use cast() first"
    if isinstance(x.dtype, pl.List):
        return "it holds lists; if they have one length, use list.to_array() first"
    if not (x.dtype.is_integer() or x.dtype.is_float() or x.dtype in (pl.Boolean, pl.Array)):
        return f"its dtype, {x.dtype}, is not a plain number; use cast() first"
    return None


def _export(x: Any) -> Any:
    if not isinstance(x, pl.DataFrame):
        return x
    if len(set(x.dtypes)) == 1 and x.dtypes[0].is_numeric() and not any(map(_refuse, x)):
        return x
    return side_by_side(((column.name, column) for column in x), x.height)


register_framework(
    "polars",
    (pl.Series, pl.DataFrame),
    from_dlpack=None,
    writable=None,
    refuse=_refuse,
    export=_export,
)
