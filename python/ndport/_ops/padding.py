"""Cutting a padded form's results to size, as the backward that it has from its operator does."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ndport._core import Operator
from ndport._ops.schema import Sizes
from ndport._ops.state import Rule, schema_of, state_of
from ndport._ops.tracing import result_types


def inherited_backward(op: Operator) -> Rule | None:
    rule, schema = state_of(op).backward, schema_of(op)
    results = frozenset(range(len(schema.results) + len(schema.chosen)))
    return rule and Rule(functools.partial(_backward, op, rule), rule.args, results)


def is_inherited(backward: Rule | None) -> bool:
    return backward is None or getattr(backward.function, "func", None) is _backward


def without_padding(op: Operator, args: Sequence[Any], results: Sequence[Any]) -> Any:
    """A function that cuts the padded form's `results`, or their gradients, to the chosen sizes.
    None if those sizes are traced."""
    schema = schema_of(op)
    try:
        chosen = dict(zip(schema.chosen, map(int, results[len(schema.results) :]), strict=True))
    except Exception:  # each tracer has its own
        return None
    types = result_types(op, args, Sizes(new=lambda name, _: chosen[name]))

    def cut(values: Sequence[Any]) -> tuple[Any, ...]:
        pairs = zip(values, types, strict=False)
        return tuple(y if y is None else y[(*map(slice, exact.shape), ...)] for y, exact in pairs)

    return cut


def _backward(op: Operator, rule: Rule, grads: Any, args: Any, results: Any) -> Any:
    """The operator's own backward may mistake the padding for items, so it is given none."""
    if (cut := without_padding(op, args, results)) is None:
        raise NotImplementedError(
            f"{op.name}: its backward needs the results without their padding, but here the sizes "
            "are traced; give the padded form one of its own, with padded.register_backward"
        )
    return rule.function(cut(grads), args, cut(results) if rule.results else None)
