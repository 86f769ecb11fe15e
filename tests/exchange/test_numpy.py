"""NumPy arrays, in and out."""

import ctypes
import sys

import numpy as np
import pytest

import ndport as nd
from dlpack_structs import Only
from dtype_names import ALL, BUILTIN, SUB_BYTE, numpy_dtype, sample

IMPORTERS = [nd.from_dlpack, nd.asarray, lambda x, **k: nd.convert(x, "ndport", **k)]


@pytest.mark.parametrize("name", ALL)
def test_every_dtype_is_shared_both_ways(name):
    array = sample(name)
    ours = nd.from_dlpack(array, copy=False)
    assert (str(ours.dtype), ours.shape, ours.strides) == (name, (2, 4), (4, 1))
    assert ours.data_ptr == array.ctypes.data
    assert ours.is_padded == (name in SUB_BYTE)
    assert ours.tolist() == array.astype(complex).tolist()
    for back in (nd.convert(ours, "numpy", copy=False), np.asarray(ours)):
        assert (back.dtype, back.ctypes.data) == (array.dtype, array.ctypes.data)


@pytest.mark.parametrize("name", BUILTIN)
def test_the_struct_reader_agrees_with_numpys_own_export(name):
    array = sample(name, (4, 6))[::-2, 1::2]
    fast, general = nd.from_dlpack(array), nd.from_dlpack(Only(array))
    for field in ("shape", "strides", "dtype", "data_ptr", "readonly"):
        assert getattr(fast, field) == getattr(general, field)
    assert np.array_equal(np.from_dlpack(fast), array)


@pytest.mark.parametrize("name", SUB_BYTE)
def test_packed_data_is_copied_for_numpy(name):
    packed = nd.asarray(sample(name)).astype(name)
    assert (packed.is_padded, packed.nbytes) == (False, packed.dtype.bits)
    assert nd.convert(packed, "numpy").tobytes() == sample(name).tobytes()
    with pytest.raises(nd.CopyRequiredError, match="packed"):
        nd.convert(packed, "numpy", copy=False)


def uneven():
    records = np.zeros(3, [("tag", "u1"), ("value", "f4")])
    records["value"] = [1, 2, 3]
    return records["value"]


@pytest.mark.parametrize("take", IMPORTERS)
@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.array([1, 2, 3], ">f4"), "byte order"),
        (np.array([1 + 2j, 3j], ">c16"), "byte order"),
        (np.array([1, 2, 3], ">i2")[::-1], "byte order"),
        (uneven(), "multiple of the item size"),
    ],
)
def test_what_dlpack_cannot_describe_is_copied(take, array, reason):
    assert take(array).tolist() == array.tolist()
    with pytest.raises(nd.CopyRequiredError, match=reason):
        take(array, copy=False)


def test_an_uneven_stride_that_is_never_used_needs_no_copy():
    array = uneven()[1:2]
    assert nd.from_dlpack(array, copy=False).tolist() == [2.0]


def test_copy_required_error_is_both_kinds():
    assert issubclass(nd.CopyRequiredError, BufferError)
    assert issubclass(nd.CopyRequiredError, ValueError)


@pytest.mark.parametrize("take", [*IMPORTERS, lambda x: nd.convert(x, "numpy"), nd.empty_like])
def test_a_masked_array_is_refused(take):
    with pytest.raises(BufferError, match="mask"):
        take(np.ma.array([1.0, 2.0], mask=[0, 1]))


@pytest.mark.parametrize("dtype", ["O", "U3", "S3", "M8[s]", "m8[s]", "g", "V4", "i4,i4"])
def test_a_dtype_with_no_dlpack_form_is_refused(dtype):
    with pytest.raises(BufferError, match="astype"):
        nd.from_dlpack(np.zeros(2, dtype))


def test_a_misaligned_pointer_is_importable():
    array = np.frombuffer(bytearray(17), "f4", 4, offset=1)
    array[:] = [1, 2, 3, 4]
    ours = nd.from_dlpack(array, copy=False)
    assert not ours.is_aligned(4)
    assert ours.tolist() == [1, 2, 3, 4]
    assert not nd.convert(ours, "numpy", copy=False).flags.aligned


def test_read_only_survives_every_way_back():
    array = np.frombuffer(b"\1\2\3\4", "u1")
    ours = nd.from_dlpack(array)
    assert ours.readonly
    assert ours[1:].readonly
    assert memoryview(ours).readonly
    for back in (nd.convert(ours, "numpy"), np.asarray(ours), np.from_dlpack(ours)):
        with pytest.raises(ValueError, match="WRITEABLE"):
            back.flags.writeable = True
    assert not nd.from_dlpack(array, copy=True).readonly
    assert not nd.from_dlpack(array, assume_writable=True).readonly


def test_arrays_that_numpy_warns_against_writing_are_read_only():
    repeated, _ = np.broadcast_arrays(np.zeros(3), np.zeros((2, 3)))
    assert nd.from_dlpack(repeated).readonly


def test_writes_are_seen_on_both_sides():
    array = np.zeros(3)
    nd.convert(nd.from_dlpack(array), "numpy")[1] = 5
    assert array.tolist() == [0, 5, 0]


@pytest.mark.parametrize(
    "array",
    [
        np.lib.stride_tricks.as_strided(np.zeros(8), (1, 4, 1), (800, 8, -24)),
        np.zeros((4, 0, 3))[::2, :, ::-1],
    ],
)
def test_unit_axes_and_empty_arrays_are_contiguous(array):
    ours = nd.from_dlpack(array, require_contiguous=True)
    assert ours.is_contiguous("C")
    assert ours.is_contiguous("F")


def test_shape_and_strides_are_copied_at_import():
    array = np.zeros((2, 3))
    ours = nd.from_dlpack(array)
    array.resize((3, 2), refcheck=False)
    assert (ours.shape, ours.strides) == ((2, 3), (3, 1))


def test_the_producer_is_held_for_as_long_as_it_is_needed():
    array = np.zeros(3)
    before = sys.getrefcount(array)
    export = np.from_dlpack(nd.from_dlpack(array)[1:])
    assert sys.getrefcount(array) == before + 1
    del export
    assert sys.getrefcount(array) == before


def test_a_subclass_that_overrides_dlpack_is_asked():
    class Sub(np.ndarray):
        pass

    array = np.zeros(2).view(Sub)
    assert nd.from_dlpack(array).tolist() == [0, 0]
    Sub.__dlpack__ = lambda self, **k: np.ones(3).__dlpack__(**k)
    assert nd.from_dlpack(array).tolist() == [1, 1, 1]


def test_a_dead_types_reader_is_not_given_to_a_new_type():
    for turn in range(300):
        if turn % 2:
            assert nd.from_dlpack(np.ones(1).view(type("A", (np.ndarray,), {}))).item() == 1
        else:
            assert nd.from_dlpack(type("B", (Only,), {})(np.zeros(1))).item() == 0


def test_array_protocol_takes_dtype_and_copy():
    ours = nd.asarray(sample("bfloat16"))
    assert np.array(ours, dtype="i4").tolist() == sample("int32").tolist()
    assert np.array(ours).ctypes.data != ours.data_ptr
    assert np.array(ours, numpy_dtype("bfloat16"), copy=False).ctypes.data == ours.data_ptr
    with pytest.raises(ValueError, match="copy"):
        np.array(ours, dtype="f4", copy=False)


@pytest.mark.skipif(
    not hasattr(ctypes.CDLL(None), "mallinfo2") or "t" in sys.abiflags,
    reason="needs glibc's counters, and an interpreter whose objects can share our allocation",
)
@pytest.mark.counts_memory
def test_an_import_is_one_allocation_of_at_most_256_bytes(run_python):
    code = """
        import ctypes, sys, numpy as np, ndport as nd
        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = type("Info", (ctypes.Structure,), {
            "_fields_": [("before", ctypes.c_size_t * 7), ("used", ctypes.c_size_t),
                         ("after", ctypes.c_size_t * 2)]})
        array = np.zeros((2, 2, 2, 2))
        kept = [nd.from_dlpack(array)] * 10_000
        used, blocks = mallinfo().used, sys.getallocatedblocks()
        for i in range(len(kept)):
            kept[i] = nd.from_dlpack(array)
        print((mallinfo().used - used) // len(kept), sys.getallocatedblocks() - blocks)
    """
    malloc_bytes, python_blocks = map(int, run_python(code).stdout.split())
    assert 64 < malloc_bytes <= 256
    assert python_blocks < 100


def test_importing_ndport_imports_no_framework(run_python):
    code = """
        import sys, ndport as nd
        nd.asarray(b"abc").T.clone()
        nd.show_config()
        print(sorted({"numpy", "ml_dtypes", "torch", "jax"} & set(sys.modules)))
    """
    assert run_python(code).stdout.splitlines()[-1] == "[]"
