"""Loops and copies run on torch's threads while those spin, and on ndport's own otherwise."""

import ctypes
import os
import textwrap
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")

PRELUDE = """
import os, signal, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import torch

def parallel_op():
    assert torch.ones(1 << 18).neg().sum() == -(1 << 18)

def load():
    global nd, loops
    import ndport as nd
    loops = nd.load_library(os.environ["LOOPS"])

def borrows():
    return loops.helper_name() not in ("", "ndport-worker")

def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline

def check_copies():
    values = np.arange(700 * 900).reshape(700, 900)
    for view in values, values.T, values[:, ::2]:
        assert np.array_equal(nd.asarray(view).astype("float32", order="C"), view)

def works_without_borrowing():
    assert [loops.helper_name() for _ in range(5)] == ["ndport-worker"] * 5
    check_copies()

def in_a_child(*steps):
    child = os.fork()
    if child == 0:
        signal.alarm(60)
        try:
            for step in steps:
                step()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def check(run_python, parallel_loops):
    def run(script, **variables):
        variables.update(LOOPS=parallel_loops, NDPORT_NUM_THREADS="2", OMP_NUM_THREADS="2")
        run_python(PRELUDE + textwrap.dedent(script), **variables)

    return run


def system_reports_forks():
    return Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6] != "0"


def torch_lends_threads():
    return hasattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for")


@pytest.mark.skipif(not torch_lends_threads(), reason="needs torch 2.10 or newer")
@pytest.mark.skipif(not system_reports_forks(), reason="ndport never borrows on this system")
def test_spinning_threads_are_borrowed_only_where_that_is_safe(check):
    script = """
        parallel_op()
        in_a_child(load, works_without_borrowing)  # torch's own threads are missing there

        load()
        wait_until(borrows)
        check_copies()
        wait_until(lambda: borrows() and loops.catch_custom(7) == 7)
        with ThreadPoolExecutor(1) as other_thread:
            other_thread.submit(works_without_borrowing).result()

        torch.set_num_threads(1)
        works_without_borrowing()
        torch.set_num_threads(2)
        wait_until(borrows)

        in_a_child(parallel_op, works_without_borrowing)
        parallel_op()
        wait_until(borrows)
    """
    check(script, OMP_WAIT_POLICY="active")


def test_sleeping_threads_are_left_asleep_and_torch_still_works_after_a_fork(check):
    script = """
        load()
        check_copies()
        wait_until(lambda: time.sleep(0.5) or not borrows())  # LLVM's OpenMP spins for 0.2 s
        in_a_child(parallel_op, works_without_borrowing)
    """
    check(script)


def test_a_torch_that_fails_the_proof_is_not_used(check):
    check("load(); parallel_op(); works_without_borrowing()", OMP_THREAD_LIMIT="1")
