"""pandas as a source. Its __array__ turns a missing value into NaN, which is refused here."""

from typing import Any

import numpy as np
import pandas as pd

from ndport._frameworks._columns import side_by_side
from ndport._frameworks._registry import register_framework


def _refuse(x: Any) -> str | None:
    if isinstance(x, pd.DataFrame):
        return None
    # In a NumPy dtype, NaN is a value like any other.
    plain = isinstance(x.dtype, np.dtype) or isinstance(x, pd.arrays.NumpyExtensionArray)
    if not plain and np.any(x.isna()):
        return "it has nulls; use fillna() or dropna() first"
    if isinstance(x.dtype, pd.StringDtype) or x.dtype == np.dtype(object):
        return f"its dtype, {x.dtype}, is not a number; use astype(), or numpy.stack() for arrays"
    return None


def _export(x: Any) -> Any:
    if not isinstance(x, pd.DataFrame):
        in_arrow = isinstance(x.dtype, pd.ArrowDtype)
        return getattr(x, "array", x).__arrow_array__() if in_arrow else x
    dtypes = set(x.dtypes)
    if len(dtypes) == 1 and isinstance(only := dtypes.pop(), np.dtype) and only.kind != "O":
        return x
    return side_by_side(x.items(), len(x))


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
