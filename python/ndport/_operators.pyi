from collections.abc import Callable, Sequence
from typing import Any, NoReturn, final

from ndport._keys import (
    DispatchKey,
    DispatchKeySet,
    _KeyLike,
    _KeysLike,
    exclude_keys,
    include_keys,
)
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

@final
class Operator:
    @property
    def name(self) -> str: ...
    @property
    def schema(self) -> str: ...
    release_gil: bool
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def call_boxed(self, args: Sequence[Any], /) -> list[Any]: ...
    def call_with_key(self, key: _KeyLike, /, *args: Any, **keywords: Any) -> Any: ...
    def redispatch(self, keys: _KeysLike, /, *args: Any, **keywords: Any) -> Any: ...
    def has_kernel(self, key: _KeyLike | None, /) -> bool: ...
    def register_backward(self, backward: Callable[..., Any], /) -> Any: ...
    def register_torch(self) -> Any: ...
    def __getattr__(self, name: str, /) -> Operator: ...
    def __copy__(self) -> Operator: ...
    def __deepcopy__(self, memo: Any) -> Operator: ...
    @property
    def _extras(self) -> dict[Any, Any]: ...
    _in_graph: Callable[..., Any] | None
    def _describe(self) -> Any: ...

@final
class Namespace:
    def __getattribute__(self, name: str, /) -> Any: ...
    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn: ...
    def __deepcopy__(self, memo: Any) -> Namespace: ...

ops: Namespace

def find_op(name: str, /) -> Operator | None: ...
