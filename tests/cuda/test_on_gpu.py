"""Real torch, CuPy and JAX on a real GPU."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import ndport as nd

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs torch with a CUDA GPU"),
]

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SIZE = 1 << 20
SLOW = 2_000_000_000  # clock cycles: about a second, as other tests may share the machine


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX with a GPU")
    return jax


@pytest.fixture(scope="module")
def demo():
    library = nd.load_inline((EXAMPLES / "rmsnorm.cpp").read_text(), language="c++")
    nd.load_inline((EXAMPLES / "cuda_rmsnorm.cu").read_text(), language="cuda")
    return library


def slow_ones(stream):
    """Zeros that turn into ones late on `stream`."""
    tensor = torch.zeros(SIZE, device="cuda")
    # A kernel's first use can wait for the whole device, which would hide a missing ordering.
    tensor.fill_(0).clone()
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW)
        return tensor.fill_(1)


def slow_array():
    stream = torch.cuda.Stream()
    tensor = slow_ones(stream)
    with torch.cuda.stream(stream):
        return nd.from_dlpack(tensor, stream=stream), stream


def reference(x, weight):
    return torch.nn.functional.rms_norm(x.float(), weight.shape, weight.float(), 1e-6).to(x.dtype)


@pytest.mark.parametrize("take", [torch.from_dlpack, lambda array: nd.convert(array, "torch")])
def test_a_torch_consumer_waits_for_a_slow_producer_but_the_host_does_not(take):
    array, producer = slow_array()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = take(array)
        assert not producer.query()
        assert tensor.data_ptr() == array.data_ptr
        assert tensor.cpu().sum() == SIZE


def test_without_ordering_the_consumer_is_too_early():
    array, _ = slow_array()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(array.__dlpack__(stream=-1)).cpu().sum() == 0


@pytest.mark.parametrize("how", ["from_dlpack", "asarray"])
def test_a_cupy_consumer_waits_for_a_slow_producer(cupy, how):
    array, _ = slow_array()
    with cupy.cuda.Stream(non_blocking=True):
        assert getattr(cupy, how)(array).get().sum() == SIZE


def test_a_jax_consumer_waits_for_a_slow_producer(jax):
    jax.numpy.zeros(1).block_until_ready()
    assert np.asarray(nd.convert(slow_array()[0], "jax")).sum() == SIZE


def test_a_slow_cupy_producer_is_waited_for(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        ones = slow_ones(torch.cuda.ExternalStream(stream.ptr))
        tensor = nd.convert(cupy.from_dlpack(ones.__dlpack__(stream=-1)), "torch")
        assert tensor.cpu().sum() == SIZE


def test_a_slow_jax_producer_is_waited_for(jax):
    def slow(x):
        return jax.lax.fori_loop(0, 200, lambda _, y: y @ x, x)

    result = jax.jit(slow)(jax.numpy.eye(4096))
    with nd.use_stream(torch.cuda.Stream(), "cuda:0"):
        assert np.asarray(nd.asarray(result, device="cpu")).trace() == 4096


@pytest.mark.parametrize("host", ["cpu", "cuda_host", "cuda_managed"])
def test_transfers_go_there_and_back(host):
    values = np.arange(SIZE, dtype=np.float32)
    there, back = torch.empty(SIZE, device="cuda"), nd.zeros(SIZE, device=host)
    nd.copyto(there, nd.asarray(values, device=host))
    nd.copyto(back, nd.asarray(there + 1).clone())
    np.testing.assert_array_equal(np.asarray(back), values + 1)


def test_torch_sees_our_pinned_memory_as_pinned():
    assert nd.convert(nd.empty(SIZE, device="cuda_host"), "torch").is_pinned()


def test_a_download_waits_for_a_slow_producer():
    pinned = torch.zeros(SIZE).pin_memory()
    nd.copyto(pinned, slow_array()[0])
    assert pinned.sum() == SIZE


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3, 5, 1000), (70_000, 7), (0, 8)])
def test_the_example_and_its_gradients_match_torch(demo, dtype, shape):
    x, grad = torch.randn(2, *shape, device="cuda", dtype=dtype)
    weight = torch.randn(shape[-1], device="cuda", dtype=dtype)
    got = demo.rms_norm(x, weight), *demo.rms_norm_backward(grad, x, weight)
    leaves = x.double().requires_grad_(), weight.double().requires_grad_()
    y = leaves[0] * (leaves[0].square().mean(-1, keepdim=True) + 1e-6).rsqrt() * leaves[1]
    expected = y, *torch.autograd.grad(y, leaves, grad.double())
    tolerance = 1e-3 if dtype is torch.float32 else 2e-2
    for ours, theirs in zip(got, expected, strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=tolerance, atol=tolerance)


def test_an_operator_uses_torchs_stream_and_allocator_and_orders_the_rest(demo):
    x = torch.randn(2, SIZE, device="cuda")
    demo.rms_norm(x, x[0])
    weight, producer = slow_array()
    with torch.cuda.stream(torch.cuda.Stream()):
        before = torch.cuda.memory_allocated()
        y = demo.rms_norm(x, weight)
        assert not producer.query()
        assert torch.cuda.memory_allocated() - before >= y.nbytes
        torch.testing.assert_close(y, reference(x, torch.ones(SIZE, device="cuda")))


def test_an_operator_takes_cupy_and_jax_arrays(demo, cupy, jax):
    x, weight = torch.randn(4, 64), torch.randn(64)
    for module in cupy, jax.numpy:
        y = demo.rms_norm(module.asarray(x.numpy()), module.asarray(weight.numpy()))
        torch.testing.assert_close(nd.convert(y, "torch").cpu(), reference(x, weight))


@pytest.mark.parametrize("through_ndarrays", [False, True])
def test_calls_are_captured_and_replayed(demo, through_ndarrays):
    x, weight = torch.randn(8, 256, device="cuda"), torch.randn(256, device="cuda")
    first = nd.asarray(x) if through_ndarrays else x
    outside = nd.asarray(weight).clone()
    demo.rms_norm(first, outside)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream), nd.use_stream(stream, "cuda:0"):
        y = nd.convert(demo.rms_norm(demo.rms_norm(first, outside), outside), "torch")
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, reference(reference(x, weight), weight))


def test_pinned_transfers_are_captured_and_replayed():
    source, result = (torch.zeros(SIZE).pin_memory() for _ in range(2))
    device, graph = torch.empty(SIZE, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        nd.copyto(device, source)
        nd.copyto(result, device.mul_(2))
    source.fill_(3)
    graph.replay()
    torch.cuda.synchronize()
    assert result.sum() == 6 * SIZE


def test_a_copy_is_captured_on_a_blocking_stream(cupy):
    source, destination = nd.ones(SIZE, device="cuda:0"), nd.zeros(SIZE, device="cuda:0")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream() as stream, nd.use_stream(stream, "cuda:0"):
        stream.begin_capture()
        try:
            nd.copyto(destination, source)
            with pytest.raises(RuntimeError, match="use_stream"):
                source.__dlpack__(stream=2)
        finally:
            graph = stream.end_capture()
        graph.launch(stream)
        stream.synchronize()
    assert np.asarray(nd.asarray(destination, device="cpu")).sum() == SIZE


def test_a_slow_copy_with_managed_memory_has_finished_when_it_returns():
    managed = nd.zeros(SIZE, device="cuda_managed")
    earlier_view = np.asarray(managed)
    nd.copyto(managed, slow_array()[0])
    assert earlier_view.sum() == SIZE


def test_our_memory_outlasts_a_slow_copy_from_it():
    stream = torch.cuda.Stream()
    with nd.use_stream(stream, "cuda:0"):
        source, destination = nd.full(SIZE, 2.0, device="cuda:0"), nd.empty(SIZE, device="cuda:0")
        slow_ones(stream)
        nd.copyto(destination, source)
    del source
    for _ in range(20):
        nd.zeros(SIZE, device="cuda:0")  # which could take its place
    assert np.asarray(nd.asarray(destination, device="cpu")).sum() == 2 * SIZE


def test_a_torch_tensor_is_not_held_for_work_on_its_own_stream():
    destination, before = torch.empty(SIZE, device="cuda"), torch.cuda.memory_allocated()
    source = slow_ones(torch.cuda.current_stream())
    nd.copyto(destination, source)
    del source
    assert torch.cuda.memory_allocated() <= before
    assert destination.sum() == SIZE


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_pinned_memory_is_waited_for_on_the_current_gpu():
    pinned = torch.zeros(SIZE).pin_memory()
    interface = {"version": 3, "shape": (SIZE,), "typestr": "<f4", "stream": 1}
    interface["data"] = pinned.data_ptr(), False
    with torch.cuda.device(1):
        pinned.copy_(slow_ones(torch.cuda.default_stream()), non_blocking=True)
        array = nd.asarray(SimpleNamespace(__cuda_array_interface__=interface))
        assert np.asarray(array).sum() == SIZE


def test_torch_starts_cuda_when_its_first_tensor_is_ours(run_python):
    run_python("""
        import torch, ndport as nd
        tensor = nd.convert(nd.ones(4, device="cuda:0"), "torch")
        assert torch.cuda.is_initialized()
        assert (tensor + 1).sum().item() == 8
    """)


@pytest.mark.parametrize("kernel", ["native", "python"])
def test_an_operator_runs_in_a_loop_under_reduce_overhead(demo, kernel):
    op = demo.rms_norm
    if kernel == "python":
        library = nd.Library("graph_trees")
        op = library.define("norm(Tensor{T [m, n]} x, Tensor{T [n]} weight) -> Tensor{T [m, n]}")
        library.impl("norm", "CUDA", lambda *xs: reference(*(nd.convert(x, "torch") for x in xs)))
    op.register_torch()
    step = torch.compile(lambda x, w: op(x * 2, w), mode="reduce-overhead", fullgraph=True)
    weight = torch.randn(256, device="cuda")
    for _ in range(4):
        x = torch.randn(8, 256, device="cuda")
        y = step(x, weight)  # the last result is still alive when the next call starts
        torch.testing.assert_close(y, reference(x * 2, weight))


@pytest.mark.parametrize("use", ["copy", "operator"])
def test_a_jax_array_can_be_donated_as_soon_as_a_call_returns(demo, jax, use):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    state, weight = step(jax.numpy.zeros((4096, 4096))), jax.numpy.ones(4096)
    snapshot = nd.empty(state.shape, device="cuda:0")
    for _ in range(100):
        nd.copyto(snapshot, state if use == "copy" else demo.rms_norm(state, weight))
        donated, state = state, step(state)
        assert donated.is_deleted()
    seen = np.asarray(nd.asarray(snapshot, device="cpu"))
    np.testing.assert_allclose(seen, 100 if use == "copy" else 1, rtol=1e-4)
    assert state[0, 0] == 101


@pytest.mark.parametrize("owner", ["ndport", "jax"])
def test_donating_an_import_leaves_read_only_memory_alone(jax, owner):
    if owner == "jax":
        readonly = nd.asarray(jax.numpy.ones(SIZE))
    else:
        readonly = nd.ones(SIZE, device="cuda:0").broadcast_to((1, SIZE))
    assert readonly.readonly
    result = jax.jit(lambda x: x + 1, donate_argnums=0)(nd.convert(readonly, "jax"))
    assert np.asarray(result).sum() == 2 * SIZE
    assert np.asarray(nd.asarray(readonly, device="cpu")).sum() == SIZE


def test_four_bit_data_reaches_jax_by_the_host(jax):
    array = nd.ones(4, "float4_e2m1fn", device="cuda:0")
    with pytest.raises(BufferError, match="device='cpu'"):
        nd.convert(array, "jax")
    assert nd.convert(nd.asarray(array, device="cpu"), "jax").tolist() == [1] * 4
