"""Where a call on JAX's arrays leaves the direct route: it is traced, or was refused as it stood
but has arguments that jit accepts."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from ndport._core import DType, Operator, _xla_missed_layers, asarray, convert
from ndport._frameworks.jax import internals
from ndport._frameworks.jax.arrays import as_jit_takes, require_same_device
from ndport._ops.nested import as_returned, items_of, map_items
from ndport._ops.schema import Param, Schema
from ndport._ops.state import schema_of, sides_of
from ndport._ops.tracing import check_traced_arguments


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


def _laid_out(param: Param, x: Any) -> Any:
    """`x` as an array with the layout that the schema asks for, as jit would lay it out anew."""
    if param.written or _is_spread(x):
        return x
    if not isinstance(x, jax.Array | np.ndarray):
        return as_jit_takes(x)
    if not (param.contiguous or param.rows):
        return x
    ours = asarray(x)
    has_rows = not (x.size and x.ndim and x.shape[-1] > 1 and ours.strides[-1] != 1)
    return x if ours.is_contiguous() or (param.rows and has_rows) else convert(x, x, order="C")


def _has_wrong_dtype(op: Operator, args: list[Any]) -> bool:
    try:
        check_traced_arguments(op, args, lambda x: isinstance(x, jax.Array | np.ndarray))
    except (TypeError, ValueError, BufferError, NotImplementedError) as error:
        return isinstance(error, TypeError)
    return False


def _narrowed(op: Operator, args: list[Any], tensors: list[Any]) -> list[Any]:
    """In a call that is JAX's, a NumPy array of 64 bits that does not fit has 32, as under jit."""
    side = sides_of(op)[0]
    wide = [
        type(x) is np.ndarray
        and not param.written
        and x.dtype != jax.dtypes.canonicalize_dtype(x.dtype)
        for (param, _), x in zip(side.each(args), tensors, strict=True)
    ]
    if not (
        any(wide)
        and isinstance(tensors[0], jax.Array)
        and _has_wrong_dtype(op, side.refill(args, tensors))
    ):
        return tensors
    return [as_jit_takes(x) if narrow else x for x, narrow in zip(tensors, wide, strict=True)]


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
        tensors = _narrowed(op, args, [_laid_out(param, x) for param, x in pairs])
    if spread:
        return _on_gathered(op, args, tensors)
    if all(new is old for new, (_, old) in zip(tensors, pairs, strict=True)):
        return NotImplemented
    return as_returned(op.call_boxed(side.refill(args, tensors)))
