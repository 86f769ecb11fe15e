"""Every private name of torch's that ndport uses from Python.

Importing this needs only those that every torch 2 has. The others are looked up when they are
called for, and each function says what it does without them, if it can do anything.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad, profiler
from torch.utils import _python_dispatch

_Function = TypeVar("_Function", bound=Callable[..., Any])
_C: Any = torch._C
_KEY = _C.DispatchKey

# ---- Dynamo ----

# Looked up here, as torch.compile takes an interest in any function that mentions torch.
try:
    _frames = _C._dynamo.eval_frame
    _set_strategy = _frames.set_code_exec_strategy
    _SKIP = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP)
except AttributeError:  # calls are then only slower to start
    _SKIP = None


def hidden_from_dynamo(function: _Function) -> _Function:
    """Keeps torch.compile out of a function and all that it calls, as torch.compiler.disable does
    at the price of a slow import. After a graph break, it would compile whatever a call runs."""
    if _SKIP is not None:
        _set_strategy(function.__code__, _SKIP)
    return function


def node_being_traced() -> Any:
    """The FX node that Dynamo is running on fake tensors, or None if there is none to be had."""
    current = getattr(sys.modules.get("torch._dynamo.utils"), "get_current_node", None)
    return current() if current else None


def mark_cacheable(function: Callable[..., Any], version: str) -> None:
    """Lets AOTAutograd cache a graph that calls it. Without this, such a graph is not cached."""
    from torch._inductor import config

    marked = getattr(config, "unsafe_marked_cacheable_functions", None)
    if isinstance(marked, dict):
        marked[f"{function.__module__}.{function.__name__}"] = version


def no_new_symbols() -> Any:
    """Dynamo expects to find each data-dependent size that a node makes among its results."""
    return torch._guards.TracingContext.get().fake_mode.shape_env.ignore_fresh_unbacked_symbols()


def traced_value(size: Any) -> int | None:
    """What a symbolic size is in the call being traced, or None if it depends on data. Asking does
    not fix it."""
    value = size.node.hint if isinstance(size, torch.SymInt) else size
    return None if value is None else int(value)


def is_exporting() -> bool:
    return bool(getattr(torch.compiler, "is_exporting", bool)())


def traced_example(node: Any) -> Any:
    """The fake value of one of Dynamo's nodes, as it was when tracing ended."""
    return node.meta.get("example_value")


def is_numpy_input(node: Any) -> bool:
    return type(getattr(node, "_dynamo_source", None)).__name__ == "NumpyTensorSource"


def is_mutating(target: Any) -> bool:
    """Whether a function may write to an argument, by its schemas or else by its name."""
    if isinstance(target, torch._ops.OpOverloadPacket):
        return any(is_mutating(getattr(target, name)) for name in target.overloads())
    if isinstance(target, torch._ops.OpOverload):
        return bool(target._schema.is_mutable)
    name = getattr(target, "__name__", "")
    return name.endswith("_") and not name.endswith("__")


def keeps_statistics(target: Any) -> bool:
    """These write to arguments after the first, though their schemas do not say so."""
    return any(name in getattr(target, "__name__", "") for name in ("batch_norm", "instance_norm"))


HOOK_MODULE = "torch._dynamo.convert_frame"


def add_bytecode_hook(module: Any, hook: Callable[..., None]) -> bool:
    """Has Dynamo call `hook` after it compiles a function. False if it has no such hooks."""
    if register := getattr(module, "register_bytecode_hook", None):
        register(hook)
    return register is not None


class CompiledGraph:
    """Dynamo's graph, and the backend's function for it, which the new bytecode finds by name."""

    def __init__(self, output: Any, name: str) -> None:
        self._globals, self._name = output.global_scope, name
        self._inlined = getattr(output, "torch_function_subclass_inlined", False)
        self.module, self.function = output.graph.owning_module, self._globals[name]

    @classmethod
    def of(cls, frame: Any) -> CompiledGraph | None:
        """From the frame that calls a bytecode hook. None if the bytecode runs no graph."""
        local = frame.f_locals
        output = local["output"] if "output" in local else local["tracer_output"].output_graph
        if output.export or output.graph.owning_module is None:
            return None
        (name,) = (name for name in local["out_code"].co_names if name.startswith("__compiled_fn"))
        return cls(output, name)

    def replace(self, function: Callable[..., Any]) -> None:
        if self._name in self._globals:  # or else Dynamo has dropped the graph
            self._globals[self._name] = function

    def keep(self, value: object) -> None:
        """For as long as the graph lives."""
        self.function._kept_by_ndport = value

    def run_in_order(self, *args: Any) -> Any:
        with _C.DisableTorchFunctionSubclass() if self._inlined else contextlib.nullcontext():
            return self.module.forward(*args)


# ---- The thread's state ----

DispatchMode: Any = _python_dispatch.TorchDispatchMode
no_torch_function = _C.DisableTorchFunction
is_jit_tracing = _C._is_tracing
in_transform = _C._are_functorch_transforms_active
is_autocasting = _C._is_any_autocast_enabled

# A module's globals, and the name of one. The extension reads them too.
DUAL_LEVEL = vars(forward_ad), "_current_level"
PROFILING = vars(profiler), "_is_profiler_enabled"


def in_dual_level() -> bool:
    return bool(DUAL_LEVEL[0][DUAL_LEVEL[1]] >= 0)


@contextlib.contextmanager
def dual_level_shown() -> Iterator[None]:
    """A graph enters a dual level without telling Python, so this does."""
    before, DUAL_LEVEL[0][DUAL_LEVEL[1]] = DUAL_LEVEL[0][DUAL_LEVEL[1]], 0
    try:
        yield
    finally:
        DUAL_LEVEL[0][DUAL_LEVEL[1]] = before


def is_below_autograd() -> bool:
    """As in inference mode, or in a kernel. Tangents are then out of sight."""
    return bool(_C._dispatch_tls_is_dispatch_key_excluded(_KEY.AutogradFunctionality))


def is_profiling() -> bool:
    return bool(PROFILING[0].get(PROFILING[1]))


def profiled(name: str, args: Sequence[Any]) -> Any:
    """A context that the profiler takes for an op, or else for a range of the user's."""
    quick = getattr(_C._profiler, "_RecordFunctionFast", None)
    return quick(name, list(args)) if quick else torch.profiler.record_function(name)


def in_pre_dispatch_mode() -> bool:
    """Such a mode, as torch.export's, sees a call before any transform does."""
    return bool(_C._dispatch_tls_is_dispatch_key_included(_KEY.PreDispatch))


def in_dispatch_mode() -> bool:
    return bool(_C._len_torch_dispatch_stack()) or in_pre_dispatch_mode()


def no_dispatch_modes() -> Any:
    if _C._len_torch_dispatch_stack():
        return _python_dispatch._disable_current_modes()
    return contextlib.nullcontext()


class _WithoutInnermostTransform:
    def __enter__(self) -> None:
        self._level = _C._functorch.pop_dynamic_layer_stack()

    def __exit__(self, *_: object) -> None:
        _C._functorch.push_dynamic_layer_stack(self._level)


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Under any mode or transform, tensors that are made here are plain."""
    if _C._functorch.peek_interpreter_stack() is not None:
        # With only its keys excluded, a transform would still forbid requires_grad_().
        with _WithoutInnermostTransform(), plain_torch():
            yield
        return
    with (
        no_torch_function(),
        _C._DisableTorchDispatch(),
        _C._DisableFuncTorch(),
        torch.inference_mode(False),
    ):
        yield


def _key_set(names: Sequence[str]) -> Any:
    keys = _C.DispatchKeySet(_KEY.Undefined)
    for name in names:
        keys = keys.add(_C._dispatch_key_parse(name))
    return keys


def with_keys(included: Sequence[str], excluded: Sequence[str]) -> Any:
    """A context in which the thread includes and excludes exactly these dispatch keys."""
    return _C._ForceDispatchKeyGuard(_key_set(included), _key_set(excluded))


AUTOCAST_KEYS = [name for name in _KEY.__members__ if name.startswith("Autocast")]


def no_autocast() -> Any:
    return _C._DisableAutocast()


# ---- Tensors and storages ----

get_storage = torch.Tensor.untyped_storage
swap_memory = getattr(torch.UntypedStorage, "_swap_data_ptr_", None)
is_zero = torch.Tensor._is_zerotensor


def has_memory(x: Any) -> bool:
    """Whether it is a tensor on memory of its own, unlike a fake, a wrapper or a meta tensor."""
    own = getattr(type(x), "__torch_dispatch__", None)
    return own is _C._disabled_torch_dispatch_impl and not x.is_meta


def inner_tensors(x: Any) -> list[Any]:
    """Those that a subclass wraps, or else `x` itself."""
    if not hasattr(type(x), "__tensor_flatten__"):
        return [x]
    return [each for name in x.__tensor_flatten__()[0] for each in inner_tensors(getattr(x, name))]


def zero_tensor() -> Any:
    return torch._efficientzerotensor(3, device="cpu")


def address_of(x: Any) -> int:
    """That of a tensor's TensorImpl, or of a storage's StorageImpl."""
    return int(x._cdata)


# A release calls this. A function in Python could be interrupted, and the storage would leak.
storage_at: Callable[[int], Any] = torch.UntypedStorage._new_with_weak_ptr


def version_of(x: Any) -> int:
    return int(x._version)


@hidden_from_dynamo
def mark_written(x: Any) -> None:
    if not x.is_inference():
        torch.autograd.graph.increment_version(x)


def base_of(x: Any) -> Any:
    return x if x._base is None else x._base


def is_locked_view(x: Any) -> bool:
    """Whether it is a view that autograd allows no change to, such as one of several chunks."""
    autograd = _C._autograd
    return bool(x._is_view() and autograd._get_creation_meta(x) != autograd.CreationMeta.DEFAULT)


# ---- Autograd functions ----


def bare_apply(function: Any) -> Callable[..., Any]:
    """Function.apply only adds what torch.func needs."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def node_class(function: Any) -> Any:
    """The class of a Function's `ctx`, whose `apply` the engine calls."""
    return function._backward_cls


# ---- torch.func ----

_functorch = _C._functorch
is_wrapper = _functorch.is_functorch_wrapped_tensor
forward_mode = forward_ad._set_fwd_grad_enabled
#: The first key that a custom op meets under a transform, with every level still in place.
TRANSFORM_KEY = "FuncTorchDynamicLayerFrontMode"


def without_dead_wrappers(x: Any) -> Any:
    """A wrapper outlives its transform in the function that torch.func.vjp returns."""
    while (inner := _functorch.unwrap_if_dead(x)) is not x:
        x = inner
    return x


def innermost(x: Any) -> tuple[Any, list[tuple[int, int]]]:
    """The tensor inside its wrappers or its DTensor, and the level and axis of each vmap of it."""
    mapped = []
    while is_wrapper(x):
        if _functorch.is_batchedtensor(x):
            mapped.append((_functorch.maybe_get_level(x), _functorch.maybe_get_bdim(x)))
        x = _functorch.get_unwrapped(x)
    return getattr(x, "_local_tensor", x), mapped


def one_level_function(name: str, methods: dict[str, Any]) -> Any:
    """Like a subclass of autograd.Function, but its nodes belong to the innermost level alone. Its
    `apply` must be called in `one_level_functions()`."""
    key = {"_compiled_autograd_key": staticmethod(lambda node: (node._autograd_function_id,))}
    return type(name, (torch.autograd.function._SingleLevelFunction,), methods | key)


def one_level_functions() -> Any:
    return torch._functorch.utils.enable_single_level_autograd_function()


def is_vectorized(x: Any) -> bool:
    """Whether it is mapped by the older vmap that torch.autograd's `vectorize` uses."""
    return bool(_functorch.is_legacy_batchedtensor(x))


class Level:
    """The innermost transform that is running. Each wraps the tensors of the one outside it."""

    def __init__(self) -> None:
        top, kinds = _functorch.peek_interpreter_stack(), _functorch.TransformType
        self._number, kind = top.level(), top.key()
        self.maps = kind == kinds.Vmap
        if not self.maps:
            self.is_jvp, self._functionalizes = kind == kinds.Jvp, kind == kinds.Functionalize
            self._interpreter = torch._functorch.pyfunctorch.coerce_cinterpreter(top)

    def outside(self) -> Any:
        """A context in which this level is not running."""
        return _WithoutInnermostTransform() if self.maps else self._interpreter.lower()

    def unwrap_mapped(self, x: Any) -> tuple[Any, int | None]:
        """The whole batch and its mapped axis, or `x` and None."""
        return _functorch._unwrap_batched(x, self._number)  # type: ignore[no-any-return]

    def wrap_mapped(self, x: Any, dim: int) -> Any:
        return _functorch._add_batch_dim(x, dim, self._number)

    def lift(self, x: Any) -> Any:
        """`x` as this level sees it, for which a tensor from outside is a constant."""
        return x if self._functionalizes else self._interpreter._cptr.lift(x)

    def unwrap(self, x: Any) -> Any:
        if not self._functionalizes:
            return _functorch._unwrap_for_grad(x, self._number)
        if _functorch.maybe_get_level(x) != self._number:
            return x
        torch._sync(x)
        return _functorch.get_unwrapped(x)

    def wrap(self, x: Any) -> Any:
        if self._functionalizes:
            return _functorch._wrap_functional_tensor(x, self._number)
        return _functorch._wrap_for_grad(x, self._number)


# ---- DTensor ----


def is_pending(x: Any) -> bool:
    """Whether it stands for the result of a collective that may still be running."""
    module = sys.modules.get("torch.distributed._functional_collectives")
    return module is not None and isinstance(x, module.AsyncCollectiveTensor)


def handle_for_dtensor(overload: Any, handler: Callable[..., Any]) -> None:
    """Has DTensor call `handler(overload, args, keywords)` in place of its own dispatch."""
    if torch.distributed.is_available():
        from torch.distributed.tensor import DTensor

        DTensor._op_dispatcher._custom_op_handlers[overload] = handler


# ---- Custom ops ----


def is_defined(name: str, overload: str) -> bool:
    try:
        _C._dispatch_find_schema_or_throw(name, overload)
    except RuntimeError:
        return False
    return True


def tags() -> list[Any]:
    """Without the second, the compiler may pass a layout that the schema refuses."""
    strides = getattr(torch.Tag, "needs_exact_strides", None) or torch.Tag.needs_fixed_stride_order
    return [torch.Tag.pt2_compliant_tag, strides]


def arguments_of(overload: Any) -> list[Any]:
    return list(overload._schema.arguments)


def has_kernel(overload: Any, key: str) -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key(overload.name(), key))


def add_replaceable_kernel(library: Any, overload: Any, kernel: Any, key: str) -> None:
    """torch.library.register_autocast can replace only a kernel that is registered as its own are,
    and older versions only one that they have not noted."""
    overload.py_impl(_C._dispatch_key_parse(key))(kernel)
    library.m.impl(overload.name(), key, kernel, False)


def keep_for_effect(library: Any, overload: Any) -> None:
    if hasattr(torch.library, "EffectType"):
        library._register_effectful_op(overload.name(), torch.library.EffectType.ORDERED)
    else:
        effects = importlib.import_module("torch._higher_order_ops.effects")
        effects._register_effectful_op(overload, effects._EffectType.ORDERED)


def call_below_autograd(overload: Any, keys: Any, /, *args: Any, **keywords: Any) -> Any:
    with _C._AutoDispatchBelowAutograd():
        return overload.redispatch(keys & _C._after_autograd_keyset, *args, **keywords)


def intercept(overload: Any, make: Callable[[Any], Any]) -> None:
    """Has calls of the op from Python go to `make(what they went to)`. If this torch makes them in
    another way, they still reach the op's kernels."""
    if callable(vars(overload).get("_op")):
        overload._op = make(overload._op)
