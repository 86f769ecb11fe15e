"""Apache Arrow, whose arrays are immutable and may have nulls."""

import functools
from typing import Any

import pyarrow as pa

from ndport._core import TensorAxes, axes
from ndport._frameworks._registry import Framework


def _export(x: Any, **keywords: Any) -> Any:
    try:
        return x.__dlpack__(**keywords)
    except pa.ArrowTypeError as error:
        raise BufferError(
            f"this Arrow array cannot be shared: {error} Use fill_null(), drop_null() or cast() "
            "first"
        ) from None


def _axes(x: Any) -> TensorAxes | None:
    return axes(x.drop_null()) if getattr(x, "null_count", 0) else None


Framework(
    "arrow",
    tuple(cls for cls in (pa.Array, pa.Tensor) if hasattr(cls, "__dlpack__")),
    exporter=lambda x: functools.partial(_export, x),
    axes=_axes,
).register()
