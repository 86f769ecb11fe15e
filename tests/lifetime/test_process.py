"""Interpreter exit, fork and subinterpreters. Needs only NumPy."""

import atexit
import builtins
import os
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import ndport as nd
from lifetime import library
from lifetime.library import eventually, isolated, native
from lifetime.routes import SHARES, VERSIONED, Sources, calling


@isolated
def test_arrays_may_die_during_finalisation():
    sources = Sources()
    for share in SHARES.values():
        array = sources.array(share)
        cycle = [array, memoryview(array), np.from_dlpack(array), array.__dlpack__(**VERSIONED)]
        cycle.append(cycle)
        setattr(builtins, f"kept_{id(array)}", sources.array(share))

    class ReleasesLate:
        def __init__(self, release, tensors):
            self.release, self.tensors = release, tensors

        def __del__(self):
            self.release(self.tensors)

    builtins.late = ReleasesLate(native.release_on_thread, sources.tensors())


@pytest.mark.parametrize("when", ["at the start", "in an exit handler", "with its hook cleared"])
def test_a_release_after_finalisation_leaks_the_owner(run_python, when):
    code = f"""
        import atexit, os
        from lifetime.library import native

        def export():
            from lifetime.routes import Sources, calling
            last_words = [calling(lambda write=os.write: write(1, b"ran")) for _ in range(2)]
            native.release_after_exit(last_words + Sources().tensors())

        atexit.register(export) if {when!r} == "in an exit handler" else export()
        if {when!r} == "with its hook cleared":
            atexit._clear()
        """
    done = run_python(code, NDPORT_TEST_NATIVE=library.path)
    assert (done.stdout, done.stderr) == ("released after exit\n", "")


@pytest.mark.parametrize("delay", [0, 0.003, 0.02])
@isolated
def test_a_foreign_thread_may_keep_releasing_through_exit(delay):
    sources = Sources()
    tensors = [native.take_from_table(sources.array()) for _ in range(20_000)]
    native.release_after_exit([])
    native.release_in_background(tensors)
    assert eventually(lambda: sources.references[0]() is None)
    time.sleep(delay)


def test_what_is_queued_at_exit_is_released(run_python):
    code = """
        import sys
        from lifetime.library import native
        from lifetime.routes import calling

        sys.setswitchinterval(1000)
        native.release_on_thread([calling(lambda: print("released"))])
        """
    assert run_python(code, NDPORT_TEST_NATIVE=library.path).stdout == "released\n"


@isolated
def test_a_deleter_that_never_returns_does_not_hold_up_exit():
    def block():
        entered.set()
        threading.Event().wait()

    entered = threading.Event()
    native.release_on_thread([calling(block)])
    assert entered.wait(30)


@isolated
def test_daemon_threads_may_be_exchanging_at_exit():
    def exchange():
        big = np.zeros(1 << 18)
        while True:
            native.release_without_gil(native.take_from_table(nd.asarray(big, dtype="float32")))
            native.release_without_gil(native.take_from_table(Sources().array()))
            running.set()

    running = threading.Event()
    native.release_after_exit([])
    for _ in range(3):
        threading.Thread(target=exchange, daemon=True).start()
    assert running.wait(30)


def works_in_a_child(check):
    """Forks. The child runs `check` and its exit handlers."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        passed = False
        try:
            passed = check()
            atexit._run_exitfuncs()
        finally:
            os._exit(0 if passed else 1)
    return os.waitpid(child, 0)[1] == 0


def foreign_releases_work():
    sources = Sources()
    native.release_on_thread(sources.tensors())
    return eventually(sources.gone)


@isolated
def test_a_child_gets_a_queue_thread_of_its_own():
    sources = Sources()
    for _ in range(10):
        native.release_on_thread(sources.tensors())
        assert works_in_a_child(foreign_releases_work)
    assert eventually(sources.gone)


@isolated
def test_a_fork_while_the_queues_thread_is_inside_a_deleter():
    def block():
        entered.set()
        resume.wait()

    entered, resume = threading.Event(), threading.Event()
    native.release_on_thread([calling(block)])
    assert entered.wait(30)
    sources = Sources()
    native.release_on_thread(sources.tensors())

    def inherits_the_queue():
        nd.empty(1)
        return sources.gone() and foreign_releases_work()

    assert works_in_a_child(inherits_the_queue)
    resume.set()
    assert eventually(sources.gone)


@isolated
def test_a_fork_from_another_thread_or_from_a_deleter():
    def fork():
        outcomes.append(works_in_a_child(foreign_releases_work))

    outcomes = []
    threading.Thread(target=fork).start()
    assert eventually(lambda: outcomes)
    native.release_on_thread([calling(fork)])
    assert eventually(lambda: len(outcomes) == 2)
    assert outcomes == [True, True]


@isolated
def test_a_subinterpreter_having_existed_changes_nothing():
    native.in_subinterpreter()
    assert foreign_releases_work()
    sources = Sources()
    for tensor in sources.tensors():
        native.release(tensor)
    assert sources.gone()


@isolated
def test_an_owner_is_released_in_its_own_interpreter():
    ran_in = []
    native.in_subinterpreter(calling(lambda: ran_in.append(native.interpreter_id())))
    assert eventually(lambda: ran_in)
    assert ran_in == [0]


@pytest.mark.skipif(library.FREE_THREADED, reason="its subinterpreters refuse native.c")
def test_in_a_subinterpreter_it_works_or_is_refused(run_python):
    inside = """if True:
        try:
            from lifetime.library import eventually, native
            from lifetime.routes import calling
        except ImportError as error:
            print(error, flush=True)
        else:
            ran_in = []
            for release in (native.release_without_gil, lambda x: native.release_on_thread([x])):
                release(calling(lambda: ran_in.append(native.interpreter_id())))
            print(eventually(lambda: ran_in == [1, 1]), flush=True)
        """
    code = f"from lifetime.library import native; assert native.run_in_subinterpreter({inside!r})"
    said = run_python(code, NDPORT_TEST_NATIVE=library.path).stdout
    assert ("True" if sys.version_info >= (3, 12) else "in the main interpreter") in said


def test_a_buffer_closes_in_a_later_exit_handler_and_during_finalisation(run_python):
    code = """
        import atexit, mmap, os

        class Mapped:
            def open(self):
                from lifetime.library import native
                from lifetime.routes import nd, tensor_of
                self.memory, self.release = mmap.mmap(-1, 64), native.release_without_gil
                self.tensor = tensor_of(nd.asarray(self.memory))

            def close(self, write=os.write):
                if not self.memory.closed:
                    self.release(self.tensor)
                    self.memory.close()
                    write(1, b"closed ")

            __del__ = close

        first, second = Mapped(), Mapped()
        atexit.register(first.close)  # before ndport's own, and so run after it
        first.open()
        second.open()
        """
    done = run_python(code, NDPORT_TEST_NATIVE=library.path)
    assert (done.stdout, done.stderr) == ("closed closed ", "")
