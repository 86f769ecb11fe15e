"""convert_tree, and the containers that the extension does not rebuild itself."""

from __future__ import annotations

import contextlib
import copy as copying
import dataclasses
import operator
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ndport._core import DType, _framework_of, _Walk
from ndport._frameworks._dynamo import before_sharing

if TYPE_CHECKING:
    from ndport._core import _DeviceLike, _DTypeLike, _Order

_ARRAY_PROTOCOLS = (
    "__dlpack__",
    "__array__",
    "__array_interface__",
    "__cuda_array_interface__",
    "__dlpack_c_exchange_api__",
)
#: What an immutable subclass of dict or list raises on a write.
_IMMUTABLE = (TypeError, NotImplementedError)


def _is_array(x: object) -> bool:
    cls = type(x)
    if isinstance(x, type | np.generic):
        return False
    # Not hasattr(x, ...): a proxy or an attribute dict may answer to any name.
    own = getattr(x, "__dict__", ())
    return any(hasattr(cls, name) or name in own for name in _ARRAY_PROTOCOLS)


def _children(walk: _Walk, values: Iterable[Any], step: Callable[[int], str]) -> list[Any]:
    results: list[Any] = []
    for value in values:
        try:
            results.append(walk.visit(value))
        except Exception:
            walk.path.append(step(len(results)))
            raise
    return results


def _unbuildable(node: Any, plain: type) -> TypeError:
    return TypeError(
        f"there is no way to make another {type(node).__name__} that holds the converted arrays; "
        f"pass {plain.__name__}(x) in its place"
    )


def _constructed(node: Any, items: Any) -> Any:
    """For a container that cannot be copied and then filled."""
    try:
        return type(node)(items)
    except Exception as error:
        raise _unbuildable(node, type(items)) from error


def _refilled(node: Any, items: dict[Any, Any]) -> Any:
    made = copying.copy(node)
    if getattr(node, "__dict__", None) is node:  # an attribute dict, which a copy would unlink
        made.__dict__ = made
    for key, result in items.items():
        made[key] = result
    return made


def _mapping(walk: _Walk, node: Any) -> Any:
    keys, values = list(node), list(node.values())
    results = _children(walk, values, lambda index: f"[{keys[index]!r}]")
    items = dict(zip(keys, results, strict=True))
    # A shallow copy of any other mapping could share its storage with the original.
    if isinstance(node, dict | UserDict):
        with contextlib.suppress(*_IMMUTABLE):
            return _refilled(node, items)
    if all(map(operator.is_, values, results)):
        return node
    made = _constructed(node, items)
    # One such as xarray's Dataset wraps or drops what it is given.
    if any(key not in made or (_is_array(x) and made[key] is not x) for key, x in items.items()):
        raise _unbuildable(node, dict)
    return made


def _sequence(walk: _Walk, node: Any) -> Any:
    fields = getattr(type(node), "_fields", None)
    results = _children(walk, node, lambda i: f".{fields[i]}" if fields else f"[{i}]")
    if not isinstance(node, tuple):
        with contextlib.suppress(*_IMMUTABLE):
            made = copying.copy(node)
            made.clear()
            made.extend(results)
            return made
    if all(map(operator.is_, node, results)):
        return node
    try:
        # Not its own __new__, which may take anything.
        made = tuple.__new__(type(node), results)
    except TypeError:  # it is no tuple, or one that is written in C
        return _constructed(node, results)
    getattr(made, "__dict__", {}).update(getattr(node, "__dict__", {}))
    return made


def _dataclass(walk: _Walk, node: Any) -> Any:
    names = [field.name for field in dataclasses.fields(node) if hasattr(node, field.name)]
    results = _children(walk, (getattr(node, name) for name in names), lambda i: f".{names[i]}")
    # Not dataclasses.replace, which runs __post_init__ again and refuses init=False.
    made = copying.copy(node)
    for name, result in zip(names, results, strict=True):
        object.__setattr__(made, name, result)
    return made


def _visit_other(walk: _Walk, node: Any) -> Any:
    if _framework_of(type(node))[1] is not None:
        return walk.array(node)
    if isinstance(node, Mapping):
        return _mapping(walk, node)
    if isinstance(node, list | tuple | UserList | deque):
        return _sequence(walk, node)
    if _is_array(node):
        return walk.array(node)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return _dataclass(walk, node)
    return node


def convert_tree(
    tree: Any,
    to: object,
    /,
    *,
    dtype: _DTypeLike | Mapping[Any, _DTypeLike] | None = None,
    device: _DeviceLike | None = None,
    order: _Order | None = None,
    copy: bool | None = None,
    assume_writable: bool = False,
) -> Any:
    """The same dicts, lists, tuples, named tuples and dataclasses, with each array converted.

    Other leaves are passed through, and arrays on the same memory stay so even when copied. dtype
    is that of every array, or a dict from source dtypes to target dtypes. The other arguments are
    as in convert(). Shared arrays change when the source does; copy=True takes a snapshot.
    """
    if not copy:
        before_sharing()
    casts = None
    if dtype is not None and isinstance(dtype, Mapping):
        casts, dtype = {DType(source): DType(target) for source, target in dtype.items()}, None
    walk = _Walk(_visit_other, to, dtype, casts, device, order, copy, assume_writable)
    try:
        return walk.visit(tree)
    except Exception as error:
        place = "tree" + "".join(reversed(walk.path))
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"{place}: {error.args[0]}",)
        elif hasattr(error, "add_note"):
            error.add_note(f"at {place}")
        raise
