"""Whether repeating an exchange leaves memory and reference counts where they were."""

import ctypes
import gc
import os
import sys
from collections import deque
from itertools import repeat, starmap

import ndport as nd
from lifetime.library import native

MILLION = 1_000_000
# For routes that take several microseconds a call. A leak of one object a call still shows.
FEWER = MILLION if os.environ.get("NDPORT_LONG_TESTS") == "1" else 10_000


class MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena chunks fast maps mapped peak fast_free used free top".split()  # noqa: SIM905
    )


_mallinfo = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo2", ctypes.CDLL(None)))


def _levels(watched):
    nd.empty(0)  # drains the queue
    gc.collect()
    heap = _mallinfo()
    counts = [sys.getrefcount(each) for each in (None, True, False, nd.NDArray, *watched)]
    return {
        "malloc, in 32-byte units": (heap.used + heap.mapped) // 32,
        "Python's blocks": sys.getallocatedblocks(),
        "native tensors": native.live_tensors(),
        **{f"references to object {i}": count for i, count in enumerate(counts)},
    }


def drift(exchange, count, *watched):
    """The levels that `count` calls move by more than caches and free lists explain."""
    deque(starmap(exchange, repeat((), 1000)), maxlen=0)
    before = _levels(watched)
    deque(starmap(exchange, repeat((), count)), maxlen=0)
    moved = {name: level - before[name] for name, level in _levels(watched).items()}
    # Memory may fall, as earlier tests' garbage goes. A count that falls is a reference lost.
    for name in ("malloc, in 32-byte units", "Python's blocks"):
        moved[name] = max(moved[name], 0)
    return {name: change for name, change in moved.items() if abs(change) > 2000}


def failing(exception, function, *arguments, **keywords):
    """An exchange that must raise."""

    def exchange():
        try:
            function(*arguments, **keywords)
        except exception:
            return
        raise AssertionError(f"{function} did not raise {exception}")

    return exchange
