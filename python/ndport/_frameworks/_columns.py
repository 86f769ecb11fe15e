"""What the libraries of columns and tables share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ndport._core import CopyRequiredError, convert


class Computed:
    """Values that are not in memory as one array. They are computed only if a copy is allowed."""

    def __init__(self, compute: Callable[[], Any], reason: str) -> None:
        self._compute, self._reason = compute, reason

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise CopyRequiredError(
                f"copy=False, but a copy is needed: {self._reason}; copy=None allows it"
            )
        return convert(self._compute(), "numpy")


def _stack(columns: Iterable[tuple[Any, Any]], rows: int) -> Any:
    named = []
    for name, column in columns:
        try:
            named.append((name, convert(column, "numpy")))
        except BufferError as error:
            raise BufferError(f"column {name!r}: {error}") from None
        if named[-1][1].ndim != 1:
            raise BufferError(f"column {name!r} holds arrays; convert it by itself")
    if not named:
        return np.empty((rows, 0))
    table = np.stack([values for _, values in named], axis=1)
    for index, (name, values) in enumerate(named):
        if values.dtype.kind in "iu" and table.dtype.kind in "fc":
            with np.errstate(invalid="ignore"):
                back = table[:, index].real.astype(values.dtype)
            if not np.array_equal(back, values):
                raise BufferError(
                    f"column {name!r} has integers that {table.dtype}, the columns' common dtype, "
                    "would round; cast it first, or convert the columns one by one"
                )
    return table


def side_by_side(columns: Iterable[tuple[Any, Any]], rows: int) -> Computed:
    """A table from its names and columns, each of which is read, and so checked, by itself."""
    return Computed(lambda: _stack(columns, rows), "its columns are apart in memory")
