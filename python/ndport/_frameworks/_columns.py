"""What the libraries of columns and tables share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ndport._core import DType, _Computed, asarray, convert

Columns = Iterable[tuple[Any, Any]]

#: Each of these holds every integer up to this size.
_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}
#: OpenBLAS wakes its threads for a longer dot product, which takes milliseconds on a busy machine.
_MOST_FOR_BLAS = 10_000


def one_length(lengths: Any) -> int:
    """The length that all the lists in a column have."""
    lengths = convert(lengths, "numpy")
    if lengths.size and lengths.min() != lengths.max():
        raise BufferError(
            f"this column's lists have {lengths.min()} to {lengths.max()} items; pad them to one "
            "length first"
        )
    return int(lengths[0]) if lengths.size else 0


def _values_of(name: Any, column: Any) -> Any:
    try:
        return convert(column, "numpy")
    except BufferError as error:
        raise BufferError(f"column {name!r}: {error}") from None


def _is_within(values: Any, limit: int) -> bool:
    return not values.size or -limit < values.min().item() <= values.max().item() < limit


def require_exact(name: Any, values: Any, dtype: Any, saturate: bool) -> None:
    """Refuses a NumPy array of integers that a cast to floats would round, other than to clip."""
    if values.dtype.kind not in "iu" or "int" in (target := DType(dtype).name):
        return
    if _is_within(values, _EXACT_UP_TO.get(target, 0)):
        return
    cast = convert(values, "ndport", dtype=dtype, saturate=saturate).astype("float64")
    changed = np.asarray(cast.astype(values.dtype.name)) != values
    # The largest integer rounds up to a float that is clamped back to it.
    changed |= np.asarray(cast) >= np.iinfo(values.dtype).max + 1.0
    if saturate:
        largest = convert(np.inf, "ndport", dtype=dtype, saturate=True).item().real
        changed &= np.abs(cast) < largest
    if changed.any():
        raise BufferError(
            f"column {name!r} has integers that {dtype} would round; cast it first, or use "
            "convert_tree(), in which each column keeps its dtype"
        )


def stack(columns: Columns, rows: int) -> Any:
    """A table from its names and columns, each of which is read, and so checked, by itself."""
    named = [(name, _values_of(name, column)) for name, column in columns]
    for name, values in named:
        if values.ndim != 1:
            raise BufferError(f"column {name!r} holds arrays; convert it by itself")
    if not named:
        return np.empty((rows, 0))
    table = np.stack([values for _, values in named], axis=1)
    for name, values in named:
        require_exact(name, values, table.dtype, False)
    return table


@dataclass
class Tables:
    """A library's tables, and how to get their columns, each with its name."""

    types: tuple[type, ...]
    columns: Callable[[Any], Columns]
    integer_columns: Callable[[Any], Columns]

    def require_exact(self, x: Any, dtype: DType, saturate: bool) -> None:
        if isinstance(x, self.types):
            for name, column in self.integer_columns(x):
                require_exact(name, _values_of(name, column), dtype, saturate)


class Numbers(NamedTuple):
    """The columns of a table that has only plain numbers, which its own library joins quicker."""

    dtype: Any
    #: The places of the integers that `dtype` could round.
    wide: Any

    def are_exact_in(self, matrix: Any) -> bool:
        """Whether `stack` would give the same. If not, that is left to join or refuse them."""
        if matrix.dtype != self.dtype:
            return False
        if self.wide is None:
            return True
        # The sum of all the squares bounds each, and is the quickest thing that does.
        flat, limit = matrix.ravel("K"), _EXACT_UP_TO["float64"]
        if flat.size <= _MOST_FOR_BLAS and np.vdot(flat, flat) < float(limit) ** 2:
            return True
        return _is_within(matrix[:, self.wide], limit)


@functools.lru_cache(16)
def numbers_in(dtypes: tuple[Any, ...]) -> Numbers | None:
    """None unless each is a NumPy dtype for real numbers."""
    if not dtypes or not all(isinstance(each, np.dtype) and each.kind in "biuf" for each in dtypes):
        return None
    common = np.result_type(*set(dtypes))
    wide = [i for i, each in enumerate(dtypes) if each.kind in "iu" and each.itemsize == 8]
    return Numbers(common, np.array(wide) if wide and common.kind == "f" else None)


def joined(join: Callable[[Any], Any], table: Any) -> _Computed:
    """A table, of which `join(table)` makes a new matrix."""
    return _Computed(
        lambda: asarray(join(table), order="C"), "its columns are apart in memory", True
    )
