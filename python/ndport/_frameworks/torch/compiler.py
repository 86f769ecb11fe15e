"""What torch.compile records for a call, and what the user registers for it."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ndport._core import Operator
from ndport._frameworks.torch import autocast, autograd, caching, private
from ndport._frameworks.torch.library import custom_op_of, has_custom_op
from ndport._frameworks.torch.schema import PIN
from ndport._ops.tracing import pin_of

_operators: dict[str, Operator] = {}


def call_operator(pin: str, policy: str | None, /, *args: Any, **keywords: Any) -> Any:
    """Dynamo records a call to this, and makes it on fake tensors, which brings it to `trace`.

    Dynamo would not see the overloads of an operator that it recorded itself. `policy` is here so
    that a change to it compiles the graph again.
    """
    if caching.hides_dual_level(keywords.pop(PIN, None)):
        with private.dual_level_shown():
            return call_operator(pin, policy, *args, **keywords)
    transformed = private.in_transform() or private.in_dual_level()
    if caching.stamp(caching.unrepeatable if transformed else str):
        private.mark_cacheable(call_operator, caching.own_version())
    return _operators[pin](*args, **keywords)


@functools.cache
def _introduce() -> None:
    torch.compiler.allow_in_graph([call_operator, autograd.run_backward])
    caching.functions.add(call_operator)


def register(op: Operator) -> Any:
    custom = custom_op_of(op)
    _introduce()
    _operators[pin_of(op)] = op
    op._in_graph = functools.partial(call_operator, pin_of(op), autocast.policies.get(op))
    return custom.overload


def register_autocast(op: Operator, policy: str) -> None:
    if not isinstance(policy, str) or policy not in autocast.POLICIES:
        choices = ", ".join(map(repr, autocast.POLICIES))
        raise ValueError(f"{op.name}: the autocast policy is {policy!r}, expected one of {choices}")
    autocast.policies[op] = policy
    op._note_autocast()
    if has_custom_op(op):
        custom_op_of(op).add_autocast()
    if op._in_graph is not None:
        register(op)
