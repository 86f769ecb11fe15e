"""Ctrl-C during a long copy. How far a copy had got shows in the memory that it had touched."""

import textwrap

PRELUDE = """
import signal
from pathlib import Path
import numpy as np
import ndport as nd

def resident():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10

def soon(handler):
    signal.signal(signal.SIGALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_REAL, 0.02)

def ctrl_c():
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
ONES = nd.asarray(np.broadcast_to(np.float64(1), 1 << 31))
ONE = 0x38  # as a float8_e4m3fn
start = resident()
"""


def check(run_python, script):
    run_python(PRELUDE + textwrap.dedent(script), NDPORT_NUM_THREADS="2")


def test_a_copy_into_a_new_array_stops_early_and_frees_it(run_python):
    script = """
        for copy in (
            lambda: ONES.astype("float8_e4m3fn"),
            lambda: nd.asarray(ONES, dtype="float8_e4m3fn"),
            lambda: nd.convert(ONES, "numpy", dtype="float16"),
        ):
            touched = []
            soon(lambda: (touched.append(resident() - start), ctrl_c()))
            try:
                copy()
                raise AssertionError("the copy was not stopped")
            except KeyboardInterrupt:
                assert touched[0] < 0.9 * ONES.size, touched
                assert resident() - start < 8 << 20
    """
    check(run_python, script)


def test_a_handler_that_returns_may_copy_too_and_the_copy_goes_on(run_python):
    script = """
        inner = []
        soon(lambda: inner.append(ONES[: 1 << 22].astype("int8")))
        outer = ONES[: 1 << 28].astype("float8_e4m3fn")
        assert (np.asarray(outer.view("uint8")) == ONE).all()
        assert np.asarray(inner[0]).sum() == 1 << 22
    """
    check(run_python, script)


def test_copyto_finishes_first(run_python):
    script = """
        out = nd.zeros(1 << 28, "float8_e4m3fn")
        try:
            soon(ctrl_c)
            nd.copyto(out, ONES[: out.size])
            while True:
                pass
        except KeyboardInterrupt:
            assert set(np.asarray(out.view("uint8"))[::4096].tolist()) == {ONE}
    """
    check(run_python, script)
