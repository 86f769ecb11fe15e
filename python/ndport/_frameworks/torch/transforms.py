"""Calls under torch.vmap or a torch.func transform, and calls with dual tensors or DTensors.

A call goes outwards through the transforms, one level at a time, until its tensors are plain.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ndport._core import Operator, convert
from ndport._frameworks.torch import derivatives, layout, mapping, private, sharding, writes
from ndport._frameworks.torch.levels import Call
from ndport._frameworks.torch.modes import has_tangent
from ndport._ops.schema import Param


def applies(op: Operator, tensors: Sequence[Any]) -> bool:
    """Whether a call on these torch tensors is for `call`."""
    return (
        private.in_transform() or derivatives.needs_node(op, tensors) or sharding.applies(tensors)
    )


def outlived(tensors: Sequence[Any]) -> bool:
    """Whether one is still wrapped by a transform that has ended. That too is for `call`."""
    return any(private.without_dead_wrappers(x) is not x for x in tensors)


def call(op: Operator, args: list[Any]) -> list[Any]:
    """Takes every argument, after any cast by autocast, and gives every result."""
    made = Call(op, args, _call_level)
    tensors = [
        x if isinstance(x, torch.Tensor) else _as_tensor(op, made.params[index], x, not index)
        for index, x in enumerate(made.given)
    ]
    if made.writes:
        writes.check_overlaps(op, list(zip(made.params, tensors, strict=True)), "a transform")
    return made.run(tensors)


def _as_tensor(op: Operator, param: Param, x: Any, is_first: bool) -> Any:
    """Another framework's array is a constant. It is copied, as a backward may read it later."""
    if param.written or is_first or private.in_dispatch_mode():
        raise TypeError(
            f"{op.name}: {param.name} is {type(x).__name__}, expected a torch.Tensor, as torch is "
            f"transforming the call; pass nd.convert({param.name}, 'torch'), made beforehand"
        )
    return convert(x, "torch", copy=True)


def _call_level(call: Call, tensors: list[Any]) -> list[Any]:
    op, tensors = call.op, list(map(private.without_dead_wrappers, tensors))
    if private.in_transform():
        level = private.Level()
        at_level = mapping.call_level if level.maps else derivatives.call_level
        return at_level(call, tensors, level)
    if sharding.applies(tensors) and not has_tangent(tensors):
        return sharding.call_on_shards(call, tensors)
    operands = list(map(_laid_out, call.params, tensors))
    if derivatives.needs_node(op, operands):
        if private.is_exporting() and has_tangent(operands):
            raise NotImplementedError(
                f"{op.name}: torch.export would lose the tangent of a dual tensor; use "
                "torch.func.jvp"
            )
        results = derivatives.call_level(call, operands, derivatives.NoLevel())
    else:
        results = op.call_boxed(call.args_with(operands))
    return call.write_back(tensors, operands, results) if call.writes else results


def _laid_out(param: Param, x: Any) -> Any:
    """A transform decides where the items lie, so the caller cannot be asked to see to that."""
    if x.layout is torch.strided and (layout.is_lazy(x) or layout.unmet(param, x)):
        return layout.aligned_copy(x, param.align)
    return x
