"""xarray as a source. The array that it wraps is read, so that its own library's rules apply."""

import xarray as xr

from ndport._frameworks._registry import register_framework

register_framework(
    "xarray",
    (xr.DataArray, xr.Variable),
    from_dlpack=None,
    writable=None,
    export=lambda x: x.data,
)
