"""One level of torch.vmap: a single call if the schema has an independent axis, or else a loop."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ndport._core import Operator
from ndport._frameworks.torch import private
from ndport._frameworks.torch.autograd import differentiable
from ndport._frameworks.torch.levels import Call
from ndport._frameworks.torch.schema import torch_dtype
from ndport._ops.independent import Join, find_join, mapped_size
from ndport._ops.state import sides_of, state_of
from ndport._ops.tracing import require_declared

Dims = Sequence[int | None]


@dataclass(frozen=True)
class _Plan:
    """What follows from the ranks and the mapped axes alone."""

    #: None for a loop.
    join: Join | None
    #: If the batches are right for the kernel as they are, the mapped axis of each new result.
    places: list[int] | None = None


def _plans(op: Operator) -> dict[Hashable, _Plan]:
    return {}


def call_level(call: Call, tensors: list[Any], level: private.Level) -> list[Any]:
    batches, dims = map(list, zip(*map(level.unwrap_mapped, tensors), strict=True))
    if dims.count(None) == len(dims):
        with level.outside():
            return call.run(tensors)
    plans = state_of(call.op).part(_plans)
    key = (*[param.name for param in call.params], *[x.ndim for x in batches], *dims)
    if (plan := plans.get(key)) is None:
        _check(call, dims)
        plan = _Plan(find_join(call.schema, call.params, batches, dims))
    with level.outside():
        if plan.places is not None:
            results, places = call.run(batches), plan.places
        elif plan.join:
            results, places = _call_once(call, plan.join, batches, dims)
            if _moves_nothing(call, plan.join, batches, dims):
                plan = _Plan(plan.join, places)
        else:
            results, places = _loop(call, batches, dims), []
    plans[key] = plan
    supply = iter(places)
    wrapped = call.map_new(lambda y: level.wrap_mapped(y, next(supply, 0)), results)
    return call.with_written(tensors, wrapped)


def _check(call: Call, dims: Dims) -> None:
    for param, dim in zip(call.params, dims, strict=True):
        if param.written and dim is None:
            raise RuntimeError(
                f"{call.op.name}: {param.name} is written, but torch.vmap maps another argument "
                f"and not this one, so every item would write the same memory; map {param.name} "
                "too, or make it from a mapped tensor, as with new_zeros()"
            )
    for index, result in enumerate(call.schema.results):
        if not result.holds_tensors:
            raise NotImplementedError(
                f"{call.op.name}: torch.vmap can map only tensors, but result {index} is of type "
                f"{result.type}; return it as a Tensor, or call the operator in a loop"
            )


def _moves_nothing(call: Call, join: Join, batches: list[Any], dims: Dims) -> bool:
    """The results must also be declared, or their number and ranks could vary."""
    return (
        not join.merges
        and all(result.declared or result.alias_of is not None for result in call.schema.results)
        and all(
            join.position(param, x.ndim - (dim is not None)) == dim
            for param, x, dim in zip(call.params, batches, dims, strict=True)
        )
    )


def _call_once(
    call: Call, join: Join, batches: list[Any], dims: Dims
) -> tuple[list[Any], list[int]]:
    """The results, and the mapped axis of each new tensor among them."""
    side = sides_of(call.op)[1]
    written = [index for index, param in enumerate(call.params) if param.written]
    params = [call.params[index] for index in written]
    results: list[Any] = []

    def run(joined: list[Any]) -> list[Any]:
        results.extend(call.run(joined))
        new = [(param, y) for param, y in side.each(results) if param.alias_of is None]
        params.extend(param for param, _ in new)
        return [*(joined[index] for index in written), *(y for _, y in new)]

    outputs, places = join.call(torch, call.params, batches, dims, params, run)
    for index, y, dim in zip(written, outputs, places, strict=False) if join.merges else ():
        # Merging two axes may have made a copy. If it did not, torch copies nothing here.
        batches[index].movedim(dims[index], dim).copy_(y)
    supply = iter(outputs[len(written) :])
    return call.map_new(lambda _: next(supply), results), places[len(written) :]


def _items(x: Any, dim: int | None, size: int, written: bool) -> Sequence[Any]:
    if dim is None:
        return [x] * size
    # The backward of unbind is one stack, but autograd allows no change to its views.
    return [x.select(dim, index) for index in range(size)] if written else x.unbind(dim)


def _loop(call: Call, batches: list[Any], dims: Dims) -> list[Any]:
    """The results, with the mapped axis first."""
    size = int(mapped_size(batches, dims))
    if not size:
        return _no_items(call, batches, dims)
    columns = [
        _items(x, dim, size, param.written)
        for param, x, dim in zip(call.params, batches, dims, strict=True)
    ]
    each = [call.run(list(item)) for item in zip(*columns, strict=True)]
    return [
        _stack(call, index, [results[index] for results in each])
        if param.alias_of is None
        else None
        for index, param in enumerate(call.schema.results)
    ]


def _form(value: Any) -> Any:
    if isinstance(value, list):
        return [_form(item) for item in value]
    return None if value is None else (tuple(value.shape), value.dtype)


def _stack(call: Call, index: int, items: Sequence[Any]) -> Any:
    first = items[0]
    for item in () if call.schema.results[index].declared else items:
        if _form(item) != _form(first):
            raise ValueError(
                f"{call.op.name}: torch.vmap cannot stack result {index}, which is {_form(first)} "
                f"for one item and {_form(item)} for another; call the operator in a loop"
            )
    if isinstance(first, list):
        return [_stack(call, index, parts) for parts in zip(*items, strict=True)]
    return None if first is None else torch.stack(list(items))


def _no_items(call: Call, batches: list[Any], dims: Dims) -> list[Any]:
    require_declared(call.op, "a torch.vmap of no items")
    pairs = zip(batches, dims, strict=True)
    args = call.args_with(x if dim is None else x.sum(dim, dtype=x.dtype) for x, dim in pairs)
    declared = call.schema.declared_results(args, lambda x: (x.shape, x.dtype))
    # Adding this changes no element, and gives each argument its gradient of zeros.
    link = sum(x.sum().real for x in batches if differentiable(x))

    def empty(shape: Sequence[int], dtype: Any) -> Any:
        y = torch.empty((0, *shape), dtype=torch_dtype(dtype), device=batches[0].device)
        return (y + link).to(y.dtype) if differentiable(y) else y

    return [found and empty(*found) for found in declared]
