"""dask as a source. Its __array__ drops masks, and computes even under copy=False."""

from typing import Any

from dask.base import DaskMethodsMixin

from ndport._core import _Computed
from ndport._frameworks._registry import register_framework


def _export(x: Any) -> Any:
    if not hasattr(type(x), "__array__"):
        return x
    return _Computed(x.compute, "dask must compute it")


# The base of its arrays and its dataframes, which need not be imported for this.
register_framework("dask", DaskMethodsMixin, from_dlpack=None, writable=None, export=_export)
