"""Arrays and operators in processes that `multiprocessing` forks or spawns."""

import functools
import multiprocessing
import os

import numpy as np
import pytest

import ndport as nd
from processes import cargo

# Other tests leave threads in this process, and Python and JAX both warn of forking then.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(scope="module", params=["fork", "spawn"])
def remote(request, kernels):
    """Calls a function in a worker that has the `travel` library."""
    assert cargo.large_copy()
    # A forked worker inherits the library, and a spawned one loads it.
    initializer = cargo.load if request.param == "spawn" else None
    with multiprocessing.get_context(request.param).Pool(1, initializer, ["travel"]) as pool:
        yield lambda function, *args, **kwargs: pool.apply_async(function, args, kwargs).get(120)


def test_arrays_arrive_and_come_back_unchanged(remote):
    cargo.verify(remote(cargo.verify, cargo.arrays()))


def test_a_worker_writes_to_its_own_copy(remote):
    array = nd.ones((3,))
    assert remote(cargo.overwrite, array).tolist() == [0, 0, 0]
    assert array.tolist() == [1, 1, 1]


def test_a_worker_copies_large_arrays_after_its_parent_did(remote):
    assert remote(cargo.large_copy)


@pytest.mark.parametrize("make", [nd.asarray, np.asarray])
def test_an_operator_is_a_task_and_answers_in_the_callers_type(remote, kernels, make):
    x = make(np.arange(3, dtype=np.float32))
    result = remote(functools.partial(kernels.scale, k=3), x)
    assert (type(result), result.tolist()) == (type(x), [0, 3, 6])


def test_an_overload_runs_in_the_worker(remote, kernels):
    assert remote(cargo.stamped, kernels.scale.stamp) == remote(os.getpid) != os.getpid()


def test_an_operator_that_comes_back_is_the_one_that_left(remote, kernels):
    assert remote(list, [kernels.scale])[0] is kernels.scale


def test_errors_come_back_with_their_type_and_message(remote, kernels):
    with pytest.raises(ValueError, match="k must not be zero"):
        remote(kernels.scale, nd.ones((3,)), k=0)
    with pytest.raises(nd.CopyRequiredError, match="copy"):
        remote(nd.asarray, np.ones(3), dtype="float32", copy=False)


def test_a_worker_without_the_library_says_what_to_load_and_lives_on(remote, request):
    # Loaded after the worker started, under a name that no other test has used.
    namespace = f"late_{request.node.callspec.id}"
    cargo.load(namespace)
    scale = getattr(nd.ops, namespace).scale
    with pytest.raises(RuntimeError, match=f"{namespace}::scale") as caught:
        remote(scale, nd.ones((2,)))
    remote(cargo.load_as_told, str(caught.value))
    assert remote(scale, nd.ones((2,))).tolist() == [2, 2]


def test_an_operator_defined_in_python_runs_once_the_worker_defines_it_too(remote, request):
    namespace = f"python_{request.node.callspec.id}"
    cargo.define_in_python(namespace)
    twice = nd.find_op(f"{namespace}::twice")
    with pytest.raises(RuntimeError, match=f"{namespace}::twice.*Library"):
        remote(twice, nd.ones((2,)))
    remote(cargo.define_in_python, namespace)
    assert remote(twice, nd.ones((2,))).tolist() == [2, 2]


def test_a_child_forked_amid_calls_copies_and_releases_can_do_all_three(run_python):
    """The child has none of the parent's threads, nor anyone to unlock what they held."""
    run_python("""
        import multiprocessing, threading, time, weakref
        import numpy as np
        import ndport as nd
        from ndport._check.abi import Export, probe
        from processes import cargo

        cargo.load("travel")
        ones, grid = nd.ones((100_000,)), nd.ones((1024, 1024)).T

        def call():
            assert nd.ops.travel.scale(ones)[-1].item() == 2

        def copy():
            assert grid.contiguous()[-1, -1].item() == 1

        def release_on_a_foreign_thread():
            owner = np.ones(3)
            alive = weakref.ref(owner)
            export = Export.consume(nd.asarray(owner).__dlpack__(max_version=(1, 0)))
            del owner
            probe.release_on_thread(*export.deleter(), 0)
            while alive() is not None:
                time.sleep(0.001)

        def repeat(job):
            while not done.is_set():
                job()

        jobs, done = (call, copy, release_on_a_foreign_thread), threading.Event()
        threads = [threading.Thread(target=repeat, args=[job], daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        for _ in range(20):
            child = multiprocessing.get_context("fork").Process(
                target=lambda: [job() for job in jobs], daemon=True
            )
            child.start()
            child.join(30)
            assert child.exitcode == 0, child.exitcode
        assert all(thread.is_alive() for thread in threads)
        done.set()
        for thread in threads:
            thread.join()
    """)
