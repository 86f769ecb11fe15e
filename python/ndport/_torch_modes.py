"""Whether torch is recording a call, which its tensors alone do not show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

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


def recorder(tensors: Sequence[Any]) -> str | None:
    """What would record a call on these torch tensors, or None if it would just run."""
    if torch._C._is_tracing():
        return "torch.jit.trace"
    if torch._C._len_torch_dispatch_stack() or torch._C._dispatch_tls_is_dispatch_key_included(
        _KEY.PreDispatch
    ):
        return "a torch dispatch mode (make_fx, torch.export or FakeTensorMode, say)"
    if forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(x).tangent is not None for x in tensors
    ):
        return "forward-mode automatic differentiation"
    return None


@hidden_from_dynamo
def records(tensors: Sequence[Any]) -> bool:
    return recorder(tensors) is not None


def _bumps(bump: Callable[[Any], bool]) -> bool:
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableFuncTorch(),
        torch.inference_mode(False),
    ):
        probe = torch.empty(0, device="cpu")
        before = probe._version
        return bump(probe) and bool(probe._version == before + 1)


@hidden_from_dynamo
def prove(included_keys: Callable[[], int], bump: Callable[[Any], bool]) -> int | None:
    """Checks that the word from `included_keys` is 0 by default, and shows each kind of recorder,
    and that `bump` raises a tensor's version.

    Gives the word under inference_mode, or None if in doubt.
    """

    def word_with(*names: str) -> int:
        keys = torch._C.DispatchKeySet(_KEY.BackendSelect)
        for name in names:
            keys = keys.add(torch._C._dispatch_key_parse(name))
        with torch._C._ForceDispatchKeyGuard(keys, torch._C._dispatch_tls_local_exclude_set()):
            return included_keys()

    try:
        inference = word_with()
        recording = [
            word_with("ADInplaceOrView", name) for name in ("Tracer", "Python", "PreDispatch")
        ]
        plain = word_with("ADInplaceOrView")
        bumps = _bumps(bump)
    except (AttributeError, TypeError, RuntimeError):  # another version of torch
        return None
    if plain or not bumps or not all(word and word != inference for word in recording):
        return None
    return inference
