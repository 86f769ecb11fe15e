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
    return None


def _export(x: Any) -> Any:
    if not isinstance(x, pd.DataFrame):
        in_arrow = isinstance(x.dtype, pd.ArrowDtype)
        return getattr(x, "array", x).__arrow_array__() if in_arrow else x
    dtypes = set(x.dtypes)
    if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
        return x
    return side_by_side(x.items(), len(x))


register_framework(
    "pandas",
    (pd.Series, pd.Index, pd.DataFrame, pd.api.extensions.ExtensionArray),
    from_dlpack=None,
    writable=None,
    refuse=_refuse,
    export=_export,
)
