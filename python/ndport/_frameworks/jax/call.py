"""A call on JAX tracers: its checks, and the way from its arguments to the primitive."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.export
import numpy as np

from ndport._core import DType, Operator, _check_dtype, _xla_missed_layers, convert, placeholder
from ndport._frameworks.jax import internals
from ndport._frameworks.jax.arrays import as_jit_takes, require_returned
from ndport._frameworks.jax.direct import unwrapped
from ndport._frameworks.jax.kernel import KernelCall
from ndport._frameworks.jax.operands import adapted
from ndport._frameworks.jax.primitive import bind
from ndport._frameworks.jax.program import Program, with_type
from ndport._ops.keys import key_set
from ndport._ops.nested import as_returned, items_of, map_items
from ndport._ops.padding import without_padding
from ndport._ops.state import schema_of, slots_of, state_of
from ndport._ops.tracing import check_traced_arguments, require_described


def _check_ffi_dtype(op: Operator, name: str, dtype: Any) -> None:
    try:
        ours = DType(dtype)
    except TypeError:  # that of a random key, say
        ours = None
    if ours is None or ours.bits < 8:
        raise BufferError(
            f"{op.name}: {name} has dtype {dtype}, which cannot pass through jax.ffi; use a "
            "numeric dtype of JAX's that has at least 8 bits"
        )
    try:
        _check_dtype("jax", ours)
    except (BufferError, TypeError) as error:
        raise type(error)(f"{op.name}: {name} has dtype {ours}: {error}") from None


def _check_tensors(op: Operator, args: Sequence[Any]) -> None:
    params, tensors = slots_of(op)[0].params_and_tensors(args)
    require_returned(op, [param for param in params if param.written])
    for param, x in zip(params, tensors, strict=True):
        if isinstance(x, jax.Array):
            _check_ffi_dtype(op, param.name, x.dtype)
            if getattr(jax.typeof(x).sharding.spec, "unreduced", None):
                raise NotImplementedError(
                    f"{op.name}: {param.name} is unreduced; pass it through jax.sharding.reshard"
                )
        elif isinstance(x, jax.core.Tracer):
            raise TypeError(f"{op.name}: {param.name} is a {jax.typeof(x)}, expected an array")


def _refuse_lost_writes(op: Operator, args: Sequence[Any]) -> None:
    """Another framework's array becomes a constant, so the kernel would write to a copy."""
    for param, x in zip(*slots_of(op)[0].params_and_tensors(args), strict=True):
        if not param.written or internals.is_literal_type(type(x)):
            continue
        if not isinstance(unwrapped(x), jax.Array | int | float | complex | np.generic):
            raise TypeError(
                f"{op.name}: {param.name} is {type(x).__name__}, which a JAX transform cannot "
                f"write; pass nd.convert({param.name}, 'jax'), and use the result"
            )


def _check(op: Operator, args: Sequence[Any]) -> None:
    require_described(op, "JAX")
    if op._writes and not schema_of(op).declares_results:
        raise NotImplementedError(
            f"{op.name}: it writes to an argument, so a JAX transform needs the schema to declare "
            "its results"
        )
    _check_tensors(op, args)
    sizes = [n for x in slots_of(op)[0].tensors(args) if isinstance(x, jax.Array) for n in x.shape]
    for param, value in zip(schema_of(op).args, args, strict=True):
        for x in () if param.holds_tensors else items_of(value):
            takes_size = param.type.startswith(("int", "Scalar")) and "Type" not in param.type
            if isinstance(x, jax.core.Tracer) or (jax.export.is_symbolic_dim(x) and not takes_size):
                raise TypeError(
                    f"{op.name}: {param.name} is traced, expected a Python {param.type}; list it "
                    "in jit's static_argnames, or make it a Tensor in the schema"
                )
            sizes.append(x)
    if layers := _xla_missed_layers(op):
        names = ", ".join(repr(key.name) for key in key_set(layers))
        raise RuntimeError(
            f"{op.name}: under a JAX transform only the backend kernel runs, so the layer {names} "
            f"would be left out; trace it under nd.exclude_keys({names})"
        )
    if any(map(jax.export.is_symbolic_dim, sizes)):
        _check_dtypes(op, args)
    else:
        check_traced_arguments(op, args, lambda x: isinstance(x, jax.Array))


def _check_dtypes(op: Operator, args: Sequence[Any]) -> None:
    """While a size is symbolic, shapes are left to the handler, which makes every check again."""

    def concrete(x: Any) -> Any:
        if isinstance(x, jax.Array):
            return placeholder(tuple(map(concrete, x.shape)), x.dtype)
        return 2 if jax.export.is_symbolic_dim(x) else x

    with contextlib.suppress(ValueError):
        check_traced_arguments(op, map_items(concrete, list(args)), lambda _: False)


def _forget_traces(op: Operator) -> None:
    """JAX caches the trace of jax.jit(op) for as long as `op` lives, and the trace refers to it."""
    jax.jit(op).clear_cache()


def _with_chosen_sizes(op: Operator, args: list[Any]) -> Any:
    """The results, or None if their sizes cannot be known. Outside jit and vmap, a tracer that is
    being differentiated has values."""
    tracers = [x for x in slots_of(op)[0].tensors(args) if isinstance(x, jax.core.Tracer)]
    if any(isinstance(jax.lax.stop_gradient(x), jax.core.Tracer) for x in tracers):
        return None
    results = trace(op.padded, args)
    cut = without_padding(op, args, results)
    return cut and cut(results)


def trace(op: Operator, args: list[Any]) -> Any:
    args, repeats = adapted(op, args)
    _refuse_lost_writes(op, args)
    slots = slots_of(op)[0]
    args = slots.unflatten(args, [as_jit_takes(unwrapped(x)) for x in slots.tensors(args)])
    if op._padded and (exact := _with_chosen_sizes(op, args)):
        return as_returned(exact)
    _check(op, args)
    # Another framework's array becomes a constant of the program, so it must not change later.
    operands = [
        x if isinstance(x, jax.Array) else convert(x, "jax", order="C", copy=True)
        for x in slots.tensors(args)
    ]
    state_of(op).when_retired.add(_forget_traces)
    call = KernelCall.of(op, args, repeats)
    types = call.result_types(operands)
    for index, result in enumerate(types):
        _check_ffi_dtype(op, f"result {index}", result.dtype)
    if not types:
        operands = [jax.lax.stop_gradient(x) for x in operands]
    results = list(bind(Program(call), operands))
    for operand, index in call.aliases.items():
        results[index] = with_type(results[index], jax.typeof(operands[operand]))
    return as_returned(call.results(results))
