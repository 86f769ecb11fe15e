"""pandas as a source. Its __array__ turns a missing value into NaN, which is refused here."""

from typing import Any

import numpy as np
import pandas as pd

from ndport._core import _Computed, _framework_of, asarray
from ndport._frameworks._columns import Columns, Tables, joined, numbers_in, one_length, stack
from ndport._frameworks._registry import REGISTERED, register_framework


def _holds_lists(x: Any) -> bool:
    """As a list column of a Parquet file does. Lists of text are left out."""
    if x.dtype != np.dtype(object) or not len(x):
        return False
    if not all(isinstance(row, list | np.ndarray) and getattr(row, "ndim", 1) for row in x):
        return False
    item = next((row for row in x if len(row)), None)
    while isinstance(item, list | np.ndarray) and len(item):
        item = item[0]
    return isinstance(item, int | float | complex | np.number | np.bool_)


def _is_text_or_objects(x: Any) -> bool:
    return isinstance(x.dtype, pd.StringDtype) or (
        x.dtype == np.dtype(object) and not _holds_lists(x)
    )


def _matrix(x: Any) -> Any:
    one_length([len(row) for row in x])
    return asarray([_matrix(row) if getattr(row, "dtype", None) == "O" else row for row in x])


def _has_no_numbers(x: Any) -> bool:
    if isinstance(x.dtype, pd.ArrowDtype):
        column = _export(x)
        return bool(_framework_of(type(column))[1].has_no_numbers(column))
    if isinstance(x.dtype, pd.CategoricalDtype):
        return _has_no_numbers(x.dtype.categories)
    return _is_text_or_objects(x)


def _integer_columns(x: Any) -> Columns:
    return [
        (x.columns[i], x.iloc[:, i]) for i, dtype in enumerate(_layout(x)[0]) if dtype.kind in "iu"
    ]


def _refuse(x: Any) -> str | None:
    if isinstance(x, pd.DataFrame):
        return None
    # In a NumPy dtype, NaN is a value like any other.
    plain = isinstance(x.dtype, np.dtype) or isinstance(x, pd.arrays.NumpyExtensionArray)
    if not plain and np.any(x.isna()):
        return "it has nulls; use fillna() or dropna() first"
    if _is_text_or_objects(x):
        return f"its dtype, {x.dtype}, is not a number; use astype()"
    return None


def _layout(x: Any) -> tuple[Any, bool]:
    """A frame's dtypes, and whether it is known to be one block. The public x.dtypes is a Series,
    which takes longer to make than a small frame does to convert."""
    try:
        return x._mgr.get_dtypes(), x._mgr.is_single_block
    except AttributeError:
        return list(x.dtypes), False


def _join(x: Any) -> Any:
    numbers = numbers_in(tuple(_layout(x)[0]))
    if numbers is not None and numbers.are_exact_in(matrix := x.to_numpy(numbers.dtype)):
        return matrix
    return stack(x.items(), len(x))


def _export(x: Any) -> Any:
    if not isinstance(x, pd.DataFrame):
        if x.dtype == np.dtype(object):
            return _Computed(lambda: _matrix(x), "it holds lists")
        in_arrow = isinstance(x.dtype, pd.ArrowDtype)
        return getattr(x, "array", x).__arrow_array__() if in_arrow else x
    dtypes, in_one_block = _layout(x)
    only = dtypes[0] if len(dtypes) and (in_one_block or len(set(dtypes)) == 1) else None
    if not isinstance(only, np.dtype) or only.kind == "O":
        return joined(_join, x)
    # __array__ gives the same view, but takes ten times as long.
    return view if in_one_block and not (view := x.to_numpy()).flags.writeable else x


# An index is immutable, and is shared by many frames, but its __array__ is writable.
register_framework("pandas.index", pd.Index, from_dlpack=None, refuse=_refuse, export=_export)
register_framework(
    "pandas",
    (pd.Series, pd.DataFrame, pd.api.extensions.ExtensionArray),
    from_dlpack=None,
    writable=None,
    refuse=_refuse,
    export=_export,
)
REGISTERED["pandas"].has_no_numbers = REGISTERED["pandas.index"].has_no_numbers = _has_no_numbers
REGISTERED["pandas"].tables = Tables((pd.DataFrame,), pd.DataFrame.items, _integer_columns)
