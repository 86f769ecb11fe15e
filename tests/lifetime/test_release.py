"""Who releases an owner, when, and on which thread. Needs only NumPy."""

import ctypes
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import ndport as nd
from dlpack_structs import Only, Producer
from lifetime.library import eventually, isolated, native
from lifetime.routes import (
    EXPORTS,
    IMPORTS,
    SHARES,
    VERSIONED,
    Sources,
    WithTable,
    calling,
    tensor_of,
)


@pytest.mark.parametrize("share", SHARES)
def test_an_owner_lives_exactly_as_long_as_its_last_holder(share):
    holders = [
        lambda a: a[1:],
        memoryview,
        np.from_dlpack,
        lambda a: nd.convert(a, "numpy"),
        lambda a: a.__dlpack__(**VERSIONED),
        lambda a: nd.from_dlpack(Only(a)),
    ]
    for hold in holders:
        sources = Sources()
        holder = hold(sources.array(SHARES[share]))
        assert sources.alive() == 1
        del holder
        assert sources.gone()


@isolated
def test_a_foreign_thread_never_waits_for_the_gil():
    sources = Sources()
    for _ in range(3):
        tensors = sources.tensors()
        assert sources.alive() == len(tensors)
        native.release_on_thread(tensors)
        assert eventually(sources.gone)
        time.sleep(0.2)  # for the queue's thread to end, so that the next round needs another


@isolated
def test_the_queue_is_drained_while_the_main_thread_is_blocked():
    released, count = threading.Semaphore(0), 1000
    native.release_on_thread([calling(released.release) for _ in range(count)])
    assert all(released.acquire(timeout=30) for _ in range(count))
    assert not released.acquire(timeout=0.05)


@isolated
def test_an_entry_point_drains_the_queue():
    sys.setswitchinterval(1000)  # so that the queue's thread cannot take the GIL
    other = np.zeros(1)
    for enter in (lambda: nd.from_dlpack(other), lambda: nd.empty(1)):
        ran_on = []
        for _ in range(20):
            native.release_on_thread([calling(lambda r=ran_on: r.append(threading.get_ident()))])
            enter()
        assert threading.get_ident() in ran_on


@isolated
def test_a_thread_that_has_dropped_the_gil_may_release():
    sources = Sources()

    def release_all():
        for tensor in sources.tensors():
            native.release_without_gil(tensor)

    release_all()
    assert eventually(sources.gone)
    threading.Thread(target=release_all).start()
    assert eventually(lambda: threading.active_count() == 1 and sources.gone())


@isolated
def test_the_gils_holder_may_wait_for_a_python_thread_that_releases_a_buffer():
    for _ in range(2):
        data = np.zeros(8)
        alive, tensor = weakref.ref(data), tensor_of(nd.asarray(memoryview(data)))
        del data
        native.release_on_python_thread(tensor)
        assert eventually(lambda alive=alive: alive() is None)


@isolated
def test_a_buffer_is_released_while_another_thread_is_held_up_in_the_queue():
    def hold_up(entered, until):
        entered.set()
        until.wait(30)

    def release_and_grow():
        native.release_without_gil(tensor)
        try:
            data.append(1)
        finally:
            tried.set()

    data = bytearray(8)
    tensor = tensor_of(nd.asarray(data))
    watcher_busy, main_busy, tried = (threading.Event() for _ in range(3))
    native.release_on_thread([calling(lambda: hold_up(watcher_busy, main_busy))])
    assert watcher_busy.wait(30)
    slow = calling(lambda: hold_up(main_busy, tried))
    threading.Thread(target=release_and_grow).start()
    time.sleep(0.05)  # for the buffer to be queued first, and so reached last
    native.release_on_thread([slow])
    nd.empty(1)
    assert tried.wait(30)
    assert len(data) == 9


@pytest.mark.parametrize("share", [nd.asarray, lambda data: nd.from_buffer(data, 2, "int32")])
def test_a_buffer_is_released_while_the_thread_that_shared_it_sleeps(share):
    def drop_and_grow():
        time.sleep(0.02)
        native.release(tensor)
        data.append(1)

    data = bytearray(8)
    tensor = tensor_of(share(data))
    thread = threading.Thread(target=drop_and_grow)
    thread.start()
    thread.join()
    assert len(data) == 9


@isolated
def test_our_own_memory_is_released_at_once_on_any_thread():
    array = nd.empty(1 << 12, dynamism="unbounded")
    tensors = [export(array) for export in EXPORTS.values()]
    with pytest.raises(BufferError, match="use_count is 4"):
        array.resize(1 << 13)
    native.release_on_thread(tensors)
    array.resize(1 << 13)


@isolated
def test_the_allocator_needs_no_gil():
    array = native.give_to_table(nd.NDArray, native.allocate_on_thread(nd.NDArray, 1000))
    assert array.tolist() == list(range(1000))
    assert array.use_count == 1
    assert native.allocate_on_thread(nd.NDArray, -1).startswith("ValueError: shape[0] is -1")
    assert native.allocate_on_thread(nd.NDArray, 2**60).startswith("MemoryError")


@isolated
def test_retain_release_import_and_export_need_no_gil():
    sources = Sources()
    for share in SHARES.values():
        native.share_on_threads(tensor_of(sources.array(share)))
    # NumPy's own deleter takes the GIL.
    native.share_on_threads(sources.array(tensor_of))
    assert eventually(sources.gone)


@isolated
def test_an_exception_in_flight_survives_a_release():
    def catches_another():
        try:
            int("no number")
        except ValueError:
            calls.append(1)

    calls, sources, producers = [], Sources(), [Producer() for _ in IMPORTS]
    tensors = [calling(catches_another), *sources.tensors()]
    for take, producer in zip(IMPORTS.values(), producers, strict=True):
        tensors.append(tensor_of(take(ctypes.addressof(producer.managed))))
    for tensor in tensors:
        with pytest.raises(KeyError, match="in flight"):
            native.release_while_raising(tensor)
    with pytest.raises(ZeroDivisionError):
        print(nd.from_pointer(0, 0, "int8", deleter=lambda _: catches_another()), 1 / 0)
    assert calls == [1, 1]
    assert sources.gone()
    assert [producer.deleted for producer in producers] == [1] * len(producers)


@isolated
def test_a_deleter_that_raises_is_reported_and_the_rest_still_run():
    reports, sources = [], Sources()
    sys.unraisablehook = lambda report: reports.append(report.exc_type)
    with pytest.raises(KeyError, match="in flight"):
        native.release_while_raising(calling(lambda: 1 / 0))
    native.release_on_thread([*sources.tensors(), calling(lambda: 1 / 0), *sources.tensors()])
    assert eventually(lambda: sources.gone() and len(reports) == 2)
    assert reports == [ZeroDivisionError] * 2


@isolated
def test_a_deleter_may_use_ndport_and_release_more():
    def step(left):
        assert nd.asarray(np.arange(3)).tolist() == [0, 1, 2]
        if left:
            release = native.release_without_gil if left % 2 else native.release
            release(calling(lambda: step(left - 1)))
        else:
            done.set()

    done = threading.Event()
    native.release_on_thread([calling(lambda: step(200))])
    assert done.wait(30)


HOPS = {
    "capsule": lambda a: nd.from_dlpack(a.__dlpack__(**VERSIONED)),
    "numpy": lambda a: nd.from_dlpack(nd.convert(a, "numpy")),
    "numpy's DLPack": lambda a: nd.from_dlpack(np.from_dlpack(a).__dlpack__(**VERSIONED)),
    "buffer": lambda a: nd.asarray(memoryview(a)),
}


@pytest.mark.parametrize("hop", HOPS)
@isolated
def test_a_chain_of_a_million_imports_is_released_on_a_small_stack(hop):
    sources, step = Sources(), HOPS[hop]
    array = sources.array()
    for _ in range(1_000_000):
        array = step(array)
    assert array.tolist() == [0, 1, 2, 3]
    assert array.use_count == 1
    last = [array]
    del array
    threading.stack_size(256 << 10)
    thread = threading.Thread(target=last.clear)
    thread.start()
    thread.join()
    assert sources.gone()


@isolated
def test_a_chain_whose_links_drop_the_gil_does_not_wait_for_a_tick_each():
    done = threading.Event()
    tensor = calling(done.set)
    for _ in range(50_000):
        tensor = calling(lambda inner=tensor: native.release_without_gil(inner))
    native.release_on_thread([tensor])
    assert done.wait(30)


@pytest.mark.parametrize("route", IMPORTS)
def test_shape_and_strides_are_copied_at_import(route):
    producer = Producer((2, 3), (3, 1))
    array = IMPORTS[route](ctypes.addressof(producer.managed))
    tensor = producer.managed.tensor
    tensor.shape[0], tensor.strides[0], tensor.ndim, tensor.data = 9, 9, 1, None
    assert (array.shape, array.strides) == ((2, 3), (3, 1))
    assert array.tolist() == [[0, 1, 2], [3, 4, 5]]
    del array
    assert producer.deleted == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_numpy_array_may_change_its_metadata_but_not_its_memory():
    source = np.arange(6)
    array = nd.from_dlpack(source)
    source.resize((3, 2))
    with pytest.raises(ValueError, match="cannot resize"):
        source.resize(1 << 20)
    assert array.tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("keywords", [{}, VERSIONED])
@pytest.mark.parametrize("share", [nd.from_dlpack, np.asarray])
def test_a_capsule_is_consumed_once(keywords, share):
    class Repeats:
        def __dlpack__(self, **_):
            return capsule

    sources = Sources()
    capsule = sources.array(share).__dlpack__(**keywords)
    with pytest.raises(ValueError, match="not aligned"):
        nd.from_dlpack(capsule, require_alignment=1 << 40)
    array = nd.from_dlpack(capsule)
    for again in (capsule, Repeats()):
        with pytest.raises(ValueError, match="already been consumed"):
            nd.from_dlpack(again)
    assert array.tolist() == [0, 1, 2, 3]
    del array
    assert sources.gone()


@pytest.mark.parametrize("deleter_call", ["at once", "later", "never"])
@isolated
def test_a_table_that_refuses_an_import_releases_it_exactly_once(deleter_call):
    def refuse(tensor):
        refused.append(tensor)
        if deleter_call == "at once":
            native.release(tensor)
        raise RuntimeError("refused")

    native.receive, refused, sources = refuse, [], Sources()
    array = sources.array()
    with pytest.raises(RuntimeError, match="refused"):
        nd.convert(array, WithTable)
    # If the refused struct had been freed, this would be put in its place.
    capsule = array.__dlpack__(**VERSIONED)
    if deleter_call == "later":
        native.release(refused[0])
    assert array.use_count == 2
    del capsule, array
    assert sources.gone()
