"""Allocation and copies to, from and on a GPU, against the driver's double."""

import pickle
import sys
import threading
import time

import ml_dtypes
import numpy as np
import pytest

import ndport as nd

from .device_producers import CupyLike, Producer, TorchLike
from .double import BLOCKING, eventually

GPU = "cuda:0"
DATA = np.arange(24, dtype=np.int32).reshape(2, 3, 4)


def on_host(array):
    return np.asarray(nd.asarray(array, device="cpu"))


@pytest.mark.parametrize(
    ("device", "call"),
    [
        ("cuda:1", "cuMemAlloc"),
        ("cuda_managed", "cuMemAllocManaged"),
        ("cuda_host", "cuMemHostAlloc"),
    ],
)
@pytest.mark.parametrize("align", [64, 256, 4096])
def test_allocation_is_aligned_and_freed_with_the_last_view(driver, device, call, align):
    view = nd.empty((3, 5), device=device, align=align).T
    assert driver.work() == [call]
    assert (view.device, view.data_ptr % align, driver.is_clean()) == (device, 0, False)
    del view
    eventually(driver.is_clean)


@pytest.mark.parametrize(
    "queue",
    [
        lambda: nd.zeros(4, device=GPU),
        lambda: nd.zeros(4, device="cuda_managed"),
        lambda: nd.full(4, 1.5, device=GPU),
        lambda: nd.empty(4, device=GPU).clone(),
        lambda: nd.asarray(nd.empty(4, device=GPU), device="cuda:1"),
        lambda: nd.copyto((array := nd.empty(4, device=GPU))[1:], array[:-1]),
        lambda: nd.from_dlpack(nd.empty(4, device=GPU), stream=8).clone(),
    ],
    ids=["zeros", "managed", "fill", "clone", "peer", "overlap", "reimport"],
)
def test_memory_is_not_freed_while_our_work_on_it_is_queued(driver, queue):
    with nd.use_stream(7, GPU):
        queue()
    time.sleep(0.02)  # in which the double would abort at an early free
    assert not driver.is_clean()
    driver.finish()
    eventually(driver.is_clean)


def test_queued_work_does_not_count_as_a_user_of_our_array(driver):
    array = nd.empty(4, device=GPU)
    assert (array.clone().use_count, array.use_count) == (1, 1)


def test_no_memory_is_a_memory_error(driver):
    with pytest.raises(MemoryError, match="cannot allocate 4398046511104 bytes on cuda:0"):
        nd.empty(1 << 40, device=GPU)


def test_a_gpu_that_is_not_there_is_named(driver):
    with pytest.raises(ValueError, match="no cuda:2: the driver reports 2 GPUs"):
        nd.empty(4, device="cuda:2")


@pytest.mark.parametrize("device", [GPU, "cuda_managed", "cuda_host"])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int8", -3),
        ("float16", 1.5),
        ("float32", 1.5),
        ("float64", 1.5),
        ("int64", -1),
        ("int4", 3),
    ],
)
def test_filled_arrays_have_their_values(driver, device, dtype, value):
    for made, expected in [
        (nd.zeros(5, dtype, device=device), 0),
        (nd.ones(5, dtype, device=device), 1),
        (nd.full(5, value, dtype, device=device), value),
    ]:
        assert nd.asarray(made, device="cpu").tolist() == [expected] * 5


def test_zeros_and_narrow_fills_do_not_wait_or_upload(driver):
    with nd.use_stream(7, GPU):
        nd.zeros(5, "float64", device=GPU), nd.full(5, 1.5, device=GPU)
    assert driver.work() == [
        *("cuMemAlloc", "cuMemsetD8Async 7", "cuEventRecord 7"),
        *("cuMemAlloc", "cuMemsetD32Async 7", "cuEventRecord 7"),
    ]


@pytest.mark.parametrize(
    "source",
    [DATA, DATA.T, DATA[:, ::-1, 1::2], DATA[0, 0, 0, ...], DATA[:0], DATA.astype(">i4")],
    ids=["dense", "transposed", "strided", "0-d", "empty", "big-endian"],
)
def test_any_host_layout_goes_there_and_back(driver, source):
    array = nd.asarray(source, device=GPU)
    assert array.device == GPU
    np.testing.assert_array_equal(on_host(array.clone()), source)


def test_a_transfer_with_the_host_has_finished_when_it_returns(driver):
    array, pinned = driver.pending(5, stream=7), nd.zeros(4, "int32", device="cuda_host")
    earlier_view = np.asarray(pinned)
    driver.calls()
    nd.copyto(pinned, array)
    assert driver.work() == ["cuMemcpyAsync 7", "cuStreamSynchronize 7"]
    assert earlier_view.tolist() == [5] * 4
    earlier_view[:] = 6
    nd.copyto(array, pinned)
    earlier_view[:] = 0
    assert on_host(array).tolist() == [6] * 4


def test_a_copy_on_the_device_never_waits(driver):
    source, destination = driver.pending(5, stream=7), driver.pending(0, stream=8)
    nd.copyto(destination, source)
    assert driver.work() == [
        *("cuEventRecord 7", "cuStreamWaitEvent 8"),
        "cuMemcpyAsync 8",
        *("cuEventRecord 8", "cuStreamWaitEvent 7"),
        "cuEventRecord 8",  # after which the two may be freed
    ]
    driver.write(source.data_ptr, 4, 6, 7)
    assert driver.read(source.data_ptr, 4, 7) == [6] * 4
    assert driver.read(destination.data_ptr, 4, 8) == [5] * 4


def test_a_copy_runs_on_the_chosen_stream(driver):
    source, destination = driver.pending(5, stream=7), driver.pending(0, stream=8)
    with nd.use_stream(9, GPU):
        nd.copyto(destination, source)
    assert "cuMemcpyAsync 9" in driver.work()
    assert driver.read(destination.data_ptr, 4, 8) == [5] * 4


def test_a_copy_between_gpus(driver):
    copy = nd.asarray(driver.pending(5, stream=7), device="cuda:1")
    assert "cuMemcpyPeerAsync legacy:1" in driver.work()
    assert (copy.device, on_host(copy).tolist()) == ("cuda:1", [5] * 4)


def test_dl_device_copies_unless_that_is_forbidden(driver):
    array = driver.pending(5, stream=7)
    assert np.from_dlpack(array, device="cpu").tolist() == [5] * 4
    with pytest.raises(nd.CopyRequiredError, match="device"):
        array.__dlpack__(dl_device=(1, 0), copy=False)
    capsule = nd.asarray(DATA).__dlpack__(dl_device=(2, 0), stream=8)
    np.testing.assert_array_equal(on_host(nd.from_dlpack(capsule)), DATA)


def test_the_host_side_may_be_cast_strided_or_broadcast(driver):
    array = nd.empty((2, 3, 4), "float32", device=GPU, dim_order=(2, 0, 1))
    nd.copyto(array, DATA[None, :1, :, ::-1])
    out = np.zeros((5, 2, 3, 8), np.float64)
    nd.copyto(out[..., ::2], array)
    expected = np.zeros_like(out)
    expected[..., ::2] = DATA[:1, :, ::-1]
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("to", "start"), [(slice(1, None), slice(-1)), (slice(-1), slice(1, None))]
)
def test_overlapping_copies_give_numpys_result(driver, to, start):
    expected = np.arange(9)
    array = nd.asarray(expected, device=GPU)
    nd.copyto(array[to], array[start])
    expected[to] = expected[start]
    np.testing.assert_array_equal(on_host(array), expected)


def test_packed_data_keeps_its_neighbours(driver):
    packed = nd.asarray(np.arange(6).astype(ml_dtypes.int4)).astype("int8").astype("int4")
    array = nd.asarray(packed, device=GPU)
    with pytest.raises(BufferError, match="ends inside a byte"):
        nd.copyto(array[:3], packed[:3])
    host = nd.full(4, 7, "int4")
    nd.copyto(host[:3], array[:3])
    assert host.tolist() == [0, 1, 2, 7]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda a: a.astype("float32"), "cannot cast int32 to float32 on cuda:0.*own framework"),
        (lambda a: a.T.contiguous(), "cannot change the strides of data on cuda:0.*own framework"),
        (lambda a: a[:, :, ::2].clone(), "source on cuda:0.*only dense.*own framework"),
        (lambda a: on_host(a[::-1]), "source on cuda:0.*only dense"),
        (lambda a: nd.copyto(a[:, 0], 1), "destination on cuda:0.*only dense"),
        (lambda a: nd.copyto(a, a[0]), "cannot broadcast data on cuda:0"),
    ],
)
def test_strides_and_casts_on_the_device_are_refused(driver, action, words):
    array = nd.asarray(DATA, device=GPU)
    with pytest.raises(BufferError, match=words):
        action(array)
    np.testing.assert_array_equal(on_host(array), DATA)


def test_bad_arguments_are_refused_before_any_work(driver):
    array = nd.asarray(DATA, device=GPU)
    driver.calls()
    with pytest.raises(ValueError, match=r"\(5,\).*\(2, 3, 4\)"):
        nd.copyto(array, np.zeros(5, np.int32))
    with pytest.raises(ValueError, match="read-only"):
        nd.copyto(array.broadcast_to((2, 3, 4)), DATA)
    with pytest.raises(BufferError, match="placeholder"):
        nd.copyto(array, nd.placeholder((2, 3, 4), "int32", device=GPU))
    with pytest.raises(BufferError, match="rocm:0"):
        nd.copyto(array, nd.from_pointer(0x1000, (2, 3, 4), "int32", device="rocm:0"))
    assert driver.calls() == []


@pytest.mark.parametrize("call", ["cuMemAlloc_v2", "cuMemcpyAsync", "cuStreamSynchronize"])
def test_a_failed_transfer_is_reported_and_leaks_nothing(driver, call):
    driver.fail(call)
    with pytest.raises(RuntimeError, match=call.removesuffix("_v2")):
        nd.asarray(DATA, device=GPU)
    eventually(driver.is_clean)


@pytest.mark.parametrize(
    "read",
    [
        lambda a: a.tolist(),
        lambda a: [a[0].item()] * 4,
        lambda a: memoryview(a).tolist(),
        lambda a: np.asarray(a).tolist(),
        lambda a: np.from_dlpack(a).tolist(),
        lambda a: nd.convert(a, "numpy").tolist(),
        lambda a: a[::-1].astype("int64").tolist(),
        lambda a: pickle.loads(pickle.dumps(a)).tolist(),
        lambda a: [5] * repr(a).count("5"),
    ],
)
def test_the_host_waits_before_it_reads_managed_memory(driver, read):
    assert read(driver.pending(5, stream=7, device="cuda_managed")) == [5] * 4


def test_a_copy_with_managed_memory_has_finished_when_it_returns(driver):
    array, managed = driver.pending(5, stream=7), nd.empty(4, "int32", device="cuda_managed")
    earlier_view = np.asarray(managed)
    nd.copyto(managed, array)
    assert earlier_view.tolist() == [5] * 4
    earlier_view[:] = 6
    nd.copyto(array, managed)
    moved = nd.asarray(managed, device="cuda:1")
    earlier_view[:] = 0
    assert on_host(array).tolist() == on_host(moved).tolist() == [6] * 4


def test_a_copy_with_managed_memory_is_captured(driver):
    array, managed = driver.pending(5, stream=7), nd.empty(4, "int32", device="cuda_managed")
    with nd.use_stream(8, GPU), driver.capture(8) as replay:
        nd.copyto(managed, array)
    replay()
    assert managed.tolist() == [5] * 4


def test_a_copy_of_managed_memory_is_managed(driver):
    array = driver.pending(5, stream=7, device="cuda_managed")
    for copy in array.clone(), nd.from_dlpack(array.__dlpack__(stream=8, copy=True), stream=8):
        assert (copy.device, copy.tolist()) == ("cuda_managed:0", [5] * 4)


def test_the_host_waits_before_it_writes_managed_memory(driver):
    array = driver.pending(5, stream=7, device="cuda_managed")
    nd.copyto(array[::2], 1)
    assert driver.read(array.data_ptr, 4, 7) == [1, 5, 1, 5]


def test_a_producers_memory_is_held_until_the_copy_has_run(driver):
    source = Producer(driver.allocate(16))
    destination = driver.pending(0, stream=7)
    nd.copyto(destination, source)
    assert source.released == 0
    driver.finish()
    eventually(lambda: source.released == 1)


def test_a_capsule_that_is_copied_is_consumed(driver):
    source = Producer(driver.allocate(16))
    capsule = source.__dlpack__()
    copy = nd.from_dlpack(capsule, copy=True)
    assert (source.released, copy.device) == (0, GPU)
    driver.finish()
    eventually(lambda: source.released == 1)
    with pytest.raises(ValueError, match="consumed"):
        nd.from_dlpack(capsule)


def test_a_frameworks_stream_waits_for_a_copy_into_its_array(driver, monkeypatch):
    monkeypatch.setattr(TorchLike, "stream", 8)
    source = driver.pending(5, stream=7)
    for destination in TorchLike(driver.allocate(16)), CupyLike(driver, stream=8):
        with nd.use_stream(9, GPU):
            nd.copyto(destination, source)
        assert driver.read(destination.address, 4, 8) == [5] * 4


def test_other_threads_run_during_a_transfer(driver):
    # With the switch interval this long, the other thread runs only if the GIL is released.
    array, interval = nd.empty(1 << 22, device=GPU), sys.getswitchinterval()
    host, go, ran = np.zeros(1 << 22, np.float32), threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and ran.append(True))
    thread.start()
    sys.setswitchinterval(100)
    try:
        go.set()
        for _ in range(200):
            if not ran:
                nd.copyto(array, host)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_pinned_transfers_are_captured_and_pageable_ones_refused(driver):
    pinned_in, pinned_out = (nd.zeros(4, "int32", device="cuda_host") for _ in range(2))
    with nd.use_stream(7, GPU), driver.capture(7) as replay:
        nd.copyto(pinned_out, nd.asarray(pinned_in, device=GPU).clone())
        with pytest.raises(RuntimeError, match="pinned host memory"):
            nd.asarray(DATA, device=GPU)
    for value in 5, 6:
        nd.copyto(pinned_in, value)
        replay()
        assert pinned_out.tolist() == [value] * 4


def test_a_captured_upload_consumes_a_raw_capsule_for_good(driver):
    pinned = nd.full(4, 5, "int32", device="cuda_host")
    with nd.use_stream(7, "cuda:0"), driver.capture(7) as replay:
        uploaded = nd.from_dlpack(pinned.__dlpack__(max_version=(1, 3)), device="cuda:0")
    replay()
    assert nd.asarray(uploaded, device="cpu").tolist() == [5] * 4
    while driver.graphs:
        driver.library.double_destroy_graph(driver.graphs.pop())
    driver.finish()
    eventually(lambda: pinned.use_count == 1)


def test_arrays_of_the_default_stream_are_used_in_a_capture_on_a_blocking_stream(driver):
    source, destination = (driver.pending(value, stream=1) for value in (5, 0))
    pinned = nd.empty(4, "int32", device="cuda_host")
    with nd.use_stream(BLOCKING, GPU), driver.capture(BLOCKING) as replay:
        nd.copyto(destination, nd.from_dlpack(source).clone())
        nd.copyto(pinned, destination)
        source.__dlpack__(stream=BLOCKING)
    replay()
    assert pinned.tolist() == [5] * 4


@pytest.mark.parametrize(
    "action",
    [
        lambda a: a.clone(),
        lambda a: nd.copyto(a, 1),
        lambda a: nd.zeros(4, device=GPU),
        on_host,
        lambda a: a.__dlpack__(stream=8),
        lambda a: nd.from_dlpack(nd.from_dlpack(Producer(), stream=8)),
        lambda a: nd.empty(4, device="cuda_managed").tolist(),
    ],
)
def test_the_default_stream_is_refused_harmlessly_during_such_a_capture(driver, action):
    array = driver.pending(5, stream=1)
    with driver.capture(BLOCKING), pytest.raises(RuntimeError, match="blocking.*use_stream"):
        action(array)
