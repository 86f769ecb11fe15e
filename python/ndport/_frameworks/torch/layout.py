"""The layout that a schema's braces ask of a tensor, and copies that have it."""

from __future__ import annotations

from typing import Any

import torch

from ndport._frameworks.torch import private
from ndport._ops.schema import Param

#: That of torch's allocators, at the least.
TORCH_ALIGNMENT = 64


def _has_address(x: Any) -> bool:
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and not (x.is_meta or private.is_wrapper(x) or private.is_vectorized(x))
        and not private.in_dispatch_mode()
    )


def is_aligned(x: Any, align: int) -> bool:
    if not align:
        return True
    return not (x.data_ptr() if _has_address(x) else x.storage_offset() * x.element_size()) % align


def is_lazy(x: Any) -> bool:
    """Whether its values are not in memory as they stand."""
    return bool(private.is_zero(x) or x.is_conj() or x.is_neg())


def unmet(param: Param, x: Any) -> str | None:
    """What the braces ask for and `x` lacks."""
    if param.contiguous and not x.is_contiguous():
        return "contiguous"
    if param.rows and x.ndim and x.shape[-1] > 1 and x.stride(-1) != 1:
        return "rows, with the last axis contiguous"
    return None if is_aligned(x, param.align) else f"it aligned to {param.align} bytes"


def aligned_copy(x: Any, align: int) -> Any:
    """It is contiguous, and keeps the gradient."""
    if align <= TORCH_ALIGNMENT or not _has_address(x):
        return x.clone(memory_format=torch.contiguous_format)
    room = x.new_empty(x.numel() + align // x.element_size())
    start = -room.data_ptr() % align // x.element_size()
    return room[start : start + x.numel()].view(x.shape).copy_(x)


def copy_of(x: Any, align: int) -> Any:
    """As x.clone(), which keeps the order of the axes, if that is aligned."""
    return x.clone() if align <= TORCH_ALIGNMENT else aligned_copy(x, align)
