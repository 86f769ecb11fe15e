"""The private names of torch's that a custom op needs. shared_memory.py has its own."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ndport._frameworks._imports import find

from ..exchange.private import DUAL_LEVEL, parse_key

_OP = "tracing an operator"

#: The first key that a custom op meets under a transform, with every level still in place.
TRANSFORM_KEY = "FuncTorchDynamicLayerFrontMode"

_Context = find("torch._guards:TracingContext", _OP)
_below_autograd = find("torch:_C._AutoDispatchBelowAutograd", _OP)
_KEYS_BELOW_AUTOGRAD = find("torch:_C._after_autograd_keyset", _OP)


def call_below_autograd(overload: Any, keys: Any, /, *args: Any, **keywords: Any) -> Any:
    with _below_autograd():
        return overload.redispatch(_KEYS_BELOW_AUTOGRAD.__and__(keys), *args, **keywords)


def node_being_traced() -> Any:
    """The FX node that Dynamo is running on fake tensors, or None."""
    return find("torch._dynamo.utils:get_current_node", _OP)()


def mark_cacheable(function: Callable[..., Any]) -> None:
    """Lets AOTAutograd cache a graph that calls it. Without this, such a graph is not cached."""
    marked = find("torch._inductor.config:unsafe_marked_cacheable_functions")
    if isinstance(marked, dict):
        marked[f"{function.__module__}.{function.__name__}"] = "ndport"


def is_tracing() -> bool:
    return _Context.try_get() is not None


def is_compiling() -> bool:
    return is_tracing() and not torch.compiler.is_exporting()


@contextlib.contextmanager
def symbols_set_aside() -> Iterator[None]:
    """Dynamo expects to find each data-dependent size that a node makes among its results. So a
    trace inside the node must neither claim the node's sizes nor add its own."""
    pending = _Context.get().fake_mode.shape_env.pending_fresh_unbacked_symbols
    before, pending[:] = list(pending), []
    try:
        yield
    finally:
        pending[:] = before


@functools.cache
def with_dual_level_shown(function: Any) -> Any:
    """A graph enters a dual level without telling Python, so this stands in for a node's target."""

    def call_in_dual_level(*args: Any, **keywords: Any) -> Any:
        names, level = DUAL_LEVEL
        before, names[level] = names.get(level, -1), 0
        try:
            return function(*args, **keywords)
        finally:
            names[level] = before

    return call_in_dual_level


def dtensor_handlers() -> Any:
    """Without them, torch refuses a DTensor that reaches the custom op below autograd."""
    return find("torch.distributed.tensor:DTensor._op_dispatcher._custom_op_handlers") or {}


def has_sharding_rule(overload: Any) -> bool:
    rules = find("torch.distributed.tensor:DTensor._op_dispatcher.sharding_propagator")
    tables = "op_strategy_funcs", "op_single_dim_strategy_funcs"
    return bool(rules) and any(overload in getattr(rules, table, ()) for table in tables)


def add_replaceable_kernel(library: Any, overload: Any, kernel: Any, key: str) -> None:
    """torch.library.register_autocast can replace only a kernel that is registered as its own are,
    and older versions only one that they have not noted."""
    overload.py_impl(parse_key(key))(kernel)
    library.m.impl(overload.name(), key, kernel, False)


def keep_for_effect(library: Any, overload: Any) -> None:
    feature = "compiling an operator that has no results"
    if hasattr(torch.library, "EffectType"):  # since torch 2.10
        register = find("torch.library:Library._register_effectful_op", feature)
        register(library, overload.name(), torch.library.EffectType.ORDERED)
    else:
        register = find("torch._higher_order_ops.effects:_register_effectful_op", feature)
        register(overload, find("torch._higher_order_ops.effects:_EffectType", feature).ORDERED)


def intercept(overload: Any, make: Callable[[Any], Any]) -> None:
    """Has calls of the op from Python go to `make(what they went to)`. If this torch makes them in
    another way, they still reach the op's kernels."""
    if callable(vars(overload).get("_op")):
        overload._op = make(overload._op)
