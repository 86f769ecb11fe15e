"""What astype, copyto, dtype= and order= allow, refuse and return."""

import itertools

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import ndport as nd
from copying.samples import (
    INTEGERS,
    NAMES,
    NUMPY_NAMES,
    PARTS,
    assert_same_bits,
    dtype,
    hard_values,
)


def allowed(source, target, casting):
    out = np.zeros(1, target)
    try:
        nd.copyto(out, np.ones(1, source), casting=casting)
    except TypeError:
        assert not any(out.tobytes())
        return False
    return True


@pytest.mark.parametrize("casting", ["no", "equiv", "safe", "same_kind", "unsafe"])
def test_casting_means_what_it_does_in_numpy(casting):
    for source, target in itertools.product([*NUMPY_NAMES, ">f4", ">i2"], repeat=2):
        assert allowed(source, target, casting) == np.can_cast(source, target, casting)


def test_same_kind_agrees_with_ml_dtypes():
    for source, target in itertools.product(map(dtype, NAMES), repeat=2):
        assert allowed(source, target, "same_kind") == np.can_cast(source, target, "same_kind")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", [name for name in NAMES if dtype(name).itemsize <= 2])
def test_safe_means_that_every_value_survives(source):
    exact = hard_values(source).astype(np.float64)
    for target in NAMES:
        back = exact.astype(dtype(PARTS.get(target, target))).astype(np.float64)
        survives = np.array_equal(back, exact, equal_nan=True)
        assert allowed(dtype(source), dtype(target), "safe") == survives, target


def test_copyto_refuses_a_lossy_kind_by_default():
    with pytest.raises(TypeError, match="float64.*int32.*same_kind"):
        nd.copyto(np.zeros(2, np.int32), np.ones(2))
    with pytest.raises(ValueError, match="casting"):
        nd.copyto(np.zeros(2), np.ones(2), casting="lossy")


def test_copyto_names_shapes_that_do_not_broadcast():
    out = np.zeros((2, 3))
    with pytest.raises(ValueError, match=r"\(3, 2\).*\(2, 3\)"):
        nd.copyto(out, np.ones((3, 2)))
    with pytest.raises(ValueError, match="broadcast"):
        nd.copyto(out[:0], np.ones((2, 3)))
    assert not out.any()
    nd.copyto(out[:0], np.ones(3))
    nd.copyto(out[0], np.ones((1, 1, 3)))
    assert out.tolist() == [[1, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: np.frombuffer(bytes(16), np.float32), "read-only"),
        (lambda: jnp.zeros(4), "read-only"),
        (lambda: torch.zeros(1).expand(4), "overlaps itself"),
    ],
)
def test_copyto_refuses_a_destination_that_cannot_be_written(make, words):
    out = make()
    with pytest.raises(ValueError, match=words):
        nd.copyto(out, np.ones(4, np.float32))
    assert not np.asarray(out).any()


def test_copyto_never_writes_to_a_temporary_copy_of_its_destination():
    for out in [0.0, 0.0], np.float64(0), torch.zeros(2, dtype=torch.complex64).conj():
        with pytest.raises((TypeError, ValueError, BufferError)):
            nd.copyto(out, np.ones((), np.float32))


MAKERS = [np.array, torch.from_numpy, nd.asarray]


@pytest.mark.parametrize("make_out", MAKERS)
@pytest.mark.parametrize("make_source", [*MAKERS, jnp.asarray, memoryview])
def test_copyto_between_frameworks(make_out, make_source):
    values = np.arange(6, dtype=np.int16).reshape(2, 3)
    out = make_out(np.zeros((2, 3), np.float32))
    assert nd.copyto(out, make_source(values)) is None
    assert out.tolist() == values.tolist()


def test_copyto_resolves_a_lazy_torch_source():
    z = torch.tensor([1 + 2j, 3 - 4j])
    out = np.zeros(2, np.complex64)
    nd.copyto(out, z.conj())
    assert out.tolist() == [1 - 2j, 3 + 4j]
    nd.copyto(out, z.conj().imag)
    assert out.tolist() == [-2, 4]


def test_copyto_tells_autograd_that_a_tensor_changed():
    weight, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * saved).sum()
    nd.copyto(saved, np.zeros(2, np.float32))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_astype_allows_everything():
    assert nd.asarray(np.array([300, -1])).astype("uint8").tolist() == [44, 255]
    floats = nd.asarray(np.array([np.nan, 1e9, -1e9, -2.9]))
    assert floats.astype(np.int8).tolist() == [0, 127, -128, -2]
    assert floats.astype(torch.float8_e4m3fn, saturate=True).tolist()[1:] == [448, -448, -3]
    assert nd.asarray(np.array([1 + 2j, 3j])).astype(nd.float32).tolist() == [1, 0]
    assert nd.asarray(np.array([0, 3j])).astype("bool").tolist() == [False, True]


def test_astype_copies_unless_told_that_it_need_not():
    array = nd.asarray(np.ones((2, 3), np.float32))
    assert array.astype("float32").data_ptr != array.data_ptr
    assert array.astype("float32", copy=False).data_ptr == array.data_ptr
    assert array.astype("float32", order="C", copy=False).data_ptr == array.data_ptr


def test_astype_saturates_even_where_it_need_not_copy():
    array = nd.asarray(np.array([np.inf], np.float16))
    assert array.astype("float16", saturate=True, copy=False).tolist() == [65504]
    assert array.tolist() == [np.inf]


def test_astype_of_read_only_memory_is_writable():
    assert not nd.asarray(b"abc").astype("uint8").readonly


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_astype_of_scalars_and_empty_arrays(shape):
    values = np.full(shape, 2.5)
    assert_same_bits(nd.asarray(values).astype("float16"), values.astype(np.float16))


@pytest.mark.parametrize("order", [None, "C", "F"])
def test_order_sets_the_layout_and_none_keeps_it(order):
    values = np.arange(24, dtype=np.int16).reshape(2, 3, 4).transpose(1, 2, 0)
    expected = values.astype(np.float32, order=order or "K")
    for result in (
        nd.asarray(values).astype("float32", order=order),
        nd.asarray(values, dtype="float32", order=order),
        nd.convert(values, "numpy", dtype="float32", order=order),
        nd.convert(values, "torch", dtype="float32", order=order),
    ):
        assert_same_bits(result, expected)
        assert np.asarray(result).strides == expected.strides


CONVERTERS = [nd.asarray, lambda x, **options: nd.convert(x, "numpy", **options)]


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize(
    ("source", "target"),
    [("complex64", "float64"), ("float32", "int64"), ("bfloat16", "uint4"), ("uint8", "bool")],
)
def test_dtype_refuses_to_drop_a_kind(convert, source, target):
    with pytest.raises(TypeError, match="astype"):
        convert(np.ones(3, dtype(source)), dtype=target)


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("source", INTEGERS)
def test_dtype_takes_exactly_the_integers_that_fit(convert, source):
    own = ml_dtypes.iinfo(dtype(source))
    for target in INTEGERS:
        info = ml_dtypes.iinfo(dtype(target))
        ends = [max(own.min, info.min), min(own.max, info.max)]
        assert convert(np.array(ends, dtype(source)), dtype=target).tolist() == ends
        for value in info.min - 1, info.max + 1:
            if own.min <= value <= own.max:
                with pytest.raises(OverflowError, match=f"{value} does not fit {target}"):
                    convert(np.array([0] * 700 + [value], dtype(source))[::-1], dtype=target)


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("need", [{"dtype": "float16"}, {"order": "F"}])
def test_copy_false_refuses_a_cast_or_a_new_layout(convert, need):
    with pytest.raises(nd.CopyRequiredError):
        convert(np.ones((2, 3), np.float32), copy=False, **need)


def test_subnormals_survive_torchs_flushing_mode():
    values = np.array([1e-40])
    expected = values.astype(np.float32)
    assert torch.set_flush_denormal(True)
    try:
        result = nd.asarray(values).astype("float32")
        flushed = values.astype(np.float32)
    finally:
        torch.set_flush_denormal(False)
    assert_same_bits(result, expected)
    assert flushed[0] == 0
