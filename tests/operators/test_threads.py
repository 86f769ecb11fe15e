"""The GIL, and what other threads may do during a call."""

import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndport as nd


def call_while(op, arrays, meanwhile, milliseconds=20_000):
    """Runs `meanwhile` on another thread, once the kernel has started and before it reads."""
    flags = np.zeros(2, np.int32)

    def other():
        while not flags[0]:
            time.sleep(0.001)
        meanwhile()
        flags[1] = 1

    thread = threading.Thread(target=other, daemon=True)
    thread.start()
    result = op(arrays, flags.ctypes.data, milliseconds)
    thread.join()
    return result


def test_arguments_are_held_while_the_gil_is_released(native):
    arrays = [np.full(1 << 20, 7, np.float32)]
    assert call_while(native.handshake, arrays, arrays.clear) == 7


def test_an_argument_cannot_be_moved_by_a_resize(native):
    x = nd.full((4,), 7, "float32", dynamism="unbounded")
    errors = []

    def grow():
        try:
            x.resize((1 << 20,))
        except BufferError as error:
            errors.append(error)

    assert call_while(native.handshake, [x], grow) == 7
    assert len(errors) == 1


def test_the_gil_can_be_kept(native, monkeypatch):
    monkeypatch.setattr(native.handshake, "release_gil", False)
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    wait, expected = (50, -1) if has_gil else (20_000, 1)
    assert call_while(native.handshake, [nd.ones(1)], lambda: None, wait) == expected
    with pytest.raises(TypeError, match="expected True or False"):
        native.handshake.release_gil = "no"


def test_registering_while_threads_call(native, lib, define):
    op = define("f() -> int", lambda: 0)
    stop = threading.Event()

    def call():
        seen = set()
        # The native layer gives up the GIL between choosing a kernel and running it.
        with nd.include_keys("NativeLayer"):
            while not stop.is_set():
                seen.add(op())
        return seen

    with ThreadPoolExecutor(3) as pool, warnings.catch_warnings():
        warnings.simplefilter("error")
        callers = [pool.submit(call) for _ in range(3)]
        try:
            for _ in range(500):
                with lib.impl("f", "CPU", lambda: 1):
                    time.sleep(0)
        finally:
            stop.set()
    assert all(caller.result() <= {0, 1} for caller in callers)
    assert op() == 0
