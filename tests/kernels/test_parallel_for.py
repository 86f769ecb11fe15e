"""ndp::parallel_for, as a kernel's caller sees it. tests/c has the ranges and the races."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndport as nd


@pytest.fixture
def loops(parallel_loops):
    before = nd.get_num_threads()
    nd.set_num_threads(3)
    yield nd.load_library(parallel_loops)
    nd.set_num_threads(before)


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (1, 500), (37, 41)])
@pytest.mark.parametrize("grain", [0, 1, 10, 2**63 - 1])
def test_nested_loops_reach_every_element(loops, shape, grain):
    x = np.random.default_rng(0).random(shape, np.float32)
    assert np.array_equal(loops.doubled(x, grain), 2 * x)


def test_a_negative_grain_is_named(loops):
    with pytest.raises(ValueError, match="loops::doubled: .* grain is -1"):
        loops.doubled(np.ones((2, 2), np.float32), -1)


def test_the_limit_on_threads_applies(loops):
    assert loops.helper_name() != ""
    nd.set_num_threads(1)
    assert loops.helper_name() == ""


def test_an_exception_on_another_thread_reaches_the_kernel_and_python(loops):
    assert loops.catch_custom(7) == 7
    with pytest.raises(IndexError, match="loops::throw_on_a_helper: from a helper"):
        loops.throw_on_a_helper()
    with pytest.raises(OverflowError, match="from a C body"):
        loops.throw_in_a_c_body()


def test_concurrent_callers_get_their_own_results(loops):
    def check(seed):
        x = np.random.default_rng(seed).random((50, 200), np.float32)
        return np.array_equal(loops.doubled(x), 2 * x)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(check, range(200)))


def test_forking_while_a_loop_waits_for_the_forking_thread(run_python, parallel_loops):
    script = f"""
        import os, threading
        import ndport as nd

        loops = nd.load_library({parallel_loops!r})
        entered, forked = threading.Event(), threading.Event()
        library = nd.Library("waits")
        library.define("wait(Tensor x) -> ()")
        library.impl("wait", "CPU", lambda x: (entered.set(), forked.wait(), None)[-1])
        thread = threading.Thread(target=loops.call_on_a_helper, args=["waits::wait"])
        thread.start()
        entered.wait()
        assert loops.helper_name() == ""
        child = os.fork()
        if child == 0:
            os._exit(loops.helper_name() != "ndport-worker")
        forked.set()
        thread.join()
        assert os.waitpid(child, 0)[1] == 0
        assert loops.helper_name() == "ndport-worker"
    """
    run_python(script, NDPORT_NUM_THREADS="2")
