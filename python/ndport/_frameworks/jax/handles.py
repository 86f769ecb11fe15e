"""Handles in JAX. One is a static value, which a compiled program finds by its id."""

from __future__ import annotations

import _thread
import sys
import time
from typing import Any

import jax
import jax.extend.backend

from ndport._core import Handle, _ListedHandle

jax.tree_util.register_static(Handle)


def _is_finished(x: Any) -> bool | None:
    """None if it is deleted: an array that was donated has left its work to a newer one."""
    try:
        return None if x.is_deleted() else bool(x.is_ready())
    except RuntimeError:  # another thread has just donated it
        return None


def current_clients() -> list[Any]:
    """To be taken while a program is made. When it is dropped, JAX may have shut its backends
    down, and jax.live_arrays() would start them again."""
    return list(jax.extend.backend.backends().values())


def _unfinished(clients: list[Any]) -> list[Any]:
    return [x for client in clients for x in client.live_arrays() if _is_finished(x) is False]


def _hold(_: object, clients: list[Any], pending: list[Any]) -> None:
    """It polls, as a thread that is in block_until_ready when Python exits aborts the process."""
    while pending:
        time.sleep(0.01)
        states = list(map(_is_finished, pending))
        if None in states:
            pending = _unfinished(clients)
        else:
            pending = [x for x, finished in zip(pending, states, strict=True) if not finished]


def outlive_running_programs(held: object, clients: list[Any]) -> None:
    """JAX drops what a program holds without waiting for its calls. This keeps `held` until every
    result that could come of one is ready."""
    if pending := _unfinished(clients):
        # This may run in the garbage collector, where threading's own locks are not safe.
        _thread.start_new_thread(_hold, (held, clients, pending))


class InProgram:
    """Keeps a handle for a compiled program, and for the calls that outlast it."""

    def __init__(self, handle: Handle) -> None:
        self.handle, self.listed, self.clients = handle, _ListedHandle(handle), current_clients()

    def __reduce__(self) -> Any:
        return self.handle.__reduce__()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            outlive_running_programs(self.listed, self.clients)
