"""Whether torch is recording a call, which its tensors alone do not show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

_KEY = torch._C.DispatchKey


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


def records(tensors: Sequence[Any]) -> bool:
    return recorder(tensors) is not None


def prove(included_keys: Callable[[], int]) -> tuple[int, dict[str, Any]] | None:
    """Checks that the word from `included_keys` is 0 by default, and shows each kind of recorder.

    Gives the word under inference_mode and the globals of forward_ad, or None if in doubt.
    """
    key_set = torch._C.DispatchKeySet
    default = key_set(_KEY.BackendSelect) | key_set(_KEY.ADInplaceOrView)

    def word_with(keys: Any) -> int:
        with torch._C._ForceDispatchKeyGuard(keys, torch._C._dispatch_tls_local_exclude_set()):
            return included_keys()

    try:
        inference = word_with(key_set(_KEY.BackendSelect))
        recording = [
            word_with(default | key_set(key))
            for key in (_KEY.Tracer, _KEY.Python, _KEY.PreDispatch)
        ]
        plain = word_with(default)
    except (AttributeError, TypeError):  # another version of torch
        return None
    if plain or not all(word and word != inference for word in recording):
        return None
    return inference, vars(forward_ad)
