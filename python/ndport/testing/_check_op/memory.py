"""Memory for one tensor, with poison around it and pages that cannot be touched beyond that."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
from collections.abc import Sequence

import numpy as np

from ndport._core import DType, from_pointer

from .faults import Array

_GUARD = 1 << 20
_MARGIN = 1024
_libc = ctypes.CDLL(None, use_errno=True)


def _protect(address: int, size: int, access: int) -> None:
    if _libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), access):
        raise OSError(ctypes.get_errno(), f"mprotect: {os.strerror(ctypes.get_errno())}")


class Buffer:
    """`guard` is the side, "start" or "end", at which the tensor touches a guard page, if any.
    "near end" gives it the alignment that "end" does, with at least the room that None does."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DType,
        strides: Sequence[int] | None,
        align: int,
        poison: int,
        guard: str | None,
    ) -> None:
        self._item = item = -(-dtype.bits * dtype.lanes // 8)
        self._strides = strides
        lead, self._span = 0, -(-math.prod(shape) * dtype.bits * dtype.lanes // 8)
        if strides and self._span:
            reaches = [(size - 1) * step * item for size, step in zip(shape, strides, strict=True)]
            lead = -sum(reach for reach in reaches if reach < 0)
            self._span = sum(map(abs, reaches)) + item
        align = max(align, item & -item)
        size = -(-(self._span + 2 * _MARGIN + align) // mmap.PAGESIZE) * mmap.PAGESIZE
        spare = size if guard == "near end" else 0
        size += spare
        region = mmap.mmap(-1, size + 2 * _GUARD, flags=mmap.MAP_PRIVATE)
        self._bytes = np.frombuffer(region, np.uint8, size, _GUARD)
        self._bytes[:] = poison
        self._address = start = self._bytes.ctypes.data
        _protect(start - _GUARD, _GUARD, 0)
        _protect(start + size, _GUARD, 0)
        if guard in ("end", "near end"):
            first = (start + size - spare - self._span + lead) // align * align
        else:
            first = -(-(start + lead + (0 if guard else _MARGIN)) // align) * align
        self._first, self._low = first - start, first - start - lead
        self.array = from_pointer(first, shape, dtype, strides=strides, owner=region)
        self.remember()

    def remember(self) -> None:
        self._before = self._bytes.copy()

    def make_read_only(self) -> None:
        _protect(self._address, self._bytes.size, mmap.PROT_READ)

    def _own(self) -> Array:
        """Which of the bytes belong to an element."""
        own = np.zeros(self._bytes.size, bool)
        if self._strides and self._span:
            steps = [stride * self._item for stride in self._strides]
            shape = (*self.array.shape, self._item)
            np.ndarray(shape, bool, own, self._first, (*steps, 1))[...] = True
        else:
            own[self._low : self._low + self._span] = True
        return own

    def changes(self) -> tuple[bool, str | None]:
        """Since `remember`: whether an element has changed, and where anything else has."""
        changed = self._bytes != self._before
        if not changed.any():
            return False, None
        stray = np.flatnonzero(changed & ~self._own()) - self._low
        if not stray.size:
            return True, None
        if stray[0] < 0:
            return True, "before the start of"
        return True, "past the end of" if stray[-1] >= self._span else "between the elements of"
