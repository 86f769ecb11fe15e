"""Operators on device tensors: their stream, their results' memory, and graph capture."""

import shutil
import time
from pathlib import Path

import pytest

import ndport as nd

from .device_producers import ROCM, CupyLike, Producer, TorchLike
from .double import BLOCKING, eventually

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
GPU = "cuda:0"

# The double runs no kernels, so these queue its copies. They take the default stream from the
# current context, as a launch does.
SOURCE = r"""
#include <dlfcn.h>
#include <ndport/kernel.h>

static int launch(ndp_call *call, const DLTensor *to, const DLTensor *from) {
    int (*copy)(void *, void *, size_t, void *);
    *(void **)&copy = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyAsync");
    const int result = copy(to->data, from->data, 4 * (size_t)to->shape[0], ndp_stream(call));
    return result ? ndp_fail(call, NDP_RUNTIME_ERROR, "the launch gave %d", result) : NDP_OK;
}
static int last(ndp_call *call) {
    return launch(call, ndp_result_tensor(call, 0), ndp_arg_tensor(call, 1));
}
static int store(ndp_call *call) {
    return launch(call, ndp_arg_tensor(call, 1), ndp_arg_tensor(call, 0));
}
static int report(ndp_call *call) {
    return ndp_set_result(call, 0, ndp_value_int((intptr_t)ndp_stream(call)));
}

NDP_LIBRARY(on_device, lib) {
    ndp_def(lib, "last(Tensor{int32 [n]} x, Tensor{int32 [n]} y) -> Tensor{int32 [n]}");
    ndp_def(lib, "store(Tensor{int32 [n]} x, Tensor(a!){int32 [n]} out) -> ()");
    ndp_def(lib, "stream(Tensor[] xs, Device? device=None) -> int");
    ndp_def(lib, "touch(Tensor(a!) x) -> int");
    ndp_impl(lib, "last", NDP_KEY_CUDA, last);
    ndp_impl(lib, "store", NDP_KEY_CUDA, store);
    ndp_impl(lib, "stream", NDP_KEY_ANY, report);
    ndp_impl(lib, "touch", NDP_KEY_ANY, report);
}
"""


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NDPORT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield nd.load_inline(SOURCE, flags=["-ldl"])


@pytest.fixture
def tensor(driver, monkeypatch):
    """A framework's tensor of fives, being written on its current stream, 8."""
    if isinstance(driver, Path):
        return None
    monkeypatch.setattr(TorchLike, "stream", 8)
    monkeypatch.setattr(TorchLike, "allocator", driver.allocate)
    made = TorchLike(driver.allocate(16))
    driver.write(made.address, 4, 5, 8)
    driver.calls()
    return made


def test_the_stream_is_the_first_tensors_frameworks(driver, ops, tensor):
    array = driver.pending(1, stream=7)
    assert ops.stream([tensor, array]) == 8
    assert ops.stream([CupyLike(driver, stream=6), tensor]) == 6
    assert ops.stream([array, tensor]) == ops.stream([Producer(), tensor]) == 0
    with nd.use_stream(9, GPU):
        assert ops.stream([tensor, array]) == 8
        assert ops.stream([array, tensor]) == ops.stream([Producer()]) == ops.stream([], GPU) == 9
        assert ops.stream([nd.empty(1)]) == 0


def test_a_call_within_one_framework_only_launches(driver, ops, tensor):
    with driver.context():
        driver.calls()
        ops.store(tensor, TorchLike(tensor.address))
        assert driver.calls() == ["cuCtxGetCurrent", "cuMemcpyAsync 8"]


def test_other_arguments_are_ordered_by_events(driver, ops, tensor):
    array = driver.pending(1, stream=7)
    result = ops.last(tensor, array)
    assert [call for call in driver.work() if call != "cuMemAlloc"] == [
        *("cuEventRecord 7", "cuStreamWaitEvent 8"),
        "cuMemcpyAsync 8",
        *("cuEventRecord 8", "cuStreamWaitEvent 7"),
        "cuEventRecord 8",  # after which ours may be freed
    ]
    assert (type(result), result.address) == (TorchLike, driver.blocks[-1])
    assert driver.read(result.address, 4, 8) == [1] * 4


def test_arguments_on_one_stream_share_an_event(driver, ops, tensor):
    ops.stream([tensor, *[driver.pending(1, stream=7) for _ in range(9)]])
    assert driver.work().count("cuEventRecord 7") == 1


def test_a_written_argument_is_ready_on_its_own_stream(driver, ops, tensor):
    array, other = driver.pending(1, stream=7), CupyLike(driver, stream=6)
    ops.store(tensor, other)
    assert driver.read(other.address, 4, 6) == [5] * 4
    ops.store(tensor, array)
    assert driver.read(array.data_ptr, 4, 7) == [5] * 4


def test_an_array_with_no_stream_gets_the_one_that_writes_it(driver, ops, tensor):
    array = nd.from_dlpack(Producer(driver.allocate(16)), stream=-1)
    ops.store(tensor, array)
    assert nd.asarray(array, device="cpu").tolist() == [5] * 4


def test_our_result_does_not_remember_another_frameworks_stream(driver, ops, tensor):
    result = ops.last(CupyLike(driver, stream=6), tensor)
    assert result.__cuda_array_interface__["stream"] == 1
    assert driver.read(result.data_ptr, 4, 1) == [5] * 4


def test_the_tensors_gpu_is_current_for_the_kernel_only(driver, ops):
    array = nd.ones(4, "int32", device="cuda:1")
    with driver.context(gpu=0) as context:
        result = ops.last(array, array)
        assert driver.current_context() == context
    assert "cuMemcpyAsync legacy:1" in driver.work()
    assert (result.device, nd.asarray(result, device="cpu").tolist()) == ("cuda:1", [1] * 4)


def test_another_producers_memory_outlasts_the_kernel(driver, ops, tensor):
    other = Producer(driver.allocate(16))
    ops.last(tensor, other)
    assert other.released == 0
    driver.finish()
    eventually(lambda: other.released == 1)


def test_our_arguments_and_results_outlast_the_kernel(driver, ops):
    ops.last(*[nd.empty(4, "int32", device=GPU) for _ in range(2)])
    time.sleep(0.02)  # in which the double would abort at an early free
    assert not driver.is_clean()
    driver.finish()
    eventually(driver.is_clean)


def test_a_nested_call_keeps_the_outer_stream_and_allocator(driver, ops, tensor):
    library = nd.Library("nesting")
    outer = library.define("outer(Tensor x) -> Tensor")
    library.impl("outer", "CUDA", lambda x: ops.last(x, x.clone()))
    result = outer(tensor)
    library.close()
    assert [call for call in driver.work() if "Memcpy" in call] == ["cuMemcpyAsync 8"] * 2
    assert (result.address, driver.read(result.address, 4, 8)) == (driver.blocks[-1], [5] * 4)
    assert ops.stream([], GPU) == 0


def test_the_frameworks_allocator_may_fail(driver, ops, tensor, monkeypatch):
    monkeypatch.setattr(TorchLike, "allocator", lambda nbytes: None)
    with pytest.raises(MemoryError, match="16 bytes on cuda:0: the pool is empty"):
        ops.last(tensor, driver.pending(1, stream=7))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("cuCtxPushCurrent_v2", "cuCtxPushCurrent failed"),
        ("cuStreamWaitEvent", "cuStreamWaitEvent failed"),
        ("cuMemcpyAsync", "the launch gave 999"),
    ],
)
def test_a_failure_leaves_the_thread_as_it_was(driver, ops, tensor, call, words):
    array = driver.pending(1, stream=7)
    driver.fail(call)
    with pytest.raises(RuntimeError, match=words):
        ops.store(tensor, array)
    assert (driver.current_context(), ops.stream([], GPU), tensor.released) == (None, 0, 1)


def test_a_captured_call_takes_arguments_from_outside_the_capture(driver, ops, tensor):
    array = driver.pending(1, stream=7)
    with driver.capture(8) as replay:
        result = ops.last(tensor, array)
    for value in 2, 3:
        driver.write(array.data_ptr, 4, value, 7)
        replay()
        assert driver.read(result.address, 4, 8) == [value] * 4


def test_a_graph_keeps_our_intermediate_results(driver, ops):
    array = driver.pending(1, stream=7)
    with nd.use_stream(8, GPU), driver.capture(8) as replay:
        result = ops.last(array, ops.last(array, array))
    live = driver.library.double_live()
    with pytest.raises(MemoryError):
        nd.empty(1 << 40, device=GPU)  # which first waits for all that is due to be freed
    assert driver.library.double_live() == live
    replay()
    assert driver.read(result.data_ptr, 4, 8) == [1] * 4


def test_leaving_a_capture_for_the_default_stream_is_refused_harmlessly(driver, ops, tensor):
    array = driver.pending(1, stream=7)
    with driver.capture(8), pytest.raises(RuntimeError, match="use_stream"):
        ops.last(array, tensor)


def test_a_call_is_captured_on_a_blocking_stream(driver, ops):
    first, array = CupyLike(driver, stream=BLOCKING), driver.pending(1, stream=1)
    with driver.capture(BLOCKING) as replay:
        result = ops.last(first, array)
        with pytest.raises(RuntimeError, match="use_stream"):
            ops.store(array, array)
    replay()
    assert driver.read(result.data_ptr, 4, 1) == [1] * 4


def test_on_rocm_the_arguments_must_share_the_stream(ops, monkeypatch):
    monkeypatch.setattr(TorchLike, "stream", 8)
    first, other = TorchLike(device=(ROCM, 0)), Producer(device=(ROCM, 0))
    assert ops.stream([first, nd.from_dlpack(other, stream=8)]) == 8
    with pytest.raises(BufferError, match=r"rocm:0.*from_dlpack\(x, stream="):
        ops.stream([first, nd.from_dlpack(other)])


def test_on_rocm_a_producer_cannot_answer_for_a_kernels_writes(ops):
    array = nd.from_dlpack(Producer(device=(ROCM, 0)))
    ops.touch(array)
    with pytest.raises(BufferError, match="stream=-1"):
        array.__dlpack__(stream=8)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_example_compiles_and_registers_its_kernels(run_python, tmp_path):
    script = f"""
        from pathlib import Path
        import ndport as nd
        folder = Path({str(EXAMPLES)!r})
        demo = nd.load_inline((folder / "rmsnorm.cpp").read_text(), language="c++", flags=["-O0"])
        nd.load_inline((folder / "cuda_rmsnorm.cu").read_text(), language="cuda")
        x = nd.from_pointer(4096, (1,), "float32", device="rocm:0")
        for op, arguments in (demo.rms_norm, [x, x]), (demo.rms_norm_backward, [x, x, x]):
            try:
                op(*arguments)
            except NotImplementedError as error:
                print(error)
    """
    refusals = run_python(script, NDPORT_CACHE_DIR=str(tmp_path)).stdout.splitlines()
    assert ["CPU, CUDA" in refusal for refusal in refusals] == [True, True]
