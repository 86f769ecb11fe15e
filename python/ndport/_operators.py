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
    """What torch.compile reads in place of a call, which it cannot follow into the extension."""
    if "torch._dynamo" in sys.modules:
        break_graph = sys.modules["torch._dynamo"].graph_break
        if self._in_graph is None:
            break_graph(msg="an ndport operator is traced only after its register_torch()")
        elif args and isinstance(args[0], sys.modules["numpy"].ndarray):
            break_graph(msg="an ndport operator is traced only on torch tensors, not NumPy's")
        else:
            return self._in_graph(*args, **kwargs)
    return self(*args, **kwargs)


_spell_call(_call)
