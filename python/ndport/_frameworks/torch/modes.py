"""Whether torch is recording a call, which its tensors alone do not show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ndport._frameworks.torch import private
from ndport._frameworks.torch.private import hidden_from_dynamo


def has_tangent(tensors: Sequence[Any], always: bool = False) -> bool:
    """`always` is for where a graph may have entered a dual level, which Python is not told."""
    if not (always or private.in_dual_level()) or private.is_below_autograd():
        return False
    return any_dual(tensors)


def any_dual(tensors: Sequence[Any]) -> bool:
    return any(
        not private.is_vectorized(x) and forward_ad.unpack_dual(x, level=0).tangent is not None
        for x in tensors
    )


def wants_gradient(tensors: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def recorder(tensors: Sequence[Any]) -> str | None:
    """What would record a call on these torch tensors, or None if it would just run."""
    if private.is_jit_tracing():
        return "torch.jit.trace"
    if private.in_dispatch_mode():
        return "a torch dispatch mode (make_fx, torch.export or FakeTensorMode, say)"
    # A transform hides the tangents of the tensors that come from outside it.
    if private.in_transform():
        return "a torch.func transform"
    if has_tangent(tensors):
        return "forward-mode automatic differentiation"
    return None


@hidden_from_dynamo
def records(tensors: Sequence[Any]) -> bool:
    return recorder(tensors) is not None
