"""Random dtypes, shapes and strides, held against NumPy."""

import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ndport as nd
from dlpack_structs import Only
from dtype_names import ALL, BUILTIN, SUB_BYTE, numpy_dtype, sample

shapes = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


@st.composite
def arrays(draw, names=ALL):
    name, shape = draw(st.sampled_from(names)), draw(shapes)
    if name == "bool" or name in SUB_BYTE:
        array = sample(name, shape)
    else:
        dtype = numpy_dtype(name)
        noise = np.random.default_rng(draw(st.integers(0, 9))).bytes(dtype.itemsize * 625)
        array = np.ndarray(shape, dtype, bytearray(noise))
    array = array.transpose(draw(st.permutations(range(array.ndim))))
    return array[(*(draw(st.slices(side)) for side in array.shape), ...)]


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@given(arrays())
def test_sharing_keeps_everything(array):
    ours = nd.from_dlpack(nd.from_dlpack(array).__dlpack__(max_version=(1, 3)))
    back = nd.convert(ours, "numpy", copy=False)
    assert_same(back, array)
    assert ours.is_contiguous("C") == array.flags.c_contiguous
    assert ours.is_contiguous("F") == array.flags.f_contiguous
    if array.size:
        assert (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)


@given(arrays(BUILTIN))
def test_the_general_routes_agree(array):
    for source in (Only(array), memoryview(array), array.__dlpack__()):
        ours = nd.asarray(source, copy=False)
        assert_same(np.from_dlpack(ours), array)
        assert_same(np.asarray(memoryview(ours)), array)


@given(arrays(), st.sampled_from([None, "C", "F"]), st.integers(2, 5))
def test_copies_keep_the_bits(array, order, protocol):
    assert_same(nd.convert(array, "numpy", order=order, copy=True), array)
    assert_same(np.asarray(pickle.loads(pickle.dumps(nd.asarray(array), protocol))), array)


@given(arrays(["int32"]), st.data())
def test_indexing_agrees_with_numpy(array, data):
    index = data.draw(npst.basic_indices(array.shape, allow_newaxis=True))
    index = index if isinstance(index, tuple) else (index,)
    expected = array[index if ... in index else (*index, ...)]
    found = nd.asarray(array)[index]
    assert (found.shape, found.tolist()) == (expected.shape, expected.tolist())
    if expected.size:
        assert found.strides == tuple(stride // 4 for stride in expected.strides)
        assert found.data_ptr == expected.ctypes.data


@given(arrays(["int32"]), st.data())
def test_transpose_and_broadcast_agree_with_numpy(array, data):
    axes = data.draw(st.permutations(range(array.ndim)))
    shape = (2, *(3 if side == 1 else side for side in array.shape))
    ours = nd.asarray(array)
    for found, expected in [
        (ours.T, array.T),
        (ours.transpose(axes), array.transpose(axes)),
        (ours.broadcast_to(shape), np.broadcast_to(array, shape)),
    ]:
        assert_same(np.asarray(found), expected)
        assert np.asarray(found).strides == expected.strides or not array.size


@given(arrays(["int32"]), st.data())
def test_reshape_is_a_view_exactly_when_numpys_is(array, data):
    shape, left = [], array.size or 1
    for _ in range(data.draw(st.integers(0, 4))):
        shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    shape.append(-1)
    try:
        expected = array.reshape(shape, copy=False)
    except ValueError:
        expected = None
    try:
        found = np.asarray(nd.asarray(array).reshape(shape))
    except ValueError:
        assert expected is None
    else:
        assert_same(found, expected)
        steps = zip(found.shape, found.strides, expected.strides, strict=True)
        assert all(ours == theirs for side, ours, theirs in steps if side > 1 and array.size)
