"""What asarray and convert take beyond DLPack, and what their arguments ask for."""

import array
import ctypes
import mmap
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import ndport as nd


@pytest.mark.parametrize(
    ("buffer", "dtype", "readonly"),
    [
        (b"\1\2", "uint8", True),
        (bytearray(b"\1\2"), "uint8", False),
        (memoryview(b"\1\0\2")[::2], "uint8", True),
        (array.array("d", [1, 2]), "float64", False),
        (array.array("q", [1, 2]), "int64", False),
        ((ctypes.c_int16 * 2)(1, 2), "int16", False),
    ],
)
def test_buffers_are_shared(buffer, dtype, readonly):
    ours = nd.asarray(buffer, copy=False)
    assert (ours.tolist(), str(ours.dtype), ours.readonly) == ([1, 2], dtype, readonly)
    assert ours.data_ptr == np.asarray(memoryview(buffer)).ctypes.data
    with pytest.raises(AttributeError, match="asarray"):
        nd.from_dlpack(buffer)


def test_a_buffer_cannot_close_or_grow_while_shared():
    mapped, growing = mmap.mmap(-1, 16), bytearray(4)
    held = nd.asarray(mapped), nd.convert(growing, "numpy")
    with pytest.raises(BufferError):
        mapped.close()
    with pytest.raises(BufferError):
        growing.append(0)
    del held
    mapped.close()
    growing.append(0)


def test_a_big_endian_buffer_is_copied():
    assert nd.asarray((ctypes.c_int32.__ctype_be__ * 2)(1, 258)).tolist() == [1, 258]


@pytest.mark.parametrize("dtype", ["O", "i4,i4", "U2"])
def test_a_buffer_of_other_things_is_refused(dtype):
    with pytest.raises(BufferError, match="format"):
        nd.asarray(memoryview(np.zeros(2, dtype)))


def interface(**fields):
    return SimpleNamespace(__array_interface__={"version": 3, **fields})


def test_an_array_interface_is_shared():
    source = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    ours = nd.asarray(interface(**source.__array_interface__), copy=False)
    assert (ours.data_ptr, ours.tolist()) == (source.ctypes.data, source.tolist())
    on_bytes = nd.asarray(interface(shape=(2,), typestr=">u2", data=b"\0\1\0\0\2", offset=1))
    assert on_bytes.tolist() == [256, 2]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"shape": (3,)}, "needs bytes"),
        ({"strides": (-4,)}, "needs bytes"),
        ({"offset": -1}, "offset"),
        ({"shape": None}, "shape"),
        ({"strides": (4, 4)}, "strides"),
        ({"typestr": "|O8"}, "typestr"),
        ({"mask": np.ones(2, bool)}, "mask"),
        ({"data": (0, False)}, "NULL"),
    ],
)
def test_a_bad_array_interface_is_refused(fields, words):
    with pytest.raises(BufferError, match=words):
        nd.asarray(interface(**{"shape": (2,), "typestr": "<f4", "data": bytes(8), **fields}))


@pytest.mark.parametrize(
    "value",
    [True, 3, 2**63, 2.5, 1j, [], [[], []], [[1, 2], (3, 4)], range(3), [1, 2.5], np.float16(2)],
    ids=repr,
)
def test_python_values_come_out_as_in_numpy(value):
    ours, expected = nd.asarray(value), np.array(value)
    assert (ours.dtype, ours.shape) == (nd.DType(expected.dtype), expected.shape)
    assert ours.tolist() == expected.tolist()
    assert ours.is_aligned(64)
    with pytest.raises(nd.CopyRequiredError):
        nd.asarray(value, copy=False)


def test_an_ml_dtypes_scalar_keeps_its_dtype():
    ours = nd.asarray(ml_dtypes.bfloat16(1.5))
    assert (ours.dtype, ours.item()) == (nd.bfloat16, 1.5)


def test_a_list_of_arrays_keeps_their_dtype_or_widens_without_loss():
    narrow = np.ones(1, ml_dtypes.float8_e4m3fn)
    assert nd.asarray([narrow, narrow]).dtype == nd.float8_e4m3fn
    assert nd.asarray([narrow, np.int8([127])]).tolist() == [[1], [127]]


def test_integers_are_never_rounded_unasked():
    assert nd.asarray([1, 2**63 + 1]).tolist() == [1, 2**63 + 1]
    for values in ([-1, 2**63 + 1], 2**64):
        with pytest.raises(OverflowError, match="float64"):
            nd.asarray(values)
    assert nd.asarray(2**64, dtype="float64").item() == 2.0**64


def test_bad_sequences_are_refused():
    endless = []
    endless += [endless, endless]
    with pytest.raises(ValueError, match="nested"):
        nd.asarray(endless)
    with pytest.raises(ValueError, match="inhomogeneous"):
        nd.asarray([[1], [2, 3]])
    with pytest.raises(BufferError, match="mask"):
        nd.asarray([np.ma.array([1], mask=[1])])


@pytest.mark.parametrize("value", [None, "12", {1: 2}, {1}, [1, "2"], object(), np.ndarray])
def test_what_is_no_array_is_a_type_error(value):
    with pytest.raises(TypeError, match="expected an array"):
        nd.asarray(value)


def test_only_an_unmet_need_causes_a_copy():
    source = nd.convert(nd.ones((2, 3)), "numpy")
    met = nd.asarray(source, dtype="float32", order="C", align=64, device="cpu", copy=False)
    assert met.data_ptr == source.ctypes.data
    for need in ({"dtype": "float64"}, {"order": "F"}, {"align": 2**30}):
        with pytest.raises(nd.CopyRequiredError):
            nd.asarray(source, copy=False, **need)
    copied = nd.asarray(source, dtype="float16", order="F", align=4096)
    assert (copied.dtype, copied.strides, copied.data_ptr % 4096) == (nd.float16, (1, 2), 0)
    assert copied.tolist() == source.tolist()


def test_what_already_fits_is_returned_itself():
    ours, theirs = nd.ones(3), np.ones(3)
    assert nd.asarray(ours) is ours
    assert nd.convert(ours, "ndport", dtype="float32", order="F") is ours
    assert nd.convert(theirs, np.ndarray, dtype=float) is theirs
    assert nd.convert(theirs, "numpy", copy=True).ctypes.data != theirs.ctypes.data
    assert type(nd.convert(theirs, ours)) is nd.NDArray
    assert type(nd.convert(np.float32(1), "numpy")) is np.ndarray


@pytest.mark.parametrize(
    ("value", "dtype"), [([1j], "float32"), ([1.0], "int32"), ([1], "bool"), ([1.0], "bool")]
)
def test_dtype_refuses_to_change_the_kind_of_number(value, dtype):
    for source in (value, np.array(value)):
        with pytest.raises(TypeError, match="astype"):
            nd.asarray(source, dtype=dtype)


@pytest.mark.parametrize(("value", "dtype"), [(256, "uint8"), (-1, "uint64"), (8, "int4")])
def test_dtype_refuses_an_integer_that_does_not_fit(value, dtype):
    with pytest.raises(OverflowError, match=str(value)):
        nd.asarray([0, value], dtype=dtype)


def test_an_empty_list_takes_any_dtype():
    assert nd.asarray([], dtype="int8").dtype == nd.int8


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"dtype": "float33"}, TypeError, "dtype"),
        ({"order": "K"}, ValueError, "order"),
        ({"align": 3}, ValueError, "align"),
        ({"align": "8"}, TypeError, "align"),
        ({"copy": "never"}, TypeError, "copy"),
        ({"device": "moon"}, ValueError, "device"),
        ({"device": "vulkan"}, BufferError, "vulkan"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, words):
    with pytest.raises(error, match=words):
        nd.asarray(np.ones(2), **arguments)


def test_a_bad_target_lists_the_good_ones():
    with pytest.raises(ValueError, match="'torch'"):
        nd.convert(np.ones(2), "pytorch")
    with pytest.raises(TypeError, match="'torch'"):
        nd.convert(np.ones(2), list)
