"""An operator's backward: the one function that serves torch's autograd and JAX's."""

from __future__ import annotations

import dis
import types
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ndport._schema import schema_of

if TYPE_CHECKING:
    from ndport._operators import Operator


@dataclass(frozen=True)
class Backward:
    function: Callable[..., Any]
    reads_results: bool


def _may_read_results(function: Callable[..., Any]) -> bool:
    """False only if the function's code never mentions its third parameter.

    Results that nothing reads need not be kept, and may then be changed in place, as by relu_().
    """
    if not isinstance(function, types.FunctionType) or function.__code__.co_argcount < 3:
        return True
    code = function.__code__
    telling = {code.co_varnames[2], "locals", "vars", "eval", "exec", "f_locals"}
    for instruction in dis.get_instructions(code):
        # Newer interpreters load two variables with one instruction.
        named = instruction.argval
        for name in named if isinstance(named, tuple) else [named]:
            if isinstance(name, str) and name in telling:
                return True
    return False


def register_backward(op: Operator, backward: Callable[..., Any]) -> None:
    if not callable(backward):
        raise TypeError(
            f"{op.name}: backward is {type(backward).__name__}, expected a function "
            "backward(grads, args, results)"
        )
    schema = schema_of(op)
    if not all(any(p.holds_tensors for p in side) for side in (schema.args, schema.results)):
        raise ValueError(
            f"{op.name}: a backward needs a tensor argument and a tensor result (a written "
            f"argument counts once it is returned), but the schema is {op.schema}"
        )
    if Backward in op._extras:
        warnings.warn(
            f"the new backward of {op.name} overrides an earlier one, which functions that are "
            "already compiled keep",
            stacklevel=2,
        )
    elif op.has_kernel("Autograd"):
        raise ValueError(f"{op.name}: it has an Autograd kernel already; remove that first")
    op._extras[Backward] = Backward(backward, _may_read_results(backward))


def backward_of(op: Operator, way_out: str) -> Backward:
    backward: Backward | None = op._extras.get(Backward)
    if backward is None:
        raise BufferError(
            f"{op.name}: an argument requires grad, but the operator has no backward, so its "
            f"gradient would be lost; call register_backward, {way_out}"
        )
    return backward


def gradients(op: Operator, returned: Any, args: Sequence[Any], array_type: type) -> list[Any]:
    """Checks what a backward returned, and gives a gradient or None for each tensor in `args`."""
    found: list[Any] = []

    def take(name: str, gradient: Any, arg: Any) -> None:
        if isinstance(arg, list):
            items = [None] * len(arg) if gradient is None else gradient
            if not isinstance(items, list | tuple) or len(items) != len(arg):
                raise TypeError(
                    f"{op.name}: the backward gave {_described(gradient)} for {name}, expected "
                    f"None or a list of {len(arg)}"
                )
            for index, pair in enumerate(zip(items, arg, strict=True)):
                take(f"{name}[{index}]", *pair)
        elif arg is not None:
            found.append(gradient)
            if gradient is None:
                return
            if not isinstance(gradient, array_type):
                raise TypeError(
                    f"{op.name}: the backward gave {_described(gradient)} for {name}, expected "
                    f"None or the caller's array type, {array_type.__name__}"
                )
            got = tuple(gradient.shape)  # type: ignore[attr-defined]
            if got != tuple(arg.shape):
                raise ValueError(
                    f"{op.name}: the backward gave a gradient of shape {got} for {name}, expected "
                    f"its own shape, {tuple(arg.shape)}"
                )

    wanted = [(p.name, x) for p, x in zip(schema_of(op).args, args, strict=True) if p.holds_tensors]
    given = returned if isinstance(returned, list | tuple) else [returned]
    if len(given) != len(wanted):
        raise TypeError(
            f"{op.name}: the backward returned {_described(returned)}, expected one gradient or "
            f"None for each tensor argument: ({', '.join(name for name, _ in wanted)})"
        )
    for (name, arg), gradient in zip(wanted, given, strict=True):
        take(name, gradient, arg)
    return found


def _described(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else f"one {type(value).__name__}"
