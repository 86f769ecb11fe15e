"""A wrapped torch function, called with JAX's arrays.

An operator alone is pure to JAX, and cannot tell whether its backward will be asked for. So a
primitive around it carries the function's effects, and a custom_vjp picks the forward that records.
"""

from __future__ import annotations

import functools
import itertools
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ndport._core import DType, convert, empty
from ndport._frameworks.jax import internals
from ndport._frameworks.jax.handles import current_clients, outlive_running_programs
from ndport._wrap import turns
from ndport._wrap.outline import Outline, unflatten
from ndport._wrap.steps import (
    Step,
    Type,
    declared_operator,
    is_differentiable,
    refuse_derivative,
    type_of,
    unpacked,
)
from ndport._wrap.torch_function import Plan, TorchFunction, in_torch

#: Copying this much for a replay that is not needed costs as much as asking whether it is.
_SMALL_BYTES = 1 << 20


def _split(buffer: Any, sizes: list[int]) -> Any:
    return jnp.split(buffer, list(itertools.accumulate(sizes))[:-1])


def _in_xla(run: Callable[[list[Any]], Any], flag: list[Any], arrays: list[Any]) -> Any:
    turns.thread.in_xla = True
    try:
        return [*in_torch(run, arrays), *flag]
    finally:
        turns.thread.in_xla = False


class _Call:
    """The primitive's parameter. `run` serves it outside jit, and calling it traces it."""

    def __init__(
        self, run: Callable[[list[Any]], Any], types: Sequence[Type], has_effects: bool = False
    ) -> None:
        self.run, self.types, self.has_effects = run, types, has_effects
        # XLA never drops an operator that has no results, or what that one reads: this flag.
        flag = [np.zeros(1, np.uint8)] * has_effects
        self.step = Step(functools.partial(_in_xla, run, flag), [*types, *map(type_of, flag)])

    def __repr__(self) -> str:
        return "torch"

    def __call__(self, *operands: Any) -> list[Any]:
        buffers = declared_operator(self.step, "torch")(operands, *self.step.ints)
        results = unpacked(self.step.buffers, buffers if self.step.types else (), _split)
        if self.has_effects:
            _keep(results.pop())
        return results


class _Fresh(_Call):
    """A number that is new each time. Calls that take one are not merged or moved out of a loop."""

    def __call__(self, *operands: Any) -> list[Any]:
        return [jax.lax.rng_uniform(np.float32(0), np.float32(1), ())]


_keep = _Call(lambda _: (), ())
_fresh = _Fresh(lambda _: [np.zeros((), np.float32)], [((), "float32")], has_effects=True)


class _Backward(_Call):
    """Takes the ticket, the cotangents and what a replay needs. A kernel's arguments are copied, so
    large ones are passed only if the tape is gone."""

    def __init__(
        self, plan: Plan, moving: Sequence[int], used: Sequence[int], types: Sequence[Type]
    ) -> None:
        claimed: dict[bytes, Any] = {}

        def run(arrays: list[Any]) -> Any:
            if tape := plan.take_tape(arrays[0]):
                return plan.gradients(tape, used, arrays[1 : 1 + len(used)])
            return plan.replay(moving, used, arrays[0], arrays[1:])

        def claim(arrays: list[Any]) -> Any:
            if tape := plan.take_tape(arrays[0]):
                claimed[bytes(arrays[0])] = tape
            return [np.array(bool(tape))]

        def from_tape(arrays: list[Any]) -> Any:
            return plan.gradients(claimed.pop(bytes(arrays[0])), used, arrays[1:])

        super().__init__(run, types)
        self.claim, self.from_tape = _Call(claim, [((), "bool")]), _Call(from_tape, types)
        self.count = 1 + len(used)

    def __call__(self, *operands: Any) -> Any:
        whole = super().__call__
        if sum(x.size * x.dtype.itemsize for x in operands[self.count :]) < _SMALL_BYTES:
            return whole(*operands)
        # Only one claim gets the tape, so XLA must not merge two, or move one out of a loop.
        return jax.lax.cond(
            self.claim(operands[0], *_fresh())[0],
            lambda: self.from_tape(*operands[: self.count]),
            lambda: whole(*operands),
        )


# ---- The primitive ----


def _evaluate(*operands: Any, call: _Call) -> list[Any]:
    # The wait comes before the turn, which the program that computes an operand may need.
    arrays = [jnp.asarray(x).block_until_ready() for x in operands]
    return [convert(y, "jax") for y in in_torch(call.run, arrays)]


def _types(*avals: Any, call: _Call) -> Any:
    """Each result is whole on every device, and in a shard_map it varies as the operands do."""
    like = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])
    types = [
        like.update(
            shape=shape,
            dtype=jnp.dtype(getattr(jnp, dtype)),
            weak_type=False,
            sharding=like.sharding.update(spec=jax.sharding.PartitionSpec(*[None] * len(shape))),
        )
        for shape, dtype in call.types
    ]
    return types, internals.call_effects() if call.has_effects else frozenset()


def _batch(operands: Sequence[Any], dims: Sequence[int | None], call: _Call) -> Any:
    def on_item(items: dict[int, Any]) -> Any:
        return _primitive.bind(*(items.get(i, x) for i, x in enumerate(operands)), call=call)

    mapped = {i: jnp.moveaxis(operands[i], dim, 0) for i, dim in enumerate(dims) if dim is not None}
    if any(isinstance(x, jax.core.Tracer) for x in operands) or not min(map(len, mapped.values())):
        results = jax.lax.map(on_item, mapped)
    else:  # lax.map would compile a new program at each call
        rows = zip(*mapped.values(), strict=True)
        each = [on_item(dict(zip(mapped, row, strict=True))) for row in rows]
        results = list(map(jnp.stack, zip(*each, strict=True)))
    return results, [0] * len(results)


def _lower(context: Any, *values: Any, call: _Call) -> Any:
    if internals.is_for_export(context):
        raise NotImplementedError("a wrapped torch function is Python, so it cannot be exported")
    if call.has_effects and internals.device_count(context) > 1:
        raise NotImplementedError(
            "the wrapped function may draw random numbers or change its state, and each device "
            "would run it with another result; call it in a jax.shard_map over all the mesh's axes"
        )
    held = functools.partial(call)
    weakref.finalize(held, outlive_running_programs, call, current_clients()).atexit = False
    internals.keep_alive(context, held)
    return internals.lower(context, call, values)


_primitive = internals.new_primitive(
    "ndport_wrap", _evaluate, _types, _batch, _lower, refuse_derivative, refuse_derivative
)


def _is_hoisting() -> bool:
    """Whether a differentiated scan is looking for work to move out of its loop."""
    names = [frame.f_code.co_name for frame, _ in traceback.walk_stack(None)]
    names = [name for name in names if name != "wrapper"]
    return not {"_scan_known_hoisting", "_scan_partial_eval_custom"}.isdisjoint(names) or (
        ("trace_to_jaxpr_nounits", "_scan_partial_eval") in itertools.pairwise(names)  # JAX 0.6
    )


def _evaluate_partly(trace: Any, *tracers: Any, call: _Call) -> Any:
    """scan would move a call out whatever its effects, and has no way to ask it not to."""
    if call is _fresh and _is_hoisting():
        tracers = tuple(map(trace.instantiate_const, tracers))
    return trace.default_process_primitive(_primitive, tracers, {"call": call})


jax._src.interpreters.partial_eval.custom_partial_eval_rules[_primitive] = _evaluate_partly


# ---- A call ----


def _jax_type(shape: Sequence[int], dtype: Any) -> Type:
    """What convert gives, which narrows integers and refuses what JAX cannot hold."""
    return tuple(shape), DType(convert(empty(0, dtype), "jax").dtype).name


class _Residuals:
    """What custom_vjp passes from a forward to its backward."""

    def __init__(self, moving: tuple[int, ...], arrays: Any) -> None:
        self.moving, self.arrays = moving, arrays


jax.tree_util.register_pytree_node(_Residuals, lambda x: (x.arrays, x.moving), _Residuals)


def _differentiable(plan: Plan, arguments: Sequence[Type]) -> Callable[..., Any]:
    types = [_jax_type(*each) for each in plan.found]
    plain = _Call(plan.run, types, plan.has_effects)

    @functools.lru_cache(16)
    def recording(moving: tuple[int, ...]) -> _Call:
        run = functools.partial(plan.record, moving)
        return _Call(run, [*types, plan.ticket_type], plan.has_effects)

    @functools.lru_cache(16)
    def backward_of(moving: tuple[int, ...], used: tuple[int, ...]) -> _Call:
        return _Backward(plan, moving, used, [arguments[index] for index in moving])

    def forward(*primals: Any) -> Any:
        operands = [x.value for x in primals]
        moving = tuple(
            i
            for i, x in enumerate(primals)
            if x.perturbed and is_differentiable(jax.typeof(x.value).dtype.name)
        )
        *results, ticket = _primitive.bind(*operands, call=recording(moving))
        return results, _Residuals(moving, (ticket, results, operands))

    def backward(residuals: _Residuals, cotangents: Sequence[Any]) -> Any:
        moving, (ticket, results, operands) = residuals.moving, residuals.arrays
        used = tuple(
            index
            for index, x in enumerate(cotangents)
            if not isinstance(x, SymbolicZero) and is_differentiable(types[index][1])
        )
        found = {}
        if moving and used:
            given = [*(cotangents[i] for i in used), *(results[i] for i in used), *operands]
            grads = _primitive.bind(ticket, *given, call=backward_of(moving, used))
            found = dict(zip(moving, grads, strict=True))
        return tuple(map(found.get, range(len(operands))))

    @jax.custom_vjp  # type: ignore[untyped-decorator]
    def wrapped_torch_function(*operands: Any) -> Any:
        return list(_primitive.bind(*operands, call=plain))

    wrapped_torch_function.defvjp(forward, backward, symbolic_zeros=True)
    return wrapped_torch_function  # type: ignore[no-any-return]


def call(function: TorchFunction, outline: Outline, arrays: list[Any]) -> Any:
    arrays = [x if isinstance(x, jax.Array) else convert(x, "jax") for x in arrays]
    widens = not jax.config.jax_enable_x64
    # Under jit, a call on constants must still run each time.
    if not any(isinstance(x, jax.core.Tracer) for x in (*arrays, jax.device_put(arrays[0]))):
        outline, results = function.run(outline, arrays, widens)
        return unflatten(outline, iter([convert(y, "jax") for y in results]))
    internals.require_transforms("wrap")
    types = tuple(map(type_of, arrays))
    known = function.plans.get((outline, types, widens))
    if known is None or not known[0].is_current():
        plan = in_torch(Plan, function, outline, types, widens)
        known = function.plans.add((outline, types, widens), (plan, _differentiable(plan, types)))
    if known[0].has_effects:
        arrays += _primitive.bind(np.float32(0), call=_fresh)
    # Done outside the custom_vjp, so that JAX sums the gradients of what does not vary.
    if axes := frozenset[Any]().union(*(internals.varying(jax.typeof(x)) for x in arrays)):
        arrays = [internals.vary(x, axes) for x in arrays]
    return unflatten(known[0].outline, iter(known[1](*arrays)))
