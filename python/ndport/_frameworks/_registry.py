"""A framework that is described in Python."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from ndport._core import NDArray, TensorAxes, _add_framework


@dataclass(frozen=True)
class Framework:
    name: str
    #: These and their subclasses are the framework's.
    array_types: tuple[type, ...]
    #: Whether its arrays may be written, unless their export says that they may not.
    writable: bool = False
    #: Makes its array on the memory of an NDArray. Without it, results are NDArrays.
    from_dlpack: Callable[[NDArray], Any] | None = None
    #: Gives the function that stands for an array's __dlpack__, or raises to refuse the array.
    exporter: Callable[[Any], Callable[..., Any]] = attrgetter("__dlpack__")
    #: The TensorAxes of an array that reading could refuse, or None to have it read.
    axes: Callable[[Any], TensorAxes | None] = lambda x: None

    def register(self) -> None:
        _add_framework(self)
