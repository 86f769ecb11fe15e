"""Hard inputs as arguments: the kernel sees the right values in place, or is not called."""

import array
import mmap

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import torch
import tvm_ffi

import ndport as nd
from dlpack_structs import Producer

VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)
Z = torch.tensor([1 + 2j, 3 - 4j])
FRAMEWORKS = {
    "numpy": (np.array, np.ndarray),
    "torch": (torch.tensor, torch.Tensor),
    "jax": (jnp.array, jax.Array),
    "ndport": (lambda x: nd.asarray(x, copy=True), nd.NDArray),
    "tvm_ffi": (lambda x: tvm_ffi.from_dlpack(np.array(x)), (tvm_ffi.Tensor, nd.NDArray)),
}


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError(func)


def shrunk():
    x = torch.ones(1000)
    x.untyped_storage().resize_(4)
    return x


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_results_come_back_in_the_callers_framework(native, define, name):
    make, kind = FRAMEWORKS[name]
    in_python = define("f(Tensor x) -> Tensor", lambda x: torch.tensor(x.tolist()) * 3)
    for result in (native.scale(make(VALUES[0]), k=3), in_python(make(VALUES[0]))):
        assert isinstance(result, kind)
        assert np.from_dlpack(result).tolist() == (3 * VALUES[0]).tolist()


@pytest.mark.parametrize(
    "x",
    [
        VALUES[::-1, ::-2],
        VALUES.T,
        np.broadcast_to(VALUES[0], (3, 6)),
        VALUES[:0],
        VALUES[1, 2, ...],
        VALUES.astype(ml_dtypes.bfloat16),
        VALUES.astype(ml_dtypes.float8_e4m3fn),
        torch.tensor(VALUES)[1:, ::2],
        torch.tensor(VALUES).bfloat16().T,
        torch.tensor(VALUES[0]).expand(3, 6),
        torch.nn.Parameter(torch.tensor(VALUES), requires_grad=False),
        jnp.array(VALUES),
        jnp.array(VALUES, jnp.bfloat16),
    ],
    ids=lambda x: f"{type(x).__name__}-{x.dtype}-{tuple(x.shape)}",
)
def test_any_layout_is_read_in_place(native, x):
    result = native.gather(x)
    assert (result.dtype, result.shape, result.tolist()) == (x.dtype, x.shape, x.tolist())
    assert native.address(x) == nd.asarray(x, copy=False).data_ptr


def test_buffers_and_arrow_arrays_are_tensors(native):
    for x in (b"\1\2", bytearray(b"\1\2"), array.array("i", [1, 2]), pa.array([0, 1, 2])[1:]):
        assert native.gather(x).tolist() == [1, 2]


def test_size_one_axes_and_empty_arrays_are_contiguous(native):
    assert native.scale(VALUES[:1, 1]).tolist() == [2]
    assert native.scale(torch.ones(0, 2)[:, 0]).shape == (0,)


@pytest.mark.filterwarnings("ignore:.*quantized tensor creation")
@pytest.mark.parametrize(
    ("make", "way_out"),
    [
        (lambda: Z.conj().imag, "resolve_neg"),
        (Z.conj, "resolve_conj"),
        (lambda: torch._efficientzerotensor(3), "clone"),
        (lambda: torch._efficientzerotensor(3)[2:], "clone"),
        (lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (3,)), "plain tensors"),
        (lambda: torch.ones(3).to_sparse(), "to_dense"),
        (lambda: torch.ones(3, device="meta"), "placeholder"),
        (lambda: torch.quantize_per_tensor(torch.ones(3), 1.0, 0, torch.qint8), "dequantize"),
        (shrunk, "shrunk"),
        (lambda: torch.ones(3, requires_grad=True), r"detach\(\)"),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), "filled"),
        (lambda: pa.array([1, None]), "fill_null"),
        (lambda: np.ones(3, ml_dtypes.float4_e2m1fn), "padded"),
        (lambda: np.ones(3, ">f4"), "byte order; pass nd.asarray"),
        (lambda: np.zeros(3, "f4,i1")["f0"], "byte stride .* pass nd.asarray"),
        (lambda: np.zeros(13, np.uint8)[1:].view(np.float32), "aligned to the 4 bytes"),
        (lambda: np.float32(1), "numpy.array"),
    ],
)
def test_what_cannot_be_read_in_place_is_refused_with_the_way_out(native, make, way_out):
    x = make()
    with pytest.raises(BufferError, match=f"^native::nop: .*{way_out}"):
        native.nop(VALUES, VALUES, x)
    with pytest.raises(BufferError, match=f"^native::echo_list: .*{way_out}"):
        native.echo_list([VALUES, x])


def test_the_ways_out_work(native):
    padded = np.array([1, 2, 3], ml_dtypes.float4_e2m1fn)
    packed = nd.empty(padded.shape, padded.dtype)
    nd.copyto(packed, padded)
    assert native.identity(packed).tolist() == [1, 2, 3]
    assert native.gather(nd.asarray(np.array([1, 2], ">f4"))).tolist() == [1, 2]
    odd = np.zeros(13, np.uint8)[1:].view(np.float32)
    assert native.gather(nd.asarray(odd, copy=True)).tolist() == [0, 0, 0]


def test_a_python_kernels_result_is_resolved(define):
    assert define("f() -> Tensor", lambda: Z.conj().imag)().tolist() == [-2, 4]
    with pytest.raises(BufferError, match=r"mine::g: the result: .*detach"):
        define("g() -> Tensor", lambda: torch.ones(1, requires_grad=True))()


def test_a_result_that_the_framework_cannot_hold(define):
    op = define("f(Tensor x, ScalarType t) -> Tensor", lambda x, t: nd.ones(1, t))
    with pytest.raises(TypeError, match="mine::f: result 0: JAX would narrow .* x64"):
        op(jnp.ones(1), "int64")
    with pytest.raises(BufferError, match="mine::f: result 0: torch has no .* astype"):
        op(torch.ones(1), "float8_e3m4")


def test_read_only_memory_is_never_written(native):
    page = mmap.mmap(-1, 16, access=mmap.ACCESS_READ)
    for x in (
        jnp.zeros(4),
        pa.array([0.0], pa.float32()),
        np.frombuffer(bytes(16), np.float32),
        memoryview(page).cast("f"),
        Producer((1,), legacy=True),
    ):
        with pytest.raises(ValueError, match="^native::fill: x is read-only"):
            native.fill(x, 1)
        assert not any(native.gather(x).tolist())


def test_a_written_argument_must_not_overlap_itself_or_be_a_copy(native):
    with pytest.raises(ValueError, match="x overlaps itself"):
        native.fill(torch.zeros(1).expand(3), 1)
    with pytest.raises(BufferError, match="only be exported as a copy"):
        native.fill(Producer((4,), flags=2), 1)
    x = np.zeros(4, np.float32)
    native.fill(x[::-2], 1)
    assert x.tolist() == [0, 1, 0, 1]


def test_writing_to_a_torch_tensor_bumps_its_version(native):
    weight = torch.ones(2, requires_grad=True)
    x = torch.ones(2)
    loss = (weight * x).sum()
    with pytest.raises(ValueError, match="has shape"):
        native.fill(x[None], 3)
    native.scale(x)
    assert x._version == 0
    native.fill(x, 3)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="negative"):
        native.fill(x, -1)
    assert (x.tolist(), x._version) == ([-1, -1], 2)
    with torch.inference_mode():
        assert native.fill_(torch.ones(1), 2).tolist() == [2]


def test_a_tensor_that_requires_grad_is_taken_only_when_asked(native, lib):
    x = torch.ones(2, requires_grad=True)
    for block in (torch.no_grad(), torch.inference_mode(), nd.exclude_keys("Autograd")):
        with block:
            assert native.scale(x).tolist() == [2, 2]
    with pytest.raises(TypeError, match="k is of type Tensor, expected float"):
        native.scale(x.detach(), x[0])
    with pytest.raises(BufferError, match="requires grad"):
        native.scale.call_with_key("NativeLayer", x)
    with lib.impl("native::scale", "Autograd", lambda op, keys, args: op(args[0], 5)):
        assert native.scale(x).tolist() == [5, 5]


def test_a_torch_tensors_storage_is_held_for_the_whole_call(define):
    x = torch.full((1 << 20,), 7.0)

    def kernel(view):
        x.set_(torch.zeros(1))
        return view[-1].item()

    assert define("f(Tensor x) -> float", kernel)(x) == 7


def test_a_jax_array_is_not_donated_during_a_call(define):
    x = jnp.zeros(1024) + 7

    def kernel(view):
        jax.jit(lambda a: a * 0, donate_argnums=0)(x).block_until_ready()
        return view[-1].item()

    assert define("f(Tensor x) -> float", kernel)(x) == 7


def test_a_producers_offset_and_missing_strides_are_settled(native):
    for producer in (Producer(byte_offset=8), Producer(byte_offset=8, device_type=3)):
        assert native.gather(producer).tolist() == [[2, 3, 4], [5, 6, 7]]
        assert producer.deleted == 1


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"major": 2}, BufferError),
        ({"ndim": 65}, BufferError),
        ({"shape": (-1,)}, BufferError),
        ({"shape": (2**62, 4)}, BufferError),
        ({"shape": None, "ndim": 1}, BufferError),
        ({"data": 0}, BufferError),
        ({"lanes": 0}, BufferError),
        ({"code": 99}, BufferError),
        ({"code": 17, "bits": 8}, BufferError),
        ({"device_type": 77}, NotImplementedError),
    ],
    ids=str,
)
def test_a_malformed_tensor_is_refused_and_released_once(native, fields, error):
    producers = [Producer(**fields), Producer()]
    with pytest.raises(error, match="^native::anywhere: "):
        native.anywhere(producers[0])
    with pytest.raises((error, ValueError)):
        native.nop(producers[1], producers[0], VALUES)
    assert [each.deleted for each in producers] == [2, 1]


def test_all_of_this_holds_on_the_safe_route(run_python):
    arguments = ["-q", "--tb=line", "-p", "no:cacheprovider", "-k", "not safe_route", __file__]
    code = f"import pytest; raise SystemExit(pytest.main({arguments}))"
    assert " passed" in run_python(code, NDPORT_SAFE_READERS="1").stdout
