"""Operators: the public names, from the extension and from the modules beside this one."""

import sys

from ndport._core import Namespace, Operator, _spell_call, find_op, ops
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


def _call(self: Operator, /, *args: object, **kwargs: object) -> object:
    # torch.compile reads this in place of a call that it cannot trace, and reports the message.
    if "torch._dynamo" in sys.modules:
        sys.modules["torch._dynamo"].graph_break(
            msg="an ndport operator is traced only after its register_torch(); call that first"
        )
    return self(*args, **kwargs)


_spell_call(_call)
