"""The JAX primitive for an operator, with its rule for each transform.

Mapping adds a level to its program, and differentiating makes a linear one that transposes to the
backward. What a level costs, one call or a loop, is settled for each shard when it is lowered.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from ndport._frameworks.jax import internals
from ndport._frameworks.jax.partition import run_on_shards
from ndport._frameworks.jax.program import Program, is_differentiable, with_type
from ndport._ops.backward import backward_of


def bind(program: Program, operands: Sequence[Any]) -> Any:
    # Done outside the primitive, so that JAX sums the gradients of what does not vary.
    axes = frozenset[Any]().union(*(internals.varying(jax.typeof(x)) for x in operands))
    return _primitive.bind(*(internals.vary(x, axes) for x in operands), program=program)


def _types(*avals: Any, program: Program) -> Any:
    """An output is sharded along the labels that an operand is, over explicit mesh axes."""
    types, inputs, outputs = program.describe(avals)
    parts: dict[Hashable, Any] = {}
    taken: set[Any] = set()
    for aval, labels in zip(avals, inputs, strict=True):
        for label, part in zip(labels, internals.spec_of(aval), strict=True):
            names = set(part) if isinstance(part, tuple) else {part}
            if None not in (label, part) and label not in parts and not names & taken:
                parts[label] = part
                taken |= names
    like = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])
    shardings = [
        like.sharding.update(spec=PartitionSpec(*map(parts.get, labels))) for labels in outputs
    ]
    return [
        like.update(shape=x.shape, dtype=x.dtype, weak_type=False, sharding=sharding)
        for x, sharding in zip(types, shardings, strict=True)
    ], program.call.effects()


def _typed_run(program: Program, operands: Sequence[Any]) -> list[Any]:
    """A derivative in JAX's own operations, with the types that the primitive would give."""
    avals = list(map(jax.typeof, operands))
    types = _types(*avals, program=program)[0]
    run = program.run
    if meshes := [x.sharding.mesh for x in avals if any(internals.spec_of(x))]:
        # A rule serves torch too, so it cannot state the shardings that explicit axes ask for.
        shardings = [x.sharding for x in types]
        run = internals.with_auto_axes(run, meshes[0], shardings)
    return list(map(with_type, run(*operands), types))


def _evaluate(*operands: Any, program: Program) -> Any:
    spread = any(isinstance(x, jax.Array) and len(x.sharding.device_set) > 1 for x in operands)
    if program.role == "call" or (spread and program.can_split):
        return internals.run_compiled(_primitive, operands, program=program)
    return _typed_run(program, operands)


def _lower(context: Any, *values: Any, program: Program) -> Any:
    devices = internals.devices_to_partition(context) if program.can_split else ()
    function = functools.partial(run_on_shards, program, devices) if devices else program.run
    try:
        return internals.lower(context, function, values, devices)
    except KeyError as error:
        # JAX has no token for it, as the primitive's type was given before the rule was traced.
        if not any(map(internals.is_ordered_effect, error.args)):
            raise
        raise NotImplementedError(
            f"{program.call.op.name}: its {program.role} has an ordered effect; pass ordered=False"
        ) from None


def _batch(operands: Sequence[Any], dims: Sequence[int | None], program: Program) -> Any:
    call = program.call
    join = call.join(operands, dims) if program.role == "call" and not program.levels else None
    # A larger pack is an ordinary call, whose backward is one call too. Merged axes could not
    # keep their shardings, so those are merged later, on each shard.
    if join and not join.merges:
        run = functools.partial(bind, program)
        return join.call(jnp, call.params, operands, dims, call.result_params, run)
    program = program.mapped(operands, dims)
    return bind(program, operands), program.levels[0].outputs


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], program: Program) -> Any:
    moving = [
        index
        for index, tangent in enumerate(tangents)
        if not internals.is_zero(tangent) and is_differentiable(jax.typeof(primals[index]))
    ]
    if program.role != "call":

        def of_moving(*values: Any) -> list[Any]:
            new = dict(zip(moving, values, strict=True))
            return _typed_run(program, [new.get(index, x) for index, x in enumerate(primals)])

        return jax.jvp(of_moving, [primals[i] for i in moving], [tangents[i] for i in moving])
    results = bind(program, primals)
    linear = program.jvp(moving, results)
    found = {}
    if moving and linear.wanted:
        kept = results if linear.keeps_results else ()
        outputs = bind(linear, [*primals, *kept, *(tangents[index] for index in moving)])
        found = dict(zip(linear.wanted, outputs, strict=True))
    slots = enumerate(results, len(primals))
    return results, [
        found[slot] if slot in found else internals.zero_tangent(y) for slot, y in slots
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, program: Program) -> Any:
    op, fixed = program.call.op, len(operands) - len(program.given)
    if any(map(internals.is_linear, operands[:fixed])):
        raise NotImplementedError(
            f"{op.name}: JAX cannot transpose it, as nothing says that it is linear; use jax.vjp"
        )
    found: list[Any] = [None] * len(operands)
    if all(map(internals.is_zero, cotangents)):
        return found
    linear = [index for index, x in enumerate(operands[fixed:]) if internals.is_linear(x)]
    program = program.transposed(linear)
    given = [*operands[:fixed], *map(internals.with_zeros_made, cotangents)]
    if program.role == "backward":
        backward_of(op, "or pass jax.lax.stop_gradient(x)")
    # As a primitive, the backward runs on each shard, whatever it is made of.
    as_primitive = program.role == "jvp" or (program.can_split and jax.device_count() > 1)
    outputs = bind(program, given) if as_primitive else _typed_run(program, given)
    for index, output in zip(linear, outputs, strict=True):
        found[fixed + index] = with_type(output, operands[fixed + index].aval)
    return found


_primitive = internals.new_primitive("ndport", _types, _batch, _lower, _jvp, _transpose)
_primitive.def_impl(_evaluate)
