"""A call that is watched: it is made with two poisons, and against guard pages on either side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ndport._core import DType
from ndport._ops.schema import Schema

from .execution import RESULTS, Outcome, Setup, undeclared_write
from .faults import Array, Fault, Refusal, first_index, require_same
from .sandbox import Crash, Sandbox
from .trees import named_outputs, named_results, named_tensors, values_of

# Every float of the first is a NaN, and of the second large.
_POISONS = (0xFF, 0x5A)


def outputs(schema: Schema, outcome: Outcome) -> dict[str, Any]:
    return values_of(named_outputs(schema, outcome.args, outcome.results))


def plain_call(
    sandbox: Sandbox,
    schema: Schema,
    args: Sequence[Any],
    strides: Mapping[str, Sequence[int]] | None = None,
) -> Outcome:
    return sandbox.run(schema, args, Setup(_POISONS[0], strides or {}))


def _holds(x: Array, poison: int) -> Array:
    if x.dtype != np.bool_ and DType(x.dtype).bits < 8:
        return np.zeros(x.shape, bool)
    same = x.reshape(-1).view(np.uint8).reshape(-1, x.itemsize) == poison
    return np.asarray(same.all(axis=1)).reshape(x.shape)


def _explain(sandbox: Sandbox, schema: Schema, args: Sequence[Any], setup: Setup) -> None:
    """Finds which protection a crash ran into, by trying each on its own."""
    for name in [*named_tensors(schema, args), RESULTS]:
        side = "past the end" if setup.guard == "end" else "before the start"
        misaligned = f"the kernel needs {name} to be more aligned than its braces say; add align="
        for alone, fault in (
            (replace(setup, guard="near end", read_only=False), Fault("crash", misaligned)),
            (
                replace(setup, read_only=False),
                Fault("overrun", f"the kernel reads {side} of {name}"),
            ),
            (replace(setup, guard=None), Fault("undeclared write", undeclared_write(name))),
        ):
            try:
                sandbox.run(schema, args, replace(alone, only=name))
            except Crash:
                raise fault from None
            except Refusal:
                pass


def _hard_call(sandbox: Sandbox, schema: Schema, args: Sequence[Any], setup: Setup) -> Outcome:
    try:
        return sandbox.run(schema, args, setup)
    except Crash:
        # Only a crash that needs the protection is the protection's to explain.
        sandbox.run(schema, args, replace(setup, guard=None, read_only=False))
        _explain(sandbox, schema, args, setup)
        raise


def watched_call(
    sandbox: Sandbox, schema: Schema, args: Sequence[Any], tolerance: float | None
) -> Outcome:
    """Raises Fault, or Refusal if the operator does not take these arguments."""
    first = plain_call(sandbox, schema, args)
    check_guarded(sandbox, schema, args, {}, first, tolerance)
    return first


def check_guarded(
    sandbox: Sandbox,
    schema: Schema,
    args: Sequence[Any],
    strides: Mapping[str, Sequence[int]],
    first: Outcome,
    tolerance: float | None,
) -> None:
    """Makes again the plain call that gave `first`, with every protection on."""
    second, third = (
        _hard_call(sandbox, schema, args, Setup(poison, strides, side, read_only=True))
        for poison, side in zip(_POISONS[::-1], ("end", "start"), strict=True)
    )
    again = values_of(named_results(schema, second.results))
    for name, x in values_of(named_results(schema, first.results)).items():
        if isinstance(x, np.ndarray) and getattr(again.get(name), "shape", None) == x.shape:
            unwritten = _holds(x, _POISONS[0]) & _holds(again[name], _POISONS[1])
            if unwritten.any():
                at = first_index(unwritten)
                raise Fault("unwritten result", f"the kernel never writes {name}{at}")
    expected = outputs(schema, first)
    for kind, context, other in (
        ("unrepeatable result", "in a second call on the same values", third),
        (
            "unwritten result",
            "the kernel reads memory that it has not written: with other contents in it",
            second,
        ),
    ):
        require_same(kind, context, outputs(schema, other), expected, tolerance)
