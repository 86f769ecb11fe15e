"""Calls under torch.vmap or a torch.func transform, and calls with dual tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndport._core import Operator
from ndport._frameworks.torch import private
from ndport._frameworks.torch.modes import has_tangent


def applies(tensors: Sequence[Any]) -> bool:
    """Whether a call on these torch tensors is for `call`."""
    return bool(private.in_transform()) or has_tangent(tensors)


def call(op: Operator, args: list[Any]) -> list[Any]:
    """Takes every argument, after any cast by autocast, and gives every result. Calls of the
    operator come here, and so do those of its custom op that reach the Autograd key."""
    if private.in_transform():
        raise RuntimeError(
            f"{op.name}: cannot run under torch.vmap or a torch.func transform; call it outside, "
            "on the whole batch or in a loop, and take gradients with torch.autograd.grad"
        )
    raise RuntimeError(
        f"{op.name}: cannot run under forward-mode automatic differentiation, as an operator "
        "has only a backward; use torch.autograd.grad, or pass the primal alone"
    )
