"""Finds a framework's Python side when it is first needed. Nothing here imports one before that.

A folder holds the hooks of a framework that the extension knows: `trace`, and where its arrays can
require grad, `differentiate` and `detach_advice`; framework.h names the rest. A file is named after
a library's package, and registers that library when one of its types is first seen.
"""

from __future__ import annotations

import os

from ndport._core import Operator, _add_method, _set_loaders
from ndport._frameworks import _dynamo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _load(name: str) -> Any:
    from importlib import import_module

    return import_module(f".{name}", __name__)


def _load_library_of(cls: type) -> None:
    for package in {str(base.__module__).partition(".")[0] for base in cls.__mro__}:
        if not package.startswith("_") and os.path.isfile(f"{__path__[0]}/{package}.py"):
            _load(package)


def _register_torch(self: Operator) -> Any:
    """Lets torch.compile and torch.export trace calls to this operator, and returns the torch
    custom op that stands for it. The schema must declare the results."""
    return _load("torch").register(self)


def _register_autocast(self: Operator, policy: str, /) -> None:
    """Says how floating arguments are cast under torch.autocast: "lower" to its dtype, "float32",
    or "widest" to the widest among them."""
    _load("torch").register_autocast(self, policy)


def _register_jax(self: Operator) -> None:
    """Lets a program that jax.export wrote in another process call this operator. Tracing a call
    needs no such step."""
    _load("jax").register(self)


def register_hooks() -> None:
    _set_loaders(_load, _load_library_of)
    _add_method(Operator, "register_torch", _register_torch)
    _add_method(Operator, "register_autocast", _register_autocast)
    _add_method(Operator, "register_jax", _register_jax)
    _dynamo.register()
