"""An operator as a torch custom op, which is what torch's compiler and tracers can see."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ndport._core import Operator, find_op
from ndport._frameworks.torch import autograd
from ndport._frameworks.torch.modes import has_tangent, hidden_from_dynamo, recorder
from ndport._frameworks.torch.schema import (
    PIN,
    argument_names,
    in_torch_terms,
    signature,
    torch_dtype,
)
from ndport._ops.nested import as_returned, items_of
from ndport._ops.schema import Schema
from ndport._ops.state import schema_of, sides_of, state_of
from ndport._ops.tracing import check_traced_arguments, pin_of, require_declared

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_by_signature: dict[tuple[str, str], _CustomOp] = {}


class _CustomOp:
    """One definition in torch, shared by the operators that have had its name and signature.

    It is never removed, as compiled graphs hold on to it. A call runs the operator that it pins,
    or else the newest.
    """

    def __init__(self, op: Operator, text: str) -> None:
        self.newest = op
        self.pinned: dict[str, Operator] = {}
        space, _, name = _free_name(op.name).partition("::")
        self.library = library = torch.library.Library(space, "FRAGMENT")
        # Without the second tag, the compiler may pass a layout that the schema refuses.
        library.define(
            name + text, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
        )
        base, _, overload = name.partition(".")
        self.overload = getattr(getattr(getattr(torch.ops, space), base), overload or "default")
        library.impl(name, self._run, "CompositeExplicitAutograd")
        library.impl(name, self._differentiate, "Autograd", with_keyset=True)
        torch.library.register_fake(self.overload, self._fake, lib=library)
        schema = schema_of(op)
        if not schema.results and not any(param.written for param in schema.args):
            # It can only be called for its effect, so it is not dead code.
            library._register_effectful_op(self.overload.name(), torch.library.EffectType.ORDERED)

    def _bind(self, given: Sequence[Any], keywords: dict[str, Any]) -> tuple[Operator, list[Any]]:
        """torch leaves out the arguments that equal their defaults."""
        pin = keywords.get(PIN)
        op = self.pinned.get(pin) if pin else self.newest
        if op is None:
            raise RuntimeError(
                f"{self.newest.name}: this graph was traced with another definition of the "
                "operator; trace it again"
            )
        rest = self.overload._schema.arguments[len(given) : -1]
        return op, [*given, *(keywords.get(each.name, each.default_value) for each in rest)]

    @hidden_from_dynamo
    def _run(self, *given: Any, **keywords: Any) -> Any:
        op, args = self._bind(given, keywords)
        # A mode that is still on the stack would send the call back here.
        modes = _disable_current_modes if torch._C._len_torch_dispatch_stack() else nullcontext
        with torch.no_grad(), modes():
            results = autograd.run_kernel(op, args)
            return as_returned([_as_faked(x) for x in _new_results(schema_of(op), results)])

    def _fake(self, *given: Any, **keywords: Any) -> Any:
        op, args = self._bind(given, keywords)
        schema = schema_of(op)
        _check(op, args)
        device = sides_of(op)[0].tensors(args)[0].device
        declared = filter(None, schema.declared_results(args, lambda x: (x.shape, x.dtype)))
        return as_returned(
            [
                torch.empty(shape, dtype=torch_dtype(dtype), device=device)
                for shape, dtype in declared
            ]
        )

    @hidden_from_dynamo
    def _differentiate(self, keys: Any, *given: Any, **keywords: Any) -> Any:
        op, args = self._bind(given, keywords)
        schema = schema_of(op)
        tensors = sides_of(op)[0].tensors(args)
        _refuse_duals(op, tensors)

        def run(operands: list[Any]) -> list[Any]:
            positional, named = _split(schema, operands, keywords.get(PIN, ""))
            below = keys & torch._C._after_autograd_keyset
            with torch._C._AutoDispatchBelowAutograd():
                returned = self.overload.redispatch(below, *positional, **named)
            return _all_results(schema, operands, returned)

        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            autograd.refuse_transforms(op)
            return as_returned(_new_results(schema, autograd.record(op, args, run)))
        return as_returned(_new_results(schema, run(args)))


def _free_name(qualified: str) -> str:
    """The name itself, unless torch has it: it cannot safely be given another signature."""
    base, dot, overload = qualified.partition(".")
    for count in itertools.count(1):
        name = base if count == 1 else f"{base}_{count}"
        try:
            torch._C._dispatch_find_schema_or_throw(name, overload)
        except RuntimeError:
            break
    return name + dot + overload


def _split(schema: Schema, args: Sequence[Any], pin: str) -> tuple[list[Any], dict[str, Any]]:
    count = sum(not param.keyword_only for param in schema.args)
    named = dict(zip(argument_names(schema)[count:], args[count:], strict=True))
    return list(args[:count]), {**named, PIN: pin} if pin else named


def _new_results(schema: Schema, results: Sequence[Any]) -> list[Any]:
    """The custom op returns no written argument, as torch cannot compile one that does."""
    return [x for param, x in zip(schema.results, results, strict=True) if param.declared]


def _all_results(schema: Schema, args: Sequence[Any], returned: Any) -> list[Any]:
    new = iter(returned if isinstance(returned, list | tuple) else [returned])
    return [next(new) if p.alias_of is None else args[p.alias_of] for p in schema.results]


def _as_faked(result: Any) -> Any:
    """Compiled code counts on the layout that it was promised, and a kernel may give its own."""
    if result.is_contiguous() and result.data_ptr() % 16 == 0:
        return result
    return result.clone(memory_format=torch.contiguous_format)


def _check(op: Operator, args: list[Any]) -> None:
    """Symbolic sizes are left to the real call, as looking at them would fix their values."""
    leaves = items_of([x.shape if isinstance(x, torch.Tensor) else x for x in items_of(args)])
    if not any(isinstance(leaf, _SYMBOLIC) for leaf in leaves):
        check_traced_arguments(op, args, torch.is_tensor)


def _refuse_duals(op: Operator, tensors: Sequence[Any]) -> None:
    if has_tangent(tensors):
        raise RuntimeError(
            f"{op.name}: cannot run under forward-mode automatic differentiation, as an operator "
            "has only a backward; use torch.autograd.grad, or pass the primal alone"
        )


def _define(op: Operator) -> _CustomOp:
    require_declared(op, "torch's tracer")
    key = op.name, signature(op)
    if key not in _by_signature:
        _by_signature[key] = _CustomOp(op, key[1])
    custom = _by_signature[key]
    custom.pinned[pin_of(op)] = op
    if find_op(op.name) is op:
        custom.newest = op
    return custom


class _InGraph:
    """Dynamo records a call to this, and makes it on fake tensors, which brings it to `trace`.

    Dynamo would not see the overloads of an operator that it recorded itself, and would not tell
    one closure from another.
    """

    def __init__(self, op: Operator) -> None:
        self.op = op
        self.__name__ = re.sub(r"\W+", "_", op.name)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.op(*args, **keywords)


def register(op: Operator) -> Any:
    custom = state_of(op).part(_define)
    if op._in_graph is None:
        op._in_graph = torch.compiler.allow_in_graph(_InGraph(op))
    return custom.overload


@hidden_from_dynamo
def trace(op: Operator, args: list[Any]) -> Any:
    schema = schema_of(op)
    tensors = [x for x in sides_of(op)[0].tensors(args) if isinstance(x, torch.Tensor)]
    autograd.refuse_transforms(op)
    _refuse_duals(op, tensors)
    if torch._C._is_tracing():
        raise RuntimeError(
            f"{op.name}: cannot run under torch.jit.trace, which would take its result for a "
            "constant; call register_torch(), and use torch.export"
        )
    # To register an operator is to ask for its backward to be traced too.
    if not state_of(op).has_part(_define) and not autograd.thread.in_backward:
        if mode := recorder(tensors):
            require_declared(op, "torch's tracer")
            raise RuntimeError(
                f"{op.name}: cannot run under {mode}, which would not see the kernel; call the "
                "operator's register_torch() first"
            )
        raise BufferError(
            f"{op.name}: an argument has no memory of its own, as fake tensors and wrapper "
            "subclasses do not; pass plain tensors, or call the operator's register_torch() first"
        )
    custom = state_of(op).part(_define)
    for param, x in sides_of(op)[0].each(args):
        if not isinstance(x, torch.Tensor):
            raise TypeError(
                f"{op.name}: {param.name} is {type(x).__name__}, expected a torch.Tensor, as "
                f"torch is tracing; pass nd.convert({param.name}, 'torch'), made beforehand"
            )
    # An exported program goes to other processes, so it has only the name.
    by_name = torch.compiler.is_exporting() and custom.newest is op
    positional, named = _split(schema, in_torch_terms(op, args), "" if by_name else pin_of(op))
    return as_returned(_all_results(schema, args, custom.overload(*positional, **named)))
