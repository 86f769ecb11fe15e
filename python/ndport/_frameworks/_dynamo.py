"""What torch.compile reads in place of the extension's functions, which it cannot follow.

It may do so before ndport has met a tensor, so this cannot wait for torch's hooks to be loaded.
"""

from __future__ import annotations

import sys

from ndport import _core
from ndport._core import NDArray, Operator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_native_call = Operator.__call__
_load: Callable[[str], Any]

_ONLY_TO_TORCH = "of ndport's exchanges, only convert() of a tensor or ndarray to torch traces"
_FLOATS = ("float16", "bfloat16", "float32", "float64")
# By source, the casts that give the same bits in torch.
_SAME_IN_TORCH = {**dict.fromkeys(_FLOATS[:3], _FLOATS), "float64": ("float32",)}


def _is_numpy_call(values: list[Any], in_order: bool) -> bool:
    """Dynamo would pass on an ndarray as a tensor. That is wrong for one that decides the type of
    the results, and for a NumPy scalar, which it takes for an ndarray."""
    ndarray, tensor = sys.modules["numpy"].ndarray, sys.modules["torch"].Tensor
    decided = False
    for value in values:
        for x in value if isinstance(value, (list, tuple)) else [value]:
            if isinstance(x, ndarray) and not (decided and x.ndim):
                return True
            decided = decided or (in_order and isinstance(x, tensor))
    return False


def call(self: Operator, /, *args: object, **kwargs: object) -> object:
    """Calls the operator."""
    if "torch._dynamo" in sys.modules:
        break_graph = sys.modules["torch._dynamo"].graph_break
        if self._in_graph is None:
            break_graph(msg="an ndport operator is traced only after its register_torch()")
        elif _is_numpy_call([*args, *kwargs.values()], len(args) > 0):
            break_graph(msg="an ndport operator is traced only on torch tensors, not NumPy's")
        else:
            in_graph = self._in_graph  # which an older torch would take for a method
            return in_graph(*args, **kwargs)
    # Not self(...): TensorFlow's AutoGraph reads this too, and would come back here for ever.
    return _native_call(self, *args, **kwargs)


def _run_eagerly(context: Any) -> None:
    """Has Dynamo give up the function that it is compiling, and every function that it calls. Its
    callers are left to torch/ordering.py, and so is all of it if this torch has no way to."""
    from torch._dynamo import exc, types

    _load("torch").expect_sharing()
    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    if not (hasattr(frame, "should_compile_partial_graph") and hasattr(types, "FrameAction")):
        return
    while frame is not None:
        frame.should_compile_partial_graph, frame.current_speculation = bool, None
        frame = getattr(frame, "parent", None)
    # Before torch 2.11, the class of the error says what its attribute does now.
    older = [exc.SkipCodeRecursiveException] if hasattr(exc, "SkipCodeRecursiveException") else []
    error = type("SharedMemory", (exc.Unsupported, *older), {})(_ONLY_TO_TORCH)
    skip = types.FrameAction.SKIP
    error.frame_exec_strategy = types.FrameExecStrategy(skip, skip)
    raise error


def before_sharing() -> None:
    """The compiler would lose a write through some of NumPy's views, and might have the backward
    compute again from memory that has been written since."""
    if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
        from torch._dynamo.comptime import comptime

        comptime(_run_eagerly)


def _leave_graph(x: object, copy: object) -> None:
    import numpy
    import torch
    from torch._dynamo import graph_break

    if not copy and isinstance(x, (torch.Tensor, numpy.ndarray, NDArray)):
        before_sharing()
    graph_break(msg=_ONLY_TO_TORCH)


def _cast(x: Any, dtype: Any) -> Any:
    """None for a cast that torch might round or refuse differently."""
    import torch

    if dtype is None:
        return x
    own = str(x.dtype).removeprefix("torch.")
    for name in (own, *_SAME_IN_TORCH.get(own, ())):
        theirs = getattr(torch, name)
        if dtype == name if isinstance(dtype, str) else dtype is theirs or _is_ours(dtype, name):
            return x if name == own else x.to(theirs)
    return None


def _is_ours(dtype: object, name: str) -> bool:
    return dtype is getattr(_core, name, None)


def _as_tensor(x: Any, dtype: Any, order: Any, copy: Any) -> Any:
    """What convert gives, or None to leave it to convert itself."""
    import numpy
    import torch

    if isinstance(x, numpy.ndarray):
        x = torch.from_numpy(x)
    if not isinstance(x, torch.Tensor) or order not in (None, "C", "F"):
        return None
    result = _cast(x, dtype)
    if result is None or copy not in (None, False, True):
        return None
    if order == "C" and not result.is_contiguous():
        result = result.contiguous()
    elif order == "F":
        backwards = tuple(reversed(range(x.ndim)))
        if not result.permute(backwards).is_contiguous():
            result = result.permute(backwards).contiguous().permute(backwards)
    if result is x and not copy:
        return x
    if copy is False or (x.requires_grad and torch.is_grad_enabled()):
        return None
    return x.clone() if result is x else result


def convert(x: Any, to: Any, /, **options: Any) -> Any:
    import torch

    known = all(name in ("dtype", "order", "copy", "assume_writable") for name in options)
    if known and (to == "torch" if isinstance(to, str) else _is_tensor_or_type(to, torch.Tensor)):
        result = _as_tensor(x, options.get("dtype"), options.get("order"), options.get("copy"))
        if result is not None:
            return result
    _leave_graph(x, options.get("copy"))
    return _core.convert(x, to, **options)


def _is_tensor_or_type(to: Any, tensor: Any) -> bool:
    return isinstance(to, tensor) or to is tensor


def _importer(function: Callable[..., NDArray]) -> Callable[..., NDArray]:
    def importer(x: Any, /, **options: Any) -> NDArray:
        _leave_graph(x, options.get("copy"))
        return function(x, **options)

    return importer


def register(load: Callable[[str], Any]) -> None:
    global _load
    _load = load
    _core._add_method(Operator, "__call__", call)
    vars(_core.convert)["_torchdynamo_inline"] = convert
    for function in (_core.asarray, _core.from_dlpack):
        vars(function)["_torchdynamo_inline"] = _importer(function)
