"""What kernels that were not written for ndport share: how `arguments` is read against a schema."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from ndport._core import _MAX_FOREIGN_PARAMETERS, Device, DType, Operator, _Address, _variables
from ndport._ops.library import NativeKernel
from ndport._ops.schema import Param, Schema
from ndport._ops.state import schema_of


@dataclass(frozen=True)
class Constant:
    """In a kernel's `arguments`, a value that is the same in every call."""

    value: Any


class _Stream:
    """In a kernel's `arguments`, the stream to launch on, as a pointer. It is NULL on the CPU."""

    def __repr__(self) -> str:
        return "ndport.STREAM"

    def __reduce__(self) -> str:
        return "STREAM"


_Stream.__module__ = "ndport"  # which is what its pickle names
STREAM = _Stream()
Arguments: TypeAlias = Iterable[str | SupportsIndex | Constant | _Stream] | None


class Kind(IntEnum):
    """As ndp_source_kind in csrc/foreign/sources.h."""

    ARGUMENT = 0
    RESULT = 1
    CONSTANT = 2
    VARIABLE = 3
    STREAM = 4


class Source(NamedTuple):
    """Where one parameter of the function gets its value."""

    kind: Kind
    position: int
    constant: Any
    name: str
    type: str  # as a schema spells it, or "pointer", or "None"
    param: Param | None = None


class Plan(NamedTuple):
    sources: list[Source]
    returned: list[int]  # the results that the function's return value sets


class ForeignKernel(NativeKernel):
    def __init__(self, arguments: Arguments) -> None:
        if isinstance(arguments, str | bytes) or not isinstance(arguments, Iterable | None):
            raise TypeError(f"arguments must be a list, such as [0, 'x', 'n'], got {arguments!r}")
        self._arguments = None if arguments is None else list(map(checked_entry, arguments))

    def _plan(self, op: Operator) -> Plan:
        schema = schema_of(op)
        entries = self._arguments
        if entries is None:
            entries = [param.name for param in schema.args]
            entries += [index for index, result in enumerate(schema.results) if result.declared]
        if len(entries) > _MAX_FOREIGN_PARAMETERS:
            raise ValueError(
                f"{op.name}: arguments has {len(entries)} entries, "
                f"but a function can take at most {_MAX_FOREIGN_PARAMETERS}"
            )
        sources = [source_of(entry, schema, _variables(op)) for entry in entries]
        passed = {source.position for source in sources if source.kind is Kind.RESULT}
        results = enumerate(schema.results)
        return Plan(sources, [i for i, r in results if i not in passed and r.alias_of is None])


def checked_entry(entry: object) -> str | int | Constant | _Stream:
    if isinstance(entry, str | Constant | _Stream):
        return entry
    if isinstance(entry, SupportsIndex) and not isinstance(entry, bool):
        return operator.index(entry)
    raise TypeError(
        f"arguments holds {entry!r}, expected a name, a result's index or nd.STREAM; "
        f"for a constant, write nd.Constant({entry!r})"
    )


def source_of(entry: object, schema: Schema, variables: list[tuple[str, str]]) -> Source:
    """`variables` has the name and kind of each size, pack and dtype variable."""
    if isinstance(entry, Constant):
        value, spelled = plain_constant(entry.value)
        return Source(Kind.CONSTANT, 0, value, f"the constant {entry.value!r}", spelled)
    if isinstance(entry, _Stream):
        return Source(Kind.STREAM, 0, None, "the stream", "pointer")
    if isinstance(entry, int):
        if not (0 <= entry < len(schema.results) and schema.results[entry].declared):
            raise ValueError(
                f"{schema.name}: arguments holds {entry}, but the schema declares the dtype and "
                f"shape of no result with that index; for the number, write nd.Constant({entry})"
            )
        result = schema.results[entry]
        return Source(Kind.RESULT, entry, None, f"result {entry}", result.type, result)
    for index, param in enumerate(schema.args):
        if entry == param.name:
            return Source(Kind.ARGUMENT, index, None, param.name, param.type, param)
    for index, (name, kind) in enumerate(variables):
        if entry == name or (kind == "pack" and entry == f"*{name}"):
            spelled = "ScalarType" if kind == "dtype" else "int"
            return Source(Kind.VARIABLE, index, None, name, spelled)
    names = dict.fromkeys([*(param.name for param in schema.args), *dict(variables)])
    raise ValueError(
        f"{schema.name}: arguments holds {entry!r}, which is no argument or size of the schema "
        f"(it has {', '.join(names) or 'none'}); for the text, write nd.Constant({entry!r})"
    )


def plain_constant(value: Any) -> tuple[Any, str]:
    """Return `value` as the types that a kernel is passed, and the name of its type."""
    numpy, ctypes = sys.modules.get("numpy"), sys.modules.get("ctypes")
    if numpy and isinstance(value, numpy.generic):
        value = value.item()
    if ctypes and isinstance(value, ctypes.c_void_p | ctypes._Pointer | ctypes.Array):
        return _Address(ctypes.cast(value, ctypes.c_void_p).value or 0), "pointer"
    if isinstance(value, list | tuple):
        return [plain_constant(item)[0] for item in value], "list"
    if value is None:
        return None, "None"
    for kind in (bool, int, float, str, DType, Device):
        if isinstance(value, kind):
            return value, "ScalarType" if kind is DType else kind.__name__
    raise TypeError(
        f"the constant {value!r} is {type(value).__name__}, expected None, a number, a str, an "
        "ndport dtype or device, a ctypes pointer, or a list of those"
    )
