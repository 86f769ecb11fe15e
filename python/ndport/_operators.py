"""Operators: the public names, from the extension and from the modules beside this one."""

from ndport._core import Namespace, Operator, find_op, ops
from ndport._keys import DispatchKey, DispatchKeySet, exclude_keys, include_keys
from ndport._library import FALLTHROUGH, Library, Registration, load_library, register_fallback
from ndport._profile import Profile, profile

__all__ = [
    "FALLTHROUGH",
    "DispatchKey",
    "DispatchKeySet",
    "Library",
    "Namespace",
    "Operator",
    "Profile",
    "Registration",
    "exclude_keys",
    "find_op",
    "include_keys",
    "load_library",
    "ops",
    "profile",
    "register_fallback",
]
