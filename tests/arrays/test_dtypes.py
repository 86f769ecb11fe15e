"""DType, Device, TensorAxes and TensorOptions."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import ndport as nd
from dtype_names import ALL, numpy_dtype


@pytest.mark.parametrize("name", ALL)
def test_every_spelling_of_a_dtype_agrees(name):
    ours, theirs = getattr(nd, name), numpy_dtype(name)
    assert str(ours) == ours.name == theirs.name
    for spelling in (name, theirs, theirs.type, ours, pickle.loads(pickle.dumps(ours))):
        assert nd.DType(spelling) == ours == spelling
        assert hash(nd.DType(spelling)) == hash(ours)
    assert nd.DType(ours.code, ours.bits) == ours
    if name not in ("bool", "complex64", "complex128"):
        assert ours.bits == (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(theirs).bits


def test_dtype_fields():
    assert (nd.bfloat16.code, nd.bfloat16.bits, nd.bfloat16.lanes) == (4, 16, 1)
    assert nd.DType(17, 4, 2) == nd.DType("float4_e2m1fn_x2") != nd.float4_e2m1fn
    assert (nd.DType(float), nd.DType("f4"), nd.DType(bool)) == (nd.float64, nd.float32, nd.bool)
    assert nd.float64 not in (None, 3, nd.float32, "nonsense")
    assert repr(nd.int4) == "ndport.int4"


@pytest.mark.parametrize("numbers", [(99, 8), (17, 8), (2, 32, 0), (2, 0), (-1, 8), (2, 32, 2**16)])
def test_numbers_that_are_no_dtype_are_refused(numbers):
    with pytest.raises(ValueError, match="code|bits|lanes"):
        nd.DType(*numbers)


@pytest.mark.parametrize("spelling", ["", "float32_x0", "O", str, None, 3, np.ones(1), "float32\0"])
def test_things_that_are_no_dtype_are_refused(spelling):
    with pytest.raises(TypeError, match="dtype is"):
        nd.DType(spelling)


def test_devices():
    device = nd.Device("cuda:1")
    assert device == nd.Device((2, 1)) == pickle.loads(pickle.dumps(device)) != nd.Device("cuda")
    assert (device.type, device.index, str(device)) == ("cuda", 1, "cuda:1")
    assert nd.empty(1).device == "cpu"
    assert nd.Device(str(nd.Device((77, 3)))) == (77, 3)
    for bad in ("cuda:", "cuda:-1", "gpu", "cuda:99999999999", (2, -1)):
        with pytest.raises(ValueError, match="device is"):
            nd.Device(bad)
    with pytest.raises(TypeError, match="device is"):
        nd.Device(0)


AXES = nd.TensorAxes("float16", "cpu", "strided", False)


def test_axes_can_key_a_cache():
    cache = {AXES: "kernel"}
    assert cache[nd.axes(np.ones(2, "f2"))] == cache[pickle.loads(pickle.dumps(AXES))] == "kernel"
    assert AXES.replace(device="cuda:0") not in cache
    assert AXES.replace(requires_grad=True).replace(requires_grad=False) == AXES
    assert nd.axes(np.ma.ones(2, "f2")) == nd.axes(np.ones(2, ">f2")) == AXES
    with pytest.raises(AttributeError):
        AXES.dtype = nd.float32
    with pytest.raises(TypeError, match="layout is None"):
        nd.TensorAxes("float16", "cpu", None, False)


def test_options_match_and_resolve():
    options = nd.TensorOptions(dtype=np.float16)
    assert (options.dtype, options.device) == (nd.float16, None)
    assert options.resolve() == AXES
    assert nd.TensorOptions().resolve() == AXES.replace(dtype="float32")
    assert options.matches(np.ones(1, "f2"))
    assert options.matches(AXES.replace(layout="sparse_coo"))
    assert not options.matches(np.ones(1, "f4"))


@pytest.mark.parametrize("other", [AXES, nd.TensorOptions()])
def test_options_cannot_be_compared(other):
    options = nd.TensorOptions()
    for compare in (lambda: options == other, lambda: other == options, lambda: options != other):
        with pytest.raises(TypeError, match="resolve"):
            compare()
