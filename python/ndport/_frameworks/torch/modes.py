"""Whether torch is recording a call, which its tensors alone do not show."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

from ndport import _core

_unchecked = threading.Lock()
_KEY = torch._C.DispatchKey
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Looked up here, as torch.compile takes an interest in any function that mentions torch.
try:
    _frames = torch._C._dynamo.eval_frame
    _set_strategy = _frames.set_code_exec_strategy
    _SKIP = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP)
except AttributeError:  # another version of torch, where calls are only slower to start
    _SKIP = None


def hidden_from_dynamo(function: _Function) -> _Function:
    """Keeps torch.compile out of a function and all that it calls, as torch.compiler.disable does
    at the price of a slow import. After a graph break, it would compile whatever a call runs."""
    if _SKIP is not None:
        _set_strategy(function.__code__, _SKIP)
    return function


def has_tangent(tensors: Sequence[Any]) -> bool:
    return forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(x).tangent is not None for x in tensors
    )


def recorder(tensors: Sequence[Any]) -> str | None:
    """What would record a call on these torch tensors, or None if it would just run."""
    if torch._C._is_tracing():
        return "torch.jit.trace"
    if torch._C._len_torch_dispatch_stack() or torch._C._dispatch_tls_is_dispatch_key_included(
        _KEY.PreDispatch
    ):
        return "a torch dispatch mode (make_fx, torch.export or FakeTensorMode, say)"
    if has_tangent(tensors):
        return "forward-mode automatic differentiation"
    return None


@hidden_from_dynamo
def records(tensors: Sequence[Any]) -> bool:
    if _unchecked.acquire(blocking=False):
        _check_quick_routes()
    return recorder(tensors) is not None


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """The first tensor may arrive under any mode or transform, and probes must be plain."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableFuncTorch(),
        torch.inference_mode(False),
    ):
        yield


def _bumps() -> bool:
    with plain_torch():
        probe = torch.empty(0, device="cpu")
        before = probe._version
        return _core._torch_bump(probe) and bool(probe._version == before + 1)


def _check_quick_routes() -> None:
    """Turns on the extension's own answers, if torch's word of included keys is 0 by default and
    shows each kind of recorder, and if its bump raises a tensor's version."""

    def word_with(*names: str) -> int | None:
        keys = torch._C.DispatchKeySet(_KEY.BackendSelect)
        for name in names:
            keys = keys.add(torch._C._dispatch_key_parse(name))
        with torch._C._ForceDispatchKeyGuard(keys, torch._C._dispatch_tls_local_exclude_set()):
            return _core._torch_included_keys()

    try:
        inference = word_with()
        recording = [
            word_with("ADInplaceOrView", name) for name in ("Tracer", "Python", "PreDispatch")
        ]
        plain = word_with("ADInplaceOrView")
        bumps = _bumps()
    except (AttributeError, TypeError, RuntimeError):  # another version of torch
        return
    shows_recorders = all(word and word != inference for word in recording)
    if inference is not None and not plain and bumps and shows_recorders:
        _core._torch_trust_modes(inference)
