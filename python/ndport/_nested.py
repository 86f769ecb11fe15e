"""The tensors among an operator's arguments or results, which may be optional or in lists."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ndport._schema import Param


def map_items(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of one value, with `function` applied to all in it that is not a list or None."""
    if isinstance(value, list | tuple):
        return [map_items(function, item) for item in value]
    return None if value is None else function(value)


def _same(value: Any) -> Any:
    return value


def map_tensors(
    function: Callable[[Any], Any], params: Sequence[Param], values: Sequence[Any]
) -> list[Any]:
    """Every list is new, so the caller may go on to change its own."""
    return [
        map_items(function if param.holds_tensors else _same, value)
        for param, value in zip(params, values, strict=True)
    ]


def tensors_of(params: Sequence[Param], values: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    for param, value in zip(params, values, strict=True):
        if param.holds_tensors:
            map_items(found.append, value)
    return found


def each_tensor(params: Sequence[Param], values: Sequence[Any]) -> Iterator[tuple[Param, Any]]:
    for param, value in zip(params, values, strict=True):
        for tensor in tensors_of([param], [value]):
            yield param, tensor


def outline(params: Sequence[Param], values: Sequence[Any]) -> list[Any]:
    """The values without their tensors, which `refill` puts back."""
    return map_tensors(lambda _: ..., params, values)


def refill(params: Sequence[Param], values: Sequence[Any], tensors: Iterable[Any]) -> list[Any]:
    """The values with `tensors` in place of their own."""
    supply = iter(tensors)
    return map_tensors(lambda _: next(supply), params, values)


def as_returned(results: Sequence[Any]) -> Any:
    """What a call returns: None, the one result, or a tuple."""
    return results[0] if len(results) == 1 else tuple(results) or None
