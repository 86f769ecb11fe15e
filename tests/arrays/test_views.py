"""Views and values. test_round_trips.py holds random views against NumPy."""

import hashlib

import numpy as np
import pytest

import ndport as nd
from dtype_names import sample

SOURCE = np.arange(12, dtype="i4").reshape(3, 4)
SOURCE.flags.writeable = False


@pytest.fixture
def array():
    return nd.asarray(SOURCE).clone()


def test_a_view_shares_memory_and_outlives_its_base():
    base = nd.zeros((2, 3))
    column = base[:, 1]
    nd.copyto(column, 7)
    assert base.tolist() == [[0, 7, 0]] * 2
    del base
    assert (column.tolist(), column.use_count) == ([7, 7], 1)


@pytest.mark.parametrize(
    ("index", "error", "words"),
    [
        (3, IndexError, "out of range"),
        ((0, -5), IndexError, "axis 1"),
        (2**70, IndexError, "int"),
        ((0, 0, 0), IndexError, "3 indices"),
        ((..., ...), IndexError, "ellipsis"),
        ((None,) * 63, IndexError, "64"),
        ((None,) * 500, IndexError, "500"),
        (slice(None, None, 0), ValueError, "zero"),
        ([0], TypeError, "list"),
        (True, TypeError, "bool"),
        (np.array([1]), TypeError, "ndarray"),
        (1.0, TypeError, "float"),
    ],
)
def test_a_bad_index_is_named(array, index, error, words):
    with pytest.raises(error, match=words):
        array[index]


def test_extreme_slices(array):
    for index in (slice(None, None, 2**70), slice(-(2**70), 2**70, -(2**70)), np.int8(1)):
        assert array[index].tolist() == SOURCE[index].tolist()


def test_reshape_is_a_view_or_an_error(array):
    assert array.reshape(2, -1).data_ptr == array.data_ptr
    with pytest.raises(ValueError, match=r"contiguous\(\)"):
        array.T.reshape(12)
    for shape in [(5,), (-1, -1), (-1, 5), (-2, -6), (0, -1)]:
        with pytest.raises(ValueError, match="12 elements"):
            array.reshape(shape)


def test_transpose_checks_its_axes(array):
    assert array.transpose(-1, 0).strides == array.transpose().strides == (1, 4)
    for axes in [(0,), (0, 0), (0, 2), (-3, 0)]:
        with pytest.raises(ValueError, match="axes"):
            array.transpose(*axes)


def test_a_broadcast_is_read_only(array):
    assert array.broadcast_to((2, 3, 4)).readonly
    for shape in [(4,), (3, 5), (-1, 3, 4), (2**62, 3, 4)]:
        with pytest.raises(ValueError, match="shape"):
            array.broadcast_to(shape)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64", "complex128"])
def test_view_rescales_the_last_axis_as_numpy_does(array, dtype):
    assert array[::2].view(dtype).tolist() == SOURCE[::2].view(dtype).tolist()


def test_a_view_that_cannot_rescale_says_why(array):
    for source, words in [
        (array.T, "not contiguous"),
        (array[:, :3], "whole"),
        (array[0, 0], "no axis"),
    ]:
        with pytest.raises(ValueError, match=words):
            source.view("int64")


def test_packed_data_is_viewed_only_from_a_byte():
    packed = nd.from_buffer(b"\x21\x43\x65", (2, 3), "uint4")
    assert packed.T.tolist() == [[1, 4], [2, 5], [3, 6]]
    assert packed[:, 2].tolist() == [3, 6]
    assert packed[1, 1::-1].tolist() == [5, 4]
    for index in (1, (0, slice(1, None)), (0, 1)):
        with pytest.raises(ValueError, match="inside a byte"):
            packed[index]
    assert packed.reshape(6).view("uint8").tolist() == [0x21, 0x43, 0x65]


def test_padded_data_is_viewed_anywhere_but_never_as_pairs():
    padded = nd.asarray(sample("float4_e2m1fn", 4))
    assert padded[1:].tolist() == [2, 4, 2]
    assert padded.view("uint4").is_padded
    with pytest.raises(ValueError, match="astype"):
        padded.view("float4_e2m1fn_x2")


def test_contiguous_copies_only_when_it_must(array):
    assert array.contiguous() is array
    fortran = array.contiguous("F")
    assert (fortran.strides, fortran.tolist()) == ((1, 3), SOURCE.tolist())


def test_python_protocols(array):
    assert len(array) == 3
    assert [row.tolist() for row in array] == SOURCE.tolist()
    assert (int(array[1, 1]), float(array[1, 1]), bool(array[0, 0])) == (5, 5.0, False)
    for ambiguous in (array.item, lambda: bool(array)):
        with pytest.raises(ValueError, match="shape"):
            ambiguous()
    with pytest.raises(TypeError, match="compare"):
        _ = 1 in array


def test_the_buffer_refuses_what_its_consumer_would_misread(array):
    assert hashlib.sha1(array).digest() == hashlib.sha1(SOURCE).digest()
    assert bytes(array.T) == SOURCE.T.tobytes()
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.sha1(array.T)
    with pytest.raises(BufferError, match="uint8"):
        memoryview(array.astype("bfloat16"))


def test_repr_shows_values():
    assert repr(nd.asarray([1, 2])) == "NDArray([1, 2], shape=(2,), dtype=int64)"
    assert repr(nd.asarray(b"a")) == "NDArray([97], shape=(1,), dtype=uint8, readonly=True)"
    assert "[1.5]" in repr(nd.full(1, 1.5, "float4_e2m1fn"))
    for name in ("float32", "bfloat16", "int4"):
        assert len(repr(nd.ones((), name).broadcast_to((2**20, 2**20)))) < 500
