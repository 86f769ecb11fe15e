"""An operator as a torch custom op, which is what torch's compiler and tracers can see."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from ndport._core import Operator, _TorchShortcut, find_op
from ndport._frameworks.torch import autocast, autograd, caching, private, transforms, writes
from ndport._frameworks.torch.advice import advising
from ndport._frameworks.torch.modes import wants_gradient
from ndport._frameworks.torch.private import hidden_from_dynamo
from ndport._frameworks.torch.schema import (
    PIN,
    all_results,
    argument_names,
    in_torch_terms,
    new_results,
    signature,
    split,
    torch_dtype,
)
from ndport._ops.nested import as_returned, items_of
from ndport._ops.state import schema_of, sides_of, state_of
from ndport._ops.tracing import check_traced_arguments, pin_of, require_declared

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_by_signature: dict[tuple[str, str], CustomOp] = {}


class CustomOp:
    """One definition in torch, shared by the operators that have had its name and signature.

    It is never removed, as compiled graphs hold on to it. A call runs the operator that it pins;
    the empty pin is the newest's. The Python kernels here see only the calls that torch has
    something to add to: see shortcut.pxi.
    """

    def __init__(self, op: Operator, text: str) -> None:
        schema = schema_of(op)
        only_effect = not schema.results and not any(param.written for param in schema.args)
        self.pinned = {"": op}
        self._quick: dict[str, tuple[Operator, tuple[int, ...] | None]] = {}
        self._casts = False
        space, _, self.name = _free_name(op.name).partition("::")
        self.library = library = torch.library.Library(space, "FRAGMENT")
        library.define(self.name + text, tags=private.tags())
        base, _, overload = self.name.partition(".")
        packet = getattr(getattr(torch.ops, space), base)
        self.overload = getattr(packet, overload or "default")
        library.impl(self.name, self._shortcut(self._run), "CompositeExplicitAutograd")
        library.impl(
            self.name, self._shortcut(self._differentiate, 1), "Autograd", with_keyset=True
        )
        library.impl(self.name, self._transform, private.TRANSFORM_KEY)
        private.handle_for_dtensor(
            self.overload, lambda _, given, keywords: self._transform(*given, **keywords)
        )
        private.intercept(self.overload, self._shortcut)
        torch.library.register_fake(self.overload, self._fake, lib=library)
        caching.custom_ops.update((self.overload, packet))
        if only_effect:
            private.keep_for_effect(library, self.overload)

    def _shortcut(self, slow: Any, skipped: int = 0) -> Any:
        schema = schema_of(self.pinned[""])
        if argument_names(schema) != [param.name for param in schema.args]:
            return slow
        tensors = tuple(param.holds_tensors for param in schema.args if not param.keyword_only)
        types = torch.Tensor, torch.nn.Parameter
        return _TorchShortcut(slow, skipped, self._quick, PIN, types, tensors)

    def pin(self, pin: str, op: Operator) -> None:
        self.pinned[pin] = op
        kept = tuple(i for i, result in enumerate(schema_of(op).results) if result.declared)
        self._quick[pin] = op, None if len(kept) == len(schema_of(op).results) else kept

    def add_autocast(self) -> None:
        if not self._casts:
            self._casts = True
            for key in private.AUTOCAST_KEYS:
                if not private.has_kernel(self.overload, key):
                    private.add_replaceable_kernel(self.library, self.overload, self._cast, key)

    def casts(self) -> bool:
        """Whether autocast has a rule for it, which torch.library.register_autocast also gives."""
        return any(private.has_kernel(self.overload, f"Autocast{kind}") for kind in ("CPU", "CUDA"))

    def call(self, op: Operator, args: Sequence[Any]) -> list[Any]:
        """Takes every argument of `op`, and gives every result."""
        # An exported program goes to other processes, so it has only the name.
        by_name = private.is_exporting() and self.pinned[""] is op
        schema = schema_of(op)
        positional, named = split(schema, in_torch_terms(op, args), "" if by_name else pin_of(op))
        with advising(op, args):
            return all_results(schema, args, self.overload(*positional, **named))

    def _bind(self, given: Any, keywords: dict[str, Any]) -> tuple[Operator, list[Any], str]:
        """The operator, its arguments and the pin. torch leaves out what equals its default."""
        arguments = private.arguments_of(self.overload)
        values = {each.name: keywords.get(each.name, each.default_value) for each in arguments}
        values.update(zip(list(values), given, strict=False))
        pin = caching.bare(values.pop(PIN))
        if pin not in self.pinned:
            raise RuntimeError(
                f"{self.pinned[''].name}: this graph was traced with another definition of the "
                "operator; trace it again"
            )
        return self.pinned[pin], list(values.values()), pin

    @hidden_from_dynamo
    def _run(self, *given: Any, **keywords: Any) -> Any:
        op, args, _ = self._bind(given, keywords)
        # A mode that is still on the stack would send the call back here.
        with torch.no_grad(), private.no_dispatch_modes():
            return as_returned(new_results(schema_of(op), autograd.run_kernel(op, args)))

    @hidden_from_dynamo
    def _cast(self, *given: Any, **keywords: Any) -> Any:
        op, args, pin = self._bind(given, keywords)
        positional, named = split(schema_of(op), autocast.cast(op, args), pin)
        with advising(op, args), private.no_autocast():
            return self.overload(*positional, **named)

    @hidden_from_dynamo
    def _transform(self, *given: Any, **keywords: Any) -> Any:
        if given and caching.hides_dual_level(given[-1]):
            with private.dual_level_shown():
                return self._transform(*given, **keywords)
        op, args, _ = self._bind(given, keywords)
        caching.stamp(caching.unrepeatable)
        return as_returned(new_results(schema_of(op), transforms.call(op, autocast.cast(op, args))))

    def _fake(self, *given: Any, **keywords: Any) -> Any:
        op, args, _ = self._bind(given, keywords)
        _check(op, args)
        writes.mark_all(op, args)
        device = sides_of(op)[0].tensors(args)[0].device
        declared = filter(None, schema_of(op).declared_results(args, lambda x: (x.shape, x.dtype)))
        return as_returned(
            [
                torch.empty(shape, dtype=torch_dtype(dtype), device=device)
                for shape, dtype in declared
            ]
        )

    @hidden_from_dynamo
    def _differentiate(self, keys: Any, /, *given: Any, **keywords: Any) -> Any:
        if given and caching.hides_dual_level(given[-1]):
            with private.dual_level_shown():
                return self._differentiate(keys, *given, **keywords)
        op, args, pin = self._bind(given, keywords)
        schema = schema_of(op)
        tensors = sides_of(op)[0].tensors(args)

        def run(operands: list[Any]) -> list[Any]:
            positional, named = split(schema, operands, pin)
            with advising(op, args):
                returned = private.call_below_autograd(self.overload, keys, *positional, **named)
            return all_results(schema, operands, returned)

        if transforms.applies(op, tensors):
            caching.stamp(caching.unrepeatable)
            results = transforms.call(op, args)
        elif wants_gradient(tensors):
            results = autograd.record(op, args, run)
            caching.stamp(lambda: caching.backward_text(op, args, results))
        else:
            results = run(args)
        return as_returned(new_results(schema, results))


def _free_name(qualified: str) -> str:
    """The name itself, unless torch has it: it cannot safely be given another signature."""
    base, dot, overload = qualified.partition(".")
    names = itertools.chain([base], (f"{base}_{count}" for count in itertools.count(2)))
    return next(name for name in names if not private.is_defined(name, overload)) + dot + overload


def _check(op: Operator, args: list[Any]) -> None:
    """Symbolic sizes are left to the real call, as looking at them would fix their values."""
    caching.stamp(lambda: f"{pin_of(op)} {[x.dtype for x in sides_of(op)[0].tensors(args)]}")
    leaves = items_of([x.shape if isinstance(x, torch.Tensor) else x for x in items_of(args)])
    if not any(isinstance(leaf, _SYMBOLIC) for leaf in leaves):
        with advising(op, args):
            check_traced_arguments(op, args, torch.is_tensor)


def _define(op: Operator) -> CustomOp:
    require_declared(op, "torch's tracer")
    key = op.name, signature(op)
    if key not in _by_signature:
        _by_signature[key] = CustomOp(op, key[1])
    custom = _by_signature[key]
    custom.pin(pin_of(op), op)
    if find_op(op.name) is op or custom.pinned[""] is op:
        custom.pin("", op)
    if op in autocast.policies:
        custom.add_autocast()
    op._note_autocast()
    return custom


def custom_op_of(op: Operator) -> CustomOp:
    """Defines it at the first call, which imports torch's compiler."""
    return state_of(op).part(_define)


def has_custom_op(op: Operator) -> bool:
    return state_of(op).has_part(_define)
