"""Where a call on JAX's arrays leaves the direct route: it is traced, or was refused as it stood
but has arguments that jit accepts."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from ndport._core import DType, Operator, _xla_missed_layers, asarray, convert
from ndport._frameworks.jax import internals
from ndport._frameworks.jax.arrays import is_number, require_same_device
from ndport._ops.nested import as_returned, items_of, map_items
from ndport._ops.schema import Param, Schema
from ndport._ops.state import schema_of, sides_of


def trace(op: Operator, args: list[Any]) -> Any:
    """What this needs is imported only now, as an old JAX lacks it."""
    internals.require_transforms(op.name)
    from ndport._frameworks.jax import call

    return call.trace(op, args)


def register(op: Operator) -> None:
    internals.require_transforms(op.name)
    from ndport._frameworks.jax import attributes

    attributes.published_name(op)


def _is_spread(x: Any) -> bool:
    return isinstance(x, jax.Array) and len(x.sharding.device_set) > 1


def _is_unreadable(x: Any) -> bool:
    """Its dtype may be that of a random key, or have under 8 bits."""
    if x.is_deleted() or (not jnp.issubdtype(x.dtype, jnp.number) and x.dtype != bool):
        return True
    return bool(DType(x.dtype).bits < 8)


def _as_jit_takes(param: Param, x: Any) -> Any:
    if is_number(x) and not param.written:
        return jnp.asarray(x)
    # JAX keeps the strides of an array that it imported, where jit would lay it out anew.
    if not (param.contiguous or param.rows) or not isinstance(x, jax.Array) or _is_spread(x):
        return x
    strides = asarray(x).strides
    if param.contiguous or (x.size and x.ndim and x.shape[-1] > 1 and strides[-1] != 1):
        return convert(x, x, order="C")
    return x


def _can_compile(op: Operator, schema: Schema, args: list[Any]) -> bool:
    returned = {result.alias_of for result in schema.results}
    for index, param in enumerate(schema.args):
        becomes_result = index in returned and isinstance(args[index], jax.Array)
        if param.written and items_of(args[index]) and not becomes_result:
            return False
    declared = all(result.declared or result.alias_of is not None for result in schema.results)
    return declared and internals.has_transforms() and not _xla_missed_layers(op)


def _on_gathered(op: Operator, args: list[Any], tensors: list[Any]) -> Any:
    """The kernel runs once, and every device gets its results."""
    like = next(filter(_is_spread, tensors))
    for x in tensors:
        if isinstance(x, jax.Array) and x.committed:
            require_same_device(op.name, like, x)
    with jax.ensure_compile_time_eval():
        whole = [convert(asarray(x), "jax") if _is_spread(x) else x for x in tensors]
        returned = op.call_boxed(sides_of(op)[0].refill(args, whole))
        mesh = getattr(like.sharding, "mesh", None) or jax.sharding.Mesh(
            list(like.devices()), "all"
        )
        everywhere = NamedSharding(mesh, PartitionSpec())
        results = map_items(
            lambda y: jax.device_put(y, everywhere) if isinstance(y, jax.Array) else y, returned
        )
    return as_returned(results)


def retry(op: Operator, args: list[Any]) -> Any:
    """Gives NotImplemented unless it finds a cause that refuses a call before the kernel runs."""
    schema, side = schema_of(op), sides_of(op)[0]
    pairs = list(side.each(args))
    if any(isinstance(x, jax.core.Tracer) for _, x in pairs):
        return trace(op, args)
    if any(isinstance(x, jax.Array) and _is_unreadable(x) for _, x in pairs):
        return NotImplemented
    spread = any(_is_spread(x) for _, x in pairs)
    writes = any(param.written and isinstance(x, jax.Array) for param, x in pairs)
    if (spread or writes) and _can_compile(op, schema, args):
        return trace(op, args)
    if writes:
        return NotImplemented
    with jax.ensure_compile_time_eval():
        tensors = [_as_jit_takes(param, x) for param, x in pairs]
    if spread:
        return _on_gathered(op, args, tensors)
    if all(new is old for new, (_, old) in zip(tensors, pairs, strict=True)):
        return NotImplemented
    return as_returned(op.call_boxed(side.refill(args, tensors)))
