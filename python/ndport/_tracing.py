"""Where a call goes when a tracer or a transform must see it, and what they all need of it."""

from __future__ import annotations

import hashlib
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ndport._arrays import placeholder
from ndport._nested import items_of, sides_of
from ndport._schema import schema_of

if TYPE_CHECKING:
    from ndport._operators import Operator

_lock = threading.Lock()
_definitions: Counter[str] = Counter()


def call(op: Operator, args: list[Any]) -> Any:
    """`args` is every argument as the caller gave it, in the schema's order, and unchecked."""
    tracer = getattr(sys.modules.get("jax.core"), "Tracer", ())
    if any(isinstance(x, tracer) for x in items_of(args)):
        from ndport._jax_call import call as call_in_jax

        return call_in_jax(op, args)
    from ndport._torch_library import call as call_in_torch

    return call_in_torch(op, args)


def register_torch(op: Operator) -> Any:
    from ndport._torch_library import register

    return register(op)


def require_declared(op: Operator, tracer: str) -> None:
    for index, result in enumerate(schema_of(op).results):
        if not result.declared and result.alias_of is None:
            raise NotImplementedError(
                f"{op.name}: {tracer} must know the results before the kernel runs, but the dtype "
                f"and shape of result {index} ({result.type}) are not declared; declare each "
                "result in the schema, as in `-> Tensor{float32 [n]}`, or call the operator "
                "outside the traced function"
            )


def rehearse(op: Operator, args: Sequence[Any], is_traced: Callable[[Any], bool]) -> None:
    """Raises what the real call would for its arguments' types, dtypes and shapes."""

    side = sides_of(op)[0]
    tensors = [
        placeholder(tuple(x.shape), x.dtype) if is_traced(x) else x for x in side.tensors(args)
    ]
    op.call_with_key("Meta", *side.refill(args, tensors))


def pin_of(op: Operator) -> str:
    """What a compiled program knows this very operator by, once its name may mean another.

    It is the same in every process that defines the same operators, so that caches on disk stay
    useful, and changes with the schema, so that they never give a program for another.
    """
    with _lock:
        if pin_of not in op._extras:
            identity = f"{op.name} {op.schema}"
            _definitions[identity] += 1
            digest = hashlib.sha256(f"{identity} {_definitions[identity]}".encode()).hexdigest()
            op._extras[pin_of] = digest[:16]
        return str(op._extras[pin_of])
