"""convert_tree's hooks: all the nodes that the extension does not rebuild itself."""

from __future__ import annotations

import array
import contextlib
import copy as copying
import dataclasses
import gc
import itertools
import operator
import sys
import types
from collections import UserDict, UserList, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndport._core import (
    DType,
    Handle,
    _convert_tree,
    _framework_of,
    _set_tree_hooks,
    _start_walk,
    _Walk,
    convert,
)
from ndport._frameworks._columns import Tables, require_exact
from ndport._frameworks._dynamo import before_sharing

_ARRAY_PROTOCOLS = (
    "__dlpack__",
    "__array__",
    "__array_interface__",
    "__cuda_array_interface__",
    "__dlpack_c_exchange_api__",
)
#: What an immutable subclass of dict or list raises on a write.
_IMMUTABLE = (TypeError, NotImplementedError)
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.FrameType)
#: The arrays that these reach are no part of the tree's data.
_CLOSED_MODULES = (
    "logging",
    "numpy.random",
    "jax._src.mesh",
    "jax._src.named_sharding",
    "jax.sharding",
    "jaxlib",
)


def _is_array(x: object) -> bool:
    cls = type(x)
    if isinstance(x, type | np.generic):
        return False
    if cls is memoryview or cls is array.array:
        return True
    # Not hasattr(x, ...): a proxy or an attribute dict may answer to any name.
    own = getattr(x, "__dict__", ())
    return any(hasattr(cls, name) or name in own for name in _ARRAY_PROTOCOLS)


def _is_text_or_objects(x: Any) -> bool:
    library = _framework_of(type(x))[1]
    if library is not None and library.has_no_numbers is not None:
        return bool(library.has_no_numbers(x))
    dtype = getattr(x, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "OSTU"


def _objects_in(x: Any) -> Iterable[Any]:
    """The collector does not see the items of an array of objects."""
    dtype = getattr(x, "dtype", None)
    return np.asarray(x).flat if str(dtype).lower() == "object" else ()


def has_no_numbers(x: Any) -> bool:
    """Whether an array holds strings or objects. Raises if those objects hold arrays."""
    if not _is_text_or_objects(x):
        return False
    _refuse_hidden_arrays(x, _objects_in(x), {id(x): x})
    return True


def _is_sparse(cls: type) -> bool:
    """Some of SciPy's formats keep their numbers in a dict or in lists."""
    return hasattr(cls, "todense")


def _may_give_arrays(cls: type) -> bool:
    """What an iterator gives is not known until it is used up. Files and counters are harmless."""
    is_iterator = hasattr(cls, "__next__") or hasattr(cls, "__anext__")
    return is_iterator and not hasattr(cls, "readline") and cls is not itertools.count


def _is_table(x: object) -> bool:
    tables = getattr(_framework_of(type(x))[1], "tables", None)
    return tables is not None and isinstance(x, tables.types)


def _refuse_hidden_arrays(node: Any, parts: Iterable[Any], searched: dict[int, Any]) -> None:
    """Raises if `parts`, which are to be passed through, reach an array of numbers. `searched` has,
    by id, the objects that need no look, and gains those that get one."""
    pending = list(parts)
    while pending:
        x = pending.pop()
        cls = type(x)
        if cls in (str, int, float) or id(x) in searched or issubclass(cls, (*_CODE, Handle)):
            continue
        searched[id(x)] = x
        if _is_array(x) and not _is_table(x) and _is_text_or_objects(x):
            pending.extend(_objects_in(x))
            continue
        if _is_array(x) or _is_sparse(cls) or _may_give_arrays(cls):
            raise TypeError(
                f"this {type(node).__name__} holds arrays, or may give them, and convert_tree "
                "cannot rebuild it; pass its state_dict(), or a dict or list of its arrays, or "
                "register it as a pytree with JAX or torch"
            )
        if not str(cls.__module__).startswith(_CLOSED_MODULES):
            pending += gc.get_referents(x)


def _require_no_more(node: Any, children: Iterable[Any]) -> None:
    """A container may have attributes beside its items."""
    known = {id(x): x for x in (node, *children)}
    _refuse_hidden_arrays(node, getattr(node, "__dict__", {}).values(), known)


def _children(
    walk: _Walk | _Pairing, values: Iterable[Any], step: Callable[[int], str]
) -> list[Any]:
    results: list[Any] = []
    for value in values:
        try:
            if isinstance(walk, _Pairing):
                results.append(walk.visit_child(value, step(len(results))))
            else:
                results.append(walk.visit(value))
        except Exception:
            walk.add_step(step(len(results)))
            raise
    return results


def _unbuildable(node: Any, way_out: str) -> TypeError:
    return TypeError(
        f"there is no way to make another {type(node).__name__} that holds the converted arrays; "
        f"pass {way_out} in its place"
    )


def _constructed(node: Any, items: Any) -> Any:
    """For a container that cannot be copied and then filled."""
    try:
        return type(node)(items)
    except Exception as error:
        raise _unbuildable(node, f"{type(items).__name__}(x)") from error


def _refilled(node: Any, items: dict[Any, Any]) -> Any:
    made = copying.copy(node)
    if getattr(node, "__dict__", None) is node:  # an attribute dict, which a copy would unlink
        made.__dict__ = made
    for key, result in items.items():
        made[key] = result
    return made


def _mapping(walk: _Walk | _Pairing, node: Any) -> Any:
    if _is_sparse(type(node)):
        _refuse_hidden_arrays(node, [node], {})
    keys = list(node.keys())
    values = [node[key] for key in keys]
    results = _children(walk, values, lambda index: f"[{keys[index]!r}]")
    items = dict(zip(keys, results, strict=True))
    # A shallow copy of any other mapping could share its storage with the original.
    if isinstance(node, dict | UserDict):
        _require_no_more(node, values)
        with contextlib.suppress(*_IMMUTABLE):
            return _refilled(node, items)
    if all(map(operator.is_, values, results)):
        return node
    made = _constructed(node, items)
    # One such as xarray's Dataset wraps or drops what it is given.
    if any(key not in made or (_is_array(x) and made[key] is not x) for key, x in items.items()):
        raise _unbuildable(node, "dict(x)")
    return made


def _sequence(walk: _Walk | _Pairing, node: Any) -> Any:
    fields = getattr(type(node), "_fields", None)
    results = _children(walk, node, lambda i: f".{fields[i]}" if fields else f"[{i}]")
    _require_no_more(node, node)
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


def convert_attributes(walk: _Walk | _Pairing, node: Any, made: Any, names: Sequence[str]) -> None:
    results = _children(walk, (getattr(node, name) for name in names), lambda i: f".{names[i]}")
    for name, result in zip(names, results, strict=True):
        object.__setattr__(made, name, result)


def _attributes(node: Any) -> list[str]:
    fields = [field.name for field in dataclasses.fields(node) if hasattr(node, field.name)]
    return list(dict.fromkeys([*fields, *getattr(node, "__dict__", ())]))


def _dataclass(walk: _Walk | _Pairing, node: Any) -> Any:
    # Not dataclasses.replace, which runs __post_init__ again and refuses init=False.
    made = copying.copy(node)
    convert_attributes(walk, node, made, _attributes(node))
    return made


def _table(walk: _Walk | _Pairing, node: Any, tables: Tables) -> dict[Any, Any]:
    named = list(tables.columns(node))
    columns = dict(named)
    if len(columns) != len(named):
        raise ValueError(f"two columns of this {type(node).__name__} have one name; rename one")
    made: dict[Any, Any] = walk.visit(columns)
    for name, column in tables.integer_columns(node):
        values = convert(column, "numpy")
        dtype, saturate = walk.cast_of(values.dtype)
        if dtype is not None:
            require_exact(name, values, dtype, saturate)
    return made


def _tensor_dict(walk: _Walk | _Pairing, node: Any) -> Any:
    """It would turn any other library's arrays back into tensors, so those come in a dict."""
    from tensordict import is_tensor_collection
    from torch import Tensor

    made = walk.visit({key: node[key] for key in node.keys()})  # noqa: SIM118
    nested = [x for key, x in made.items() if is_tensor_collection(node[key])]
    arrays = [x for x in made.values() if _is_array(x) and not has_no_numbers(x)]
    if any(type(x) is dict for x in nested) or not all(
        isinstance(x, Tensor) or is_tensor_collection(x) for x in arrays
    ):
        return made
    rebuilt = node.empty()
    if any(x.device != node.device for x in arrays):
        rebuilt.clear_device_()
    return rebuilt.update(made)


class _Pytree(NamedTuple):
    """One level of a node that is registered with JAX or torch."""

    children: list[Any]
    steps: list[str]
    static: Any
    rebuild: Callable[[list[Any]], Any]


def _jax_pytree(node: Any) -> _Pytree | None:
    trees = sys.modules.get("jax.tree_util")
    if trees is None or trees.all_leaves([node]):
        return None
    answers = iter([False])  # only the root is opened
    pairs, structure = trees.tree_flatten_with_path(node, lambda _: next(answers, True))
    steps = [trees.keystr(path) for path, _ in pairs]
    return _Pytree([x for _, x in pairs], steps, structure.node_data()[1], structure.unflatten)


def _torch_pytree(node: Any) -> _Pytree | None:
    entry = getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", {}).get(type(node))
    if entry is None:
        return None
    children, static = entry.flatten_fn(node)
    children, with_keys = list(children), getattr(entry, "flatten_with_keys_fn", None)
    keys = [key for key, _ in with_keys(node)[0]] if with_keys else []
    steps = [str(key) for key in keys] or [f"[{i}]" for i in range(len(children))]
    return _Pytree(children, steps, static, lambda results: entry.unflatten_fn(results, static))


def _pytree(
    walk: _Walk | _Pairing, node: Any, level: _Pytree, flatten: Callable[[Any], Any]
) -> Any:
    _refuse_hidden_arrays(node, [level.static], walk.searched)
    results = _children(walk, level.children, level.steps.__getitem__)
    try:
        made = level.rebuild(results)
        kept = flatten(made).children
    except Exception as error:
        raise _unbuildable(node, "a dict or list of its arrays") from error
    # A constructor may turn what it is given back into its own library's arrays.
    if any(_is_array(x) and type(x) is not type(y) for x, y in zip(results, kept, strict=False)):
        raise _unbuildable(node, "a dict or list of its arrays")
    return made


def visit_other(walk: _Walk | _Pairing, node: Any) -> Any:
    library = _framework_of(type(node))[1]
    if library is not None:
        return _table(walk, node, library.tables) if _is_table(node) else walk.array(node)
    if isinstance(node, dict | UserDict):
        return _mapping(walk, node)
    if isinstance(node, list | tuple | UserList | deque):
        return _sequence(walk, node)
    if isinstance(node, getattr(sys.modules.get("tensordict"), "TensorDictBase", ())):
        return _tensor_dict(walk, node)
    if walk.searched is None:
        walk.searched = {}
    for flatten in _jax_pytree, _torch_pytree:
        if (level := flatten(node)) is not None:
            return _pytree(walk, node, level, flatten)
    if isinstance(node, Mapping):
        return _mapping(walk, node)
    if _is_array(node):
        return walk.array(node)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return _dataclass(walk, node)
    _refuse_hidden_arrays(node, [node], walk.searched)
    return node


# ---- A tree of targets ----


def targets_in(to: Any) -> dict[str, Any] | None:
    """The children of a node in a tree of targets, by the step to each; or None for a target."""
    if isinstance(to, Mapping):
        return {f"[{key!r}]": to[key] for key in to.keys()}  # noqa: SIM118
    if isinstance(to, list | tuple | UserList | deque):
        fields = getattr(type(to), "_fields", None)
        return {f".{fields[i]}" if fields else f"[{i}]": x for i, x in enumerate(to)}
    if isinstance(to, _CODE) or (_is_array(to) and not hasattr(type(to), "__jax_array__")):
        return None
    if to is not None and (level := _jax_pytree(to) or _torch_pytree(to)):
        return dict(zip(level.steps, level.children, strict=True))
    if dataclasses.is_dataclass(to):
        return {f".{name}": getattr(to, name) for name in _attributes(to)}
    return None


class _Pairing:
    """Stands for the walk at one node, whose children each have a target or a tree of them."""

    def __init__(self, to: Any, options: tuple[Any, ...], walks: dict[Any, _Walk], path: list[str]):
        self._to, self._options, self._walks, self._path = to, options, walks, path
        self._unused = targets_in(to)
        self.searched: dict[int, Any] = {}
        self.add_step = path.append

    def convert(self, node: Any) -> Any:
        if self._to is None or node is None or type(node) in (bool, int, float, str):
            return node
        if self._unused is None:
            return self._walk().visit(node)
        made = self.visit(node)
        if missing := [step for step, to in self._unused.items() if to is not None]:
            raise ValueError(f"to has {missing[0]}, which this {type(node).__name__} lacks")
        return made

    def _walk(self) -> _Walk:
        """Equal targets share one, so that tied weights stay tied."""
        to = self._to
        if _is_array(to):
            key: Any = type(to), getattr(to, "sharding", None), getattr(to, "committed", None)
        else:
            key = to if isinstance(to, Hashable) else id(to)
        if key not in self._walks:
            self._walks[key] = _start_walk(to, *self._options)
            self._walks[key].path = self._path
        return self._walks[key]

    def visit(self, node: Any) -> Any:
        return visit_other(self, node)

    def visit_child(self, node: Any, step: str) -> Any:
        assert self._unused is not None
        if step not in self._unused:
            try:
                _refuse_hidden_arrays(node, [node], {})
            except TypeError:
                raise ValueError("to has no target for this; None leaves it as it is") from None
        to = self._unused.pop(step, None)
        return _Pairing(to, self._options, self._walks, self._path).convert(node)

    def array(self, x: Any) -> Any:
        # A wrapper such as nnx.Param stands for the target that it holds.
        if hasattr(type(self._to), "__jax_array__") and self._unused and len(self._unused) == 1:
            return self.visit_child(x, next(iter(self._unused)))
        raise ValueError(f"this is an array, but to has a {type(self._to).__name__} in its place")

    def cast_of(self, source: object) -> tuple[None, bool]:
        return None, False


def convert_to_targets(tree: Any, to: Any, options: tuple[Any, ...]) -> Any:
    path: list[str] = []
    try:
        return _Pairing(to, options, {}, path).convert(tree)
    except Exception as error:
        locate(error, path)
        raise


# ---- The call ----


def casts_in(dtype: object) -> dict[DType, DType] | None:
    if not isinstance(dtype, Mapping):
        return None
    return {DType(source): DType(target) for source, target in dtype.items()}


def locate(error: Exception, path: list[str]) -> None:
    place = "tree" + "".join(reversed(path))
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{place}: {error.args[0]}",)
    elif hasattr(error, "add_note"):
        error.add_note(f"at {place}")


def _when_compiled(tree: Any, /, to: object, **options: Any) -> Any:
    """What torch.compile reads in place of convert_tree."""
    if not options.get("copy"):
        before_sharing()
    sys.modules["torch._dynamo"].graph_break(msg="ndport's convert_tree is not traced")
    return _convert_tree(tree, to, **options)


_set_tree_hooks(sys.modules[__name__])
vars(_convert_tree)["_torchdynamo_inline"] = _when_compiled
convert_tree = _convert_tree
