"""The library under test: its adapter, with what that leaves out filled in."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import abi, samples
from .abi import Contents, Export
from .findings import Refusal, absent, attempt, breach
from .offers import Blueprint, Offer
from .rules import Rule
from .samples import Values

Case = Callable[["Subject"], None]
#: A way to get a tensor out of an array. It raises `Refusal` if the library does.
Exporter = Callable[["Subject", object], Export]
#: A way to make an array of an offer. It raises `Refusal` if the library does.
Importer = Callable[["Subject", Offer], object]


@dataclass
class Source:
    """The memory that an array was made from, and a way to tell when the library let go of it."""

    address: int
    released: Callable[[], bool]


def request(array: object, **keywords: object) -> object:
    """Calls `__dlpack__` for the newest version that both sides know."""
    method = getattr(array, "__dlpack__", None)
    if method is None:
        raise breach(Rule.METHODS, f"{type(array).__name__} has no __dlpack__")
    try:
        return attempt(method, max_version=abi.VERSION, **keywords)
    except Refusal as refusal:
        if not issubclass(refusal.kind, TypeError):
            raise
    return attempt(method, **keywords)


def by_capsule(subject: "Subject", array: object) -> Export:
    return Export.consume(request(array))


def by_from_dlpack(subject: "Subject", offer: Offer) -> object:
    return attempt(subject.from_dlpack, offer)


class Subject:
    def __init__(self, adapter: object) -> None:
        self.version = str(getattr(adapter, "__version__", ""))
        self.from_dlpack: Any = getattr(adapter, "from_dlpack", None)
        self.special_arrays = dict(getattr(adapter, "special_arrays", {}))
        self._from_numpy = getattr(adapter, "from_numpy", None)
        self._to_numpy = getattr(adapter, "to_numpy", None)
        self._is_readonly = getattr(adapter, "is_readonly", None)

    def make_traced(self, values: Values) -> tuple[Any, Source]:
        """One of the library's arrays with these values. Ends the case if it has no such array."""
        try:
            if self._from_numpy is None:
                return self._import(values)
            array = attempt(self._from_numpy, values)
        except Refusal as refusal:
            raise absent(f"the library has no such array ({refusal})") from None
        # What the library already got wrong, or narrowed, on the way in is not DLPack's doing.
        if self._to_numpy and (held := self.read(array)) != samples.contents(values):
            raise absent(f"from_numpy gives other values, of {samples.dtype_name(held.dtype)}")
        owner = values
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        reference = weakref.ref(owner)
        return array, Source(values.ctypes.data, lambda: reference() is None)

    def make(self, values: Values) -> Any:
        return self.make_traced(values)[0]

    def make_readonly(self) -> Any:
        """A plain array that the library itself holds to be read-only."""
        values = samples.plain()
        values.flags.writeable = False
        if self._is_readonly is None or not self.is_readonly(array := self.make(values)):
            raise absent("the library has no read-only arrays")
        return array

    def _import(self, values: Values) -> tuple[Any, Source]:
        if not values.dtype.isnative or any(s % values.itemsize for s in values.strides):
            raise absent("the library's arrays come only from DLPack, which cannot describe this")
        offer = Offer(Blueprint.like(values))
        return by_from_dlpack(self, offer), Source(offer.memory.address, offer.released)

    def is_readonly(self, array: object) -> bool | None:
        """None if the library has no notion of it."""
        return None if self._is_readonly is None else bool(self._is_readonly(array))

    def read(self, array: object) -> Contents:
        """What the library says that an array holds."""
        if self._to_numpy:
            try:
                return samples.contents(np.asarray(self._to_numpy(array)))
            except NotImplementedError:
                pass
        return self.read_exported(array)

    def read_exported(self, array: object) -> Contents:
        try:
            with by_capsule(self, array) as export:
                return export.read()
        except Refusal as refusal:
            raise absent(f"imported, but its values cannot be read back ({refusal})") from None
