"""The checker as a producer: tensors built field by field, whose releases are counted."""

import ctypes
from dataclasses import dataclass, replace
from typing import Any

from . import abi
from .abi import Contents, Ledger, Legacy, Tensor, Versioned, probe
from .findings import breach, eventually
from .rules import Rule
from .samples import Values, aligned, contents

# A library under test may touch a tensor at any time after it gave it back.
_NEVER_FREED: list[object] = []


@dataclass(frozen=True)
class Blueprint:
    """A tensor to offer. `overrides` replace fields of the finished DLTensor, right or wrong."""

    contents: Contents
    strides: tuple[int, ...]
    lead: int = 0  # bytes between a 256-byte boundary and the lowest element
    use_byte_offset: bool = False
    flags: int = 0
    version: tuple[int, int] = abi.VERSION
    device: tuple[int, int] = abi.CPU
    has_deleter: bool = True
    overrides: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def like(cls, values: Values, **fields: Any) -> "Blueprint":
        """The same elements, strides and alignment as a NumPy array."""
        strides = tuple(stride // values.itemsize for stride in values.strides)
        lowest = min(abi.element_offsets(values.shape, strides), default=0)
        lead = (values.ctypes.data + lowest * values.itemsize) % 256 if values.size else 0
        flags = 0 if values.flags.writeable else abi.READ_ONLY
        return cls(contents(values), strides, **{"lead": lead, "flags": flags, **fields})

    def but(self, **overrides: Any) -> "Blueprint":
        return replace(self, overrides=(*self.overrides, *overrides.items()))


class Memory:
    """A blueprint's elements, laid out as it says."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        _, bits, lanes = blueprint.contents.dtype
        self._pitch = 8 if blueprint.flags & abi.IS_PADDED else bits * lanes
        offsets = abi.element_offsets(blueprint.contents.shape, blueprint.strides)
        lowest = min(offsets, default=0)
        self._offsets = [offset - lowest for offset in offsets]
        self.first = blueprint.lead - lowest * self._pitch // 8
        # The slack lets a library that misjudges the size read wrong values instead of the heap.
        self.block = aligned((4096,), "uint8")
        self.write(blueprint.contents.elements)
        _NEVER_FREED.append(self)

    @property
    def address(self) -> int:
        return int(self.block.ctypes.data) + self.first

    def write(self, elements: tuple[int, ...]) -> None:
        placed = dict(zip(self._offsets, elements, strict=True))
        image = sum(element << offset * self._pitch for offset, element in placed.items())
        image <<= 8 * self.blueprint.lead
        self.block.data[:] = image.to_bytes(self.block.size, "little")

    def tensor(self) -> Tensor:
        blueprint = self.blueprint
        shape = blueprint.contents.shape
        offset = self.first if blueprint.use_byte_offset else 0
        tensor = Tensor(self.address - offset, *blueprint.device, len(shape))
        tensor.code, tensor.bits, tensor.lanes = blueprint.contents.dtype
        tensor.byte_offset = offset
        fields = {"shape": shape, "strides": blueprint.strides, **dict(blueprint.overrides)}
        for name, value in fields.items():
            is_list = isinstance(value, tuple)
            setattr(tensor, name, (ctypes.c_int64 * len(value))(*value) if is_list else value)
        _NEVER_FREED.append(tensor)
        return tensor


class Offer:
    """An array of the checker's own, for a library to import. It obeys every keyword."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.memory = Memory(blueprint)
        self.requests: list[dict[str, Any]] = []
        self.gave_versioned = False
        self._ledgers: list[Ledger] = []

    def managed(self, *, versioned: bool = True, copy: bool = False) -> int:
        """The address of a new managed tensor."""
        blueprint = self.blueprint
        memory = Memory(blueprint) if copy else self.memory
        # A consumer that drops one export to ask for another must still find the values there.
        memory.write(blueprint.contents.elements)
        if not copy:
            for earlier in self._ledgers:
                earlier.size = 0
        ledger = Ledger(0, memory.block.ctypes.data, memory.block.size)
        managed: Legacy | Versioned = Legacy()
        if versioned:
            flags = blueprint.flags & ~abi.READ_ONLY | abi.IS_COPIED if copy else blueprint.flags
            managed = Versioned(*blueprint.version, flags=flags)
        managed.tensor, managed.context = memory.tensor(), ctypes.addressof(ledger)
        if blueprint.has_deleter:
            managed.deleter = probe.counting_deleters()[versioned]
            self._ledgers.append(ledger)
        self.gave_versioned = versioned
        _NEVER_FREED.append((managed, ledger))
        return ctypes.addressof(managed)

    def __repr__(self) -> str:
        return "<the checker's array>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.blueprint.device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        self.requests.append({"stream": stream, "max_version": max_version})
        if dl_device is not None and tuple(dl_device) != self.blueprint.device:
            raise BufferError(f"the checker cannot move a tensor to device {dl_device}")
        versioned = max_version is not None and max_version[0] >= 1
        if not versioned and (self.blueprint.flags or self.blueprint.version[0] != 1):
            raise BufferError("the consumer asked for the legacy struct, which cannot say this")
        return probe.capsule_new(self.managed(versioned=versioned, copy=bool(copy)), versioned)

    def released(self) -> bool:
        return all(ledger.releases for ledger in self._ledgers)

    def expect_released_once(self, rule: Rule, when: str) -> None:
        if not eventually(self.released, f"{rule.name} {when}"):
            raise breach(rule, f"the deleter never ran {when}")
        if (most := max((ledger.releases for ledger in self._ledgers), default=1)) > 1:
            raise breach(rule, f"the deleter ran {most} times {when}")
