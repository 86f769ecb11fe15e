"""A call on its way through the transforms, each of which gives it other tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ndport._core import Operator
from ndport._ops.nested import map_items
from ndport._ops.state import state_of


class Call:
    """Tensors come in flat lists, in the order of `params`. Results come as from `call_boxed`."""

    def __init__(
        self, op: Operator, args: list[Any], run: Callable[[Call, list[Any]], list[Any]]
    ) -> None:
        state = state_of(op)
        self.op, self.args, self._run = op, args, run
        self.schema, self._side = state.schema, state.sides[0]
        self.params, self.given = self._side.params_and_tensors(args)
        self.writes = any(param.written for param in self.params)

    def run(self, tensors: list[Any]) -> list[Any]:
        """Makes the call on these tensors, under the transforms that are running now."""
        return self._run(self, tensors)

    def args_with(self, tensors: Iterable[Any]) -> list[Any]:
        return self._side.refill(self.args, tensors)

    def map_new(self, function: Callable[[Any], Any], results: Sequence[Any]) -> list[Any]:
        """The results, with `function` applied to each tensor that is not a written argument."""
        return [
            map_items(function, y) if param.holds_tensors and param.alias_of is None else y
            for param, y in zip(self.schema.results, results, strict=True)
        ]

    def with_written(self, tensors: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """The results, in which those that are written arguments are taken from `tensors`."""
        if not self.writes:
            return list(results)
        args = self.args_with(tensors)
        return [
            y if param.alias_of is None else args[param.alias_of]
            for param, y in zip(self.schema.results, results, strict=True)
        ]

    def write_back(
        self, tensors: Sequence[Any], operands: Sequence[Any], results: Sequence[Any]
    ) -> list[Any]:
        """The results for a caller that gave `tensors`, of a call that was made on `operands`."""
        for param, x, operand in zip(self.params, tensors, operands, strict=True):
            if param.written and operand is not x:
                x.copy_(operand)
        return self.with_written(tensors, results)
