"""A call on JAX tracers: an XLA custom call, with the operator's backward as its derivative."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ndport._core import (
    DType,
    Operator,
    _check_dtype,
    _xla_handlers,
    _xla_missed_layers,
    _xla_publish,
    convert,
    placeholder,
)
from ndport._ops.backward import backward_of, gradients
from ndport._ops.keys import key_set
from ndport._ops.nested import as_returned, items_of
from ndport._ops.state import schema_of, sides_of, state_of
from ndport._ops.tracing import check_traced_arguments, pin_of, require_declared

_TARGET = "ndport_call"

for _platform, _handler in _xla_handlers().items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)

# ---- The attributes, which the XLA handler reads ----

_TAGS = ["None", "Tensor", "int", "float", "bool", "str", "ScalarType", "Device", "list"]
_RECORD = struct.Struct("=II8s")
_WORD = struct.Struct("=q")


def _publish(op: Operator) -> str:
    name = f"{op.name}#{pin_of(op)}"
    _xla_publish(name.encode(), op)
    return name


def _scalar_kind(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "bool"
    return "int" if hasattr(value, "__index__") else "float"


def _payload(kind: str, value: Any) -> bytes:
    if kind == "float":
        return struct.pack("=d", float(value))
    if kind == "ScalarType":
        dtype = DType(value)
        return struct.pack("=BBH", dtype.code, dtype.bits, dtype.lanes)
    if kind == "Device":
        return struct.pack("=ii", *placeholder((), "bool", device=value).__dlpack_device__())
    return _WORD.pack(bool(value) if kind == "bool" else operator.index(value))


def _pack(op: Operator, args: Sequence[Any]) -> bytes:
    """The format is described in xla_arguments.h. Each tensor in `args` is its operand's index."""
    pending = [(param.type, value) for param, value in zip(schema_of(op).args, args, strict=True)]
    records: list[tuple[str, int, bytes]] = []
    texts: dict[int, bytes] = {}
    for spelled, value in pending:  # grows as lists are met
        spelled = spelled.removesuffix("?")
        if value is None:
            records.append(("None", 0, b""))
        elif spelled.endswith("]"):
            records.append(("list", len(value), _WORD.pack(len(pending))))
            pending += [(spelled.rpartition("[")[0], item) for item in value]
        elif spelled == "str":
            texts[len(records)] = value.encode()
            records.append(("str", 0, b""))
        else:
            kind = _scalar_kind(value) if spelled == "Scalar" else spelled
            records.append((kind, 0, _payload(kind, value)))
    tail = b""
    for index, text in texts.items():
        records[index] = "str", len(text), _WORD.pack(len(records) + len(tail) // _RECORD.size)
        tail += text + bytes(_RECORD.size - len(text) % _RECORD.size)
    return b"".join(_RECORD.pack(_TAGS.index(tag), *rest) for tag, *rest in records) + tail


# ---- Checks ----


def _jax_dtype(op: Operator, name: str, dtype: Any) -> Any:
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
    return jnp.dtype(ours.name)


def _check(op: Operator, args: Sequence[Any]) -> None:
    require_declared(op, "JAX")
    schema = schema_of(op)
    for param, x in sides_of(op)[0].each(args):
        if param.written:
            raise ValueError(
                f"{op.name}: {param.name} is written, but under a JAX transform every array is "
                "read-only; use an operator that returns a new tensor"
            )
        if isinstance(x, jax.Array):
            _jax_dtype(op, param.name, x.dtype)
            if any(map(jax.export.is_symbolic_dim, x.shape)):
                raise NotImplementedError(
                    f"{op.name}: {param.name} has the symbolic shape {x.shape}; trace it with "
                    "concrete sizes"
                )
        elif isinstance(x, jax.core.Tracer):
            raise TypeError(f"{op.name}: {param.name} is a {jax.typeof(x)}, expected an array")
    for param, value in zip(schema.args, args, strict=True):
        if not param.holds_tensors and any(isinstance(x, jax.core.Tracer) for x in items_of(value)):
            raise TypeError(
                f"{op.name}: {param.name} is traced, expected a Python {param.type}; list it in "
                "jit's static_argnames, or make it a Tensor in the schema"
            )
    if layers := _xla_missed_layers(op):
        names = ", ".join(repr(key.name) for key in key_set(layers))
        raise RuntimeError(
            f"{op.name}: under a JAX transform only the backend kernel runs, so the layer {names} "
            f"would be left out; trace it under nd.exclude_keys({names})"
        )
    check_traced_arguments(op, args, lambda x: isinstance(x, jax.Array))


# ---- The call ----


def _varying(x: Any) -> frozenset[Any]:
    """The axes of an enclosing shard_map along which `x` differs from device to device."""
    return frozenset(jax.typeof(x).manual_axis_type.varying)


def _vary(x: Any, axes: frozenset[Any]) -> Any:
    missing = axes - _varying(x)
    return jax.lax.pcast(x, tuple(missing), to="varying") if missing else x


def _whole(x: Any) -> Any:
    """A kernel sees all of an array. XLA gathers it anyway, but its type must say so too."""
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return x
    return jax.sharding.reshard(x, sharding.update(spec=jax.sharding.PartitionSpec()))


def _differentiable(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def _conjugate(x: Any) -> Any:
    """A backward follows torch, whose complex gradients are the conjugates of JAX's."""
    return jnp.conj(x) if jnp.iscomplexobj(x) else x


def _with_backward(op: Operator, args: list[Any], run: Any) -> Any:
    """`run` maps the operands to a list of results, and `args` has no tensors in it."""
    function = jax.custom_vjp(run)

    def forward(*operands: Any) -> Any:
        # Through `function`, so that the gradient can be differentiated in its turn.
        results = function(*operands)
        backward = state_of(op).backward
        kept = results if backward is None or backward.reads_results else None
        return results, (operands, kept)

    def reverse(saved: Any, cotangents: Any) -> tuple[Any, ...]:
        operands, results = saved
        backward = backward_of(op, "or pass jax.lax.stop_gradient(x)")
        given = sides_of(op)[0].refill(args, operands)
        grads = tuple(_conjugate(g) if _differentiable(g) else None for g in cotangents)
        returned = backward.function(grads, tuple(given), results and tuple(results))
        return tuple(
            None if g is None or not _differentiable(x) else _conjugate(g).astype(x.dtype)
            for g, x in zip(gradients(op, returned, given, jax.Array), operands, strict=True)
        )

    function.defvjp(forward, reverse)
    return function


def trace(op: Operator, args: list[Any]) -> Any:
    _check(op, args)
    schema, side = schema_of(op), sides_of(op)[0]
    # Another framework's array becomes a constant of the program, so it must not change later.
    operands = [
        x if isinstance(x, jax.Array) else convert(x, "jax", copy=True) for x in side.tensors(args)
    ]
    # Done outside the custom derivative, so that JAX sums a replicated argument's gradients.
    axes = frozenset[Any]().union(*map(_varying, operands))
    operands = [_vary(_whole(x), axes) for x in operands]
    declared = filter(None, schema.declared_results(args, lambda x: (x.shape, x.dtype)))
    types = [
        jax.ShapeDtypeStruct(shape, _jax_dtype(op, f"result {index}", dtype))
        for index, (shape, dtype) in enumerate(declared)
    ]
    # A kernel need not treat a leading axis as a batch, so vmap calls it once for each item.
    custom_call = functools.partial(
        jax.ffi.ffi_call(_TARGET, types, vmap_method="sequential", has_side_effect=not types),
        operator=state_of(op).part(_publish),
        arguments=_pack(op, side.refill(args, range(len(operands)))),
    )

    def run(*operands: Any) -> list[Any]:
        return [_vary(result, axes) for result in custom_call(*operands)]

    if not types:
        return as_returned(run(*map(jax.lax.stop_gradient, operands)))
    try:
        return as_returned(_with_backward(op, side.outline(args), run)(*operands))
    except TypeError as error:
        if "forward-mode" not in str(error):
            raise
        raise TypeError(
            f"{op.name}: cannot run under jax.jvp or jax.jacfwd, as an operator has only a "
            "backward; use jax.grad, jax.vjp or jax.jacrev"
        ) from None
