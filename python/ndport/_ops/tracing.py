"""What every tracer and transform needs of a call."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ndport._core import DType, Operator, placeholder
from ndport._ops.nested import map_items
from ndport._ops.schema import PLAIN_SIZES, Param, Sizes
from ndport._ops.state import schema_of, slots_of, state_of

_definitions: Counter[str] = Counter()


@dataclass(frozen=True)
class TensorType:
    shape: tuple[Any, ...]
    dtype: Any


def refuse_chosen_sizes(op: Operator, tracer: str) -> None:
    if (schema := schema_of(op)).chosen and not schema.padded:
        name = op.name.partition("::")[2]
        way_out = f"call {name}.padded(...), which gives the results at their bounds"
        raise NotImplementedError(
            f"{op.name}: {tracer} must know the results' shapes, but the kernel chooses "
            f"{', '.join(schema.chosen)}; {way_out if op._padded else 'call it outside'}"
        )


def uses_meta_kernel(op: Operator) -> bool:
    schema = schema_of(op)
    return not (schema.declares_results or schema.chosen) and op.has_kernel("Meta")


def _is_spelled_out(result: Param, takes_unknowns: bool) -> bool:
    unknown = ("*_",) if takes_unknowns else ("*_", "_")
    fixed = re.fullmatch(r"Tensor(\[\d+\])?", result.type)
    return bool(fixed and result.dtype and result.shape is not None) and not any(
        dim in unknown for dim in result.shape or ()
    )


def require_described(op: Operator, tracer: str, takes_unknowns: bool = False) -> None:
    """Raises unless `result_types` can tell the tracer of the results."""
    if not takes_unknowns:
        refuse_chosen_sizes(op, tracer)
    for index, result in enumerate(schema_of(op).results):
        if result.holds_handles:
            raise NotImplementedError(
                f"{op.name}: {tracer} cannot trace the making of a handle; call the operator "
                "outside the traced function, and pass the handle in"
            )
        known = uses_meta_kernel(op) or _is_spelled_out(result, takes_unknowns)
        if result.alias_of is None and not (known and result.holds_tensors):
            raise NotImplementedError(
                f"{op.name}: {tracer} must know the results before the kernel runs, but the dtype "
                f"and shape of result {index} ({result.type}) are not declared; declare each "
                "result in the schema, as in `-> Tensor{float32 [n]}`, register a Meta kernel for "
                "tensors, or call the operator outside the traced function"
            )


def _on_placeholders(op: Operator, args: Sequence[Any], is_traced: Callable[[Any], bool]) -> Any:
    slots = slots_of(op)[0]
    tensors = [
        placeholder(tuple(x.shape), x.dtype) if is_traced(x) else x for x in slots.tensors(args)
    ]
    return op.call_with_key("Meta", *slots.unflatten(args, tensors))


def check_traced_arguments(
    op: Operator, args: Sequence[Any], is_traced: Callable[[Any], bool]
) -> None:
    """Raises what the real call would for its arguments' types, dtypes and shapes, if it can."""
    op = op._padded or op
    if schema_of(op).declares_results or uses_meta_kernel(op):
        _on_placeholders(op, args, is_traced)


def result_types(op: Operator, args: Sequence[Any], sizes: Sizes = PLAIN_SIZES) -> list[Any]:
    """Every result, with a TensorType for each tensor. Those in `args` need only have a shape and a
    dtype. A Meta kernel takes only integers, so it fixes any size that is symbolic."""
    schema = schema_of(op)
    if uses_meta_kernel(op):
        fixed = [
            x if param.holds_tensors else map_items(_fixed, x)
            for param, x in zip(schema.args, args, strict=True)
        ]
        return list(types_of(schema.listed(_on_placeholders(op, fixed, lambda _: True))))
    inference = schema.infer(args, lambda x: (x.shape, x.dtype), sizes)
    inference.choose()

    def described(index: int, result: Param) -> Any:
        if result.alias_of is not None:
            return types_of(args[result.alias_of])
        length = result.type.removeprefix("Tensor").strip("[]")
        items = [TensorType(*inference.result(index)) for _ in range(int(length or 1))]
        return items if length else items[0]

    return [described(index, result) for index, result in enumerate(schema.results)]


def _fixed(x: Any) -> Any:
    return {"SymInt": int, "SymFloat": float, "SymBool": bool}.get(type(x).__name__, lambda x: x)(x)


def types_of(tensors: Any) -> Any:
    return map_items(lambda x: TensorType(tuple(x.shape), DType(x.dtype)), tensors)


def definition_id(op: Operator) -> str:
    """What a compiled program knows this very operator by, once its name may mean another.

    It is the same in every process that defines the same operators, so that caches on disk stay
    useful, and changes with the schema, so that they never give a program for another.
    """
    return state_of(op).part(_new_id)


def _new_id(op: Operator) -> str:
    identity = f"{op.name} {op.schema}"
    _definitions[identity] += 1
    return hashlib.sha256(f"{identity} {_definitions[identity]}".encode()).hexdigest()[:16]
