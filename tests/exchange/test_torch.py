"""torch, in and out. The last test runs all the others again on the safe route."""

import gc
import mmap
import os
import sys
import time
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch.utils import dlpack

import ndport as nd
from dtype_names import BUILTIN, TORCH_FLOAT8, sample

SAFE = bool(os.environ.get("NDPORT_SAFE_READERS"))
IMPORTERS = [nd.from_dlpack, nd.asarray, lambda x, **k: nd.convert(x, "numpy", **k)]


def test_the_route_in_use_is_reported(capsys):
    nd.show_config()
    assert f"torch reader: {'safe' if SAFE else 'fast'}" in capsys.readouterr().out


@pytest.mark.parametrize("name", [*BUILTIN, "bfloat16", *TORCH_FLOAT8])
def test_every_dtype_is_shared_both_ways(name):
    array = sample(name)
    tensor = nd.convert(array, "torch", copy=False)
    assert (tensor.dtype, tensor.data_ptr()) == (getattr(torch, name), array.ctypes.data)
    assert tensor.to(torch.complex128).tolist() == array.astype(complex).tolist()
    back = nd.convert(tensor, "numpy")
    assert (back.dtype, back.ctypes.data) == (array.dtype, array.ctypes.data)
    assert nd.DType(tensor.dtype) == nd.DType(name)


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t.permute(2, 0, 1),
        lambda t: t[1:, ::2, 3],
        lambda t: t[1, 2, 3],
        lambda t: t[:, :0],
        lambda t: t[0, 0].expand(3, 4),
    ],
)
def test_views_keep_their_layout(view):
    tensor = view(torch.arange(24.0).reshape(2, 3, 4))
    ours = nd.from_dlpack(tensor)
    assert (ours.shape, ours.tolist()) == (tensor.shape, tensor.tolist())
    assert not ours.readonly
    if tensor.numel():
        assert ours.data_ptr == tensor.data_ptr()
        used = [axis for axis in range(tensor.ndim) if tensor.shape[axis] > 1]
        assert [ours.strides[axis] for axis in used] == [tensor.stride(axis) for axis in used]
    assert torch.equal(nd.convert(ours, "torch", copy=False), tensor)
    assert torch.equal(torch.from_dlpack(ours), tensor)


def zero_tensor():
    x = torch.ones(4, requires_grad=True)
    return torch.autograd.grad(x.sgn().sum(), x)[0]


@pytest.mark.parametrize("take", IMPORTERS)
@pytest.mark.parametrize(
    ("make", "values", "reason"),
    [
        (lambda: torch.tensor([1 + 2j, 3 - 4j]).conj().imag, [-2, 4], "negative view"),
        (lambda: torch.tensor([1 + 2j]).conj(), [1 - 2j], "conjugate view"),
        (zero_tensor, [0] * 4, "zero tensor"),
        (lambda: zero_tensor()[2:], [0] * 2, "zero tensor"),
    ],
)
def test_lazy_values_are_resolved_by_a_copy(take, make, values, reason):
    assert take(make()).tolist() == values
    with pytest.raises(nd.CopyRequiredError, match=reason):
        take(make(), copy=False)


def test_lazy_values_are_right_in_copyto_and_in_lists():
    negative, out = torch.tensor([1 + 2j]).conj().imag, np.zeros(1)
    nd.copyto(out, negative)
    assert out.tolist() == nd.asarray([negative]).tolist()[0] == [-2]
    with pytest.raises(BufferError, match="resolve_neg"):
        nd.copyto(negative, out)


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner, offset=0):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, (1,), offset)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return NotImplemented


class Delegating(Wrapper):
    def __dlpack__(self, **keywords):
        return self.inner.__dlpack__(**keywords)


class PassingOn(Wrapper):
    def __dlpack__(self, **keywords):
        return super().__dlpack__(**keywords)


class Overriding(torch.Tensor):
    def __dlpack__(self, **keywords):
        return super().__dlpack__(**keywords)


def shrunk(nbytes, cls=torch.Tensor):
    tensor = torch.ones(1000).as_subclass(cls)
    tensor.untyped_storage().resize_(nbytes)
    return tensor


def quietly(make):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return make()


@pytest.mark.parametrize("take", IMPORTERS)
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.eye(2).to_sparse(), "to_dense"),
        (lambda: torch.eye(2).to_sparse_csr(), "to_dense"),
        (lambda: torch.eye(2).to_mkldnn(), "to_dense"),
        (lambda: torch.empty(2, device="meta"), "meta"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8), "dequantize"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested"),
        (lambda: torch.empty(2, dtype=torch.uint4), "view"),
        (lambda: torch.empty(2, dtype=torch.bits8), "view"),
        (lambda: torch.empty([1] * 65), "ndim"),
        (lambda: shrunk(4), "shrunk"),
        (lambda: shrunk(3996), "shrunk"),
        (lambda: shrunk(0), "shrunk"),
        (lambda: shrunk(4, Overriding), "shrunk"),
        (lambda: Wrapper(torch.ones(4)), "wrapper"),
        (lambda: Wrapper(torch.ones(4), 2), "wrapper"),
        (lambda: PassingOn(torch.ones(4), 2), "wrapper"),
        (lambda: torch.ones(2, requires_grad=True), r"detach\(\)"),
        (lambda: torch.nn.Parameter(torch.ones(2)), r"detach\(\)"),
    ],
)
def test_what_has_no_plain_memory_gets_a_short_error(take, make, words):
    tensor = quietly(make)
    with pytest.raises(BufferError, match=words) as caught:
        take(tensor)
    assert len(str(caught.value)) < 250


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize, torch.func.grad])
def test_a_tensor_inside_a_transform_is_refused(transform):
    with pytest.raises(BufferError, match="transform|grad"):
        transform(nd.from_dlpack)(torch.ones(2, 2))


@pytest.mark.parametrize("take", [*IMPORTERS, lambda x: nd.copyto(x, 0)])
def test_a_forward_mode_tangent_is_not_dropped(take):
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2))
        with pytest.raises(BufferError, match="tangent"):
            take(dual)
        assert nd.from_dlpack(dual.detach()).tolist() == [1, 1]


def test_subclasses_are_read_as_they_ask():
    assert nd.from_dlpack(Delegating(torch.arange(2.0))).tolist() == [0, 1]
    negative = torch.tensor([2j]).conj().imag
    assert nd.from_dlpack(negative.as_subclass(Overriding)).tolist() == [-2]
    assert nd.from_dlpack(torch.ones(1).as_subclass(type("Plain", (torch.Tensor,), {}))).item() == 1


@pytest.mark.skipif(not hasattr(dlpack, "ReadOnlyTensorWrapper"), reason="needs torch 2.14")
def test_a_read_only_wrapper_is_read_only_memory():
    tensor = torch.arange(4.0)[1:]
    wrapper = dlpack.ReadOnlyTensorWrapper(tensor)
    ours = nd.from_dlpack(wrapper)
    assert (ours.readonly, ours.data_ptr, ours.tolist()) == (True, tensor.data_ptr(), [1, 2, 3])
    assert not nd.convert(wrapper, "numpy", copy=False).flags.writeable
    assert nd.axes(wrapper) == nd.axes(tensor)
    assert nd.zeros_like(wrapper).shape == (3,)
    with pytest.raises((BufferError, ValueError), match="read-only"):
        nd.copyto(wrapper, 0)
    with nd.Library("wrapped") as library:
        op = library.define("same(Tensor{T [n]} x) -> Tensor{T [n]}")
        library.impl("same", "CPU", lambda x: x)
        assert torch.equal(op(wrapper), tensor)
    with pytest.raises(BufferError, match="negative view"):
        nd.asarray(dlpack.ReadOnlyTensorWrapper(torch.tensor([1j]).conj().imag), copy=False)


@pytest.mark.skipif(not hasattr(torch, "bcomplex32"), reason="needs torch 2.14")
@pytest.mark.filterwarnings("ignore:.*experimental")
def test_a_dtype_that_torchs_dlpack_lacks_is_shared_both_ways():
    parts = torch.tensor([[1, 2], [3, 4], [5, 6]], dtype=torch.bfloat16)
    tensor = parts.view(torch.bcomplex32)[::2, 0]
    ours = nd.from_dlpack(tensor, copy=False)
    assert (ours.dtype, ours.tolist()) == (nd.bcomplex32, [1 + 2j, 5 + 6j])
    back = nd.convert(ours, "torch", copy=False)
    assert (back.dtype, back.data_ptr(), back.stride()) == (tensor.dtype, parts.data_ptr(), (2,))
    with nd.Library("paired") as library:
        op = library.define("same(Tensor{T [n]} x) -> Tensor{T [n]}")
        library.impl("same", "CPU", lambda x: x)
        assert op(tensor).view(torch.bfloat16).tolist() == [1, 2, 5, 6]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_tensor_that_requires_grad_is_accepted_when_grad_is_off(mode):
    weight = torch.nn.Parameter(torch.ones(2))
    with mode():
        assert nd.from_dlpack(weight).data_ptr == weight.data_ptr()
    assert nd.convert(weight, "torch", dtype=torch.float32) is weight


def test_the_storage_is_held_and_the_metadata_copied():
    tensor = torch.arange(6.0).reshape(2, 3).clone()
    storage = weakref.ref(tensor.untyped_storage())
    ours = nd.from_dlpack(tensor)
    tensor.t_()
    tensor.set_(torch.zeros(1))
    gc.collect()
    assert storage() is not None
    assert (ours.shape, ours.tolist()) == ((2, 3), [[0, 1, 2], [3, 4, 5]])
    del ours
    assert storage() is None


def read_only_map():
    return np.frombuffer(mmap.mmap(-1, 4096, prot=mmap.PROT_READ), "f4", 4)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: np.arange(6.0).reshape(2, 3)[::-1, ::-1], "negative stride"),
        (lambda: np.frombuffer(b"abcd", "u1"), "read-only"),
        (read_only_map, "read-only"),
        (lambda: np.frombuffer(bytearray(9), "f4", offset=1), "aligned"),
        (lambda: np.arange(3, dtype=">i4"), "byte order"),
    ],
)
def test_what_torch_would_mishandle_is_copied(make, reason):
    array = make()
    before = array.tolist()
    tensor = nd.convert(array, "torch")
    assert tensor.tolist() == before
    tensor += 1
    assert array.tolist() == before
    with pytest.raises(nd.CopyRequiredError, match=reason):
        nd.convert(array, "torch", copy=False)


@pytest.mark.parametrize("array", [np.ones((1, 3))[::-1], np.ones((0, 3))[:, ::-1]])
def test_a_negative_stride_that_is_never_used_is_shared(array):
    assert nd.convert(array, "torch", copy=False).tolist() == array.tolist()


def test_assume_writable_shares_read_only_memory():
    array = np.ones(2)
    array.flags.writeable = False
    assert nd.convert(array, "torch", assume_writable=True).data_ptr() == array.ctypes.data


@pytest.mark.parametrize("name", ["int4", "float6_e2m3fn", "float8_e3m4", "float4_e2m1fn"])
def test_a_dtype_that_torch_lacks_names_the_way_out(name):
    with pytest.raises(BufferError, match="astype.*view"):
        nd.convert(sample(name), "torch")


def test_float4_pairs_become_single_floats_by_view():
    pairs = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    ours = nd.from_dlpack(pairs)
    assert (ours.shape, ours.dtype.lanes, ours.nbytes) == ((1, 2), 2, 2)
    with pytest.raises(BufferError, match="view"):
        nd.convert(pairs, "numpy")
    singles = nd.convert(ours.view(nd.float4_e2m1fn), "numpy")
    assert singles.astype("f4").tolist() == [[0.5, 1, 6, -6]]
    repacked = nd.asarray(singles).astype("float4_e2m1fn").view("float4_e2m1fn_x2")
    assert nd.convert(repacked, "torch").view(torch.uint8).tolist() == [[0x21, 0xF7]]


def test_dropping_the_tensor_lets_go_of_the_array():
    array = np.ones(2)
    before = sys.getrefcount(array)
    for _ in range(1000):
        nd.convert(array, "torch")
    deadline = time.monotonic() + 10
    while sys.getrefcount(array) != before and time.monotonic() < deadline:
        time.sleep(0.001)
    assert sys.getrefcount(array) == before


def test_copyto_bumps_the_version_counter():
    x = torch.ones(2, requires_grad=True)
    saved = torch.ones(2)
    y = (x * saved).sum()
    nd.copyto(saved, 5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_axes_reads_tensors_that_cannot_be_imported():
    assert nd.axes(torch.eye(2).to_sparse()) == nd.TensorAxes("float32", "cpu", "sparse_coo", False)
    assert nd.axes(torch.ones(1, dtype=torch.bfloat16, requires_grad=True)).requires_grad
    assert str(nd.axes(torch.empty(2, device="meta")).device) == "meta"
    quantized = quietly(lambda: torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.quint8))
    assert nd.axes(quantized) == nd.TensorAxes("uint8", "cpu", "per_tensor_affine", False)
    assert nd.TensorOptions(device=torch.device("cpu"), layout=torch.strided).matches(torch.ones(1))


def test_like_factories_need_only_the_layout():
    assert nd.zeros_like(torch.ones(3, 2, requires_grad=True).T).strides == (1, 2)


@pytest.mark.skipif(SAFE, reason="this is that run")
def test_all_of_this_holds_on_the_safe_route(run_python):
    arguments = ["-q", "--tb=line", "-p", "no:cacheprovider", __file__]
    code = f"import pytest; raise SystemExit(pytest.main({arguments}))"
    assert " passed" in run_python(code, NDPORT_SAFE_READERS="1").stdout


@pytest.mark.skipif(SAFE, reason="about the fast route")
@pytest.mark.parametrize(
    ("prelude", "route"),
    [
        ("torch.Tensor.is_neg = lambda self: False", "safe (it disagreed"),
        ("torch.Tensor._cdata = 0", "safe (its tensor object has an unknown layout"),
        ("torch.set_default_device('meta'); torch.inference_mode().__enter__()", "fast"),
    ],
)
def test_the_fast_route_proves_itself_or_falls_back(run_python, prelude, route):
    code = f"""
        import torch, ndport as nd
        tensor = torch.arange(3)
        {prelude}
        assert nd.from_dlpack(tensor).tolist() == [0, 1, 2]
        nd.show_config()
    """
    assert f"torch reader: {route}" in run_python(code).stdout
