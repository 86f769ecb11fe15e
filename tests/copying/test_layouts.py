"""Strides, broadcasting, overlap, byte order, packing and lanes."""

import itertools

import numpy as np
import pytest

import ndport as nd
from copying.samples import SUB_BYTE, assert_same_bits, dtype, random_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

PAIRS = [
    ("uint8", "uint8"),
    ("int16", "int16"),
    ("float32", "float32"),
    ("int64", "int64"),
    ("complex128", "complex128"),
    ("uint8", "float32"),
    ("float32", "bfloat16"),
    ("float64", "float8_e4m3fn"),
    ("float16", "complex128"),
]


def check_copy(out, values, **options):
    expected = np.broadcast_to(values, out.shape).astype(out.dtype)
    nd.copyto(out, values, **options)
    assert_same_bits(out, expected, f"{values.shape} {values.strides} to {out.strides}")


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_transposes_of_every_awkward_size(source, target):
    sizes = (1, 2, 3, 4, 5, 16, 17, 64, 67, 259)
    for shape in itertools.product(sizes, sizes):
        check_copy(np.zeros(shape[::-1], dtype(target)), random_bits(source, shape).T)


@pytest.mark.parametrize(("source", "target"), PAIRS)
@pytest.mark.parametrize("shape", [(2, 37, 70, 3), (3, 2, 2, 700), (9, 10, 11, 12)])
def test_every_order_of_axes(source, target, shape):
    values = random_bits(source, shape)
    for axes in itertools.permutations(range(4)):
        view = values.transpose(axes)
        check_copy(np.zeros(view.shape, dtype(target)), view)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_steps_and_reversals_leave_the_gaps_alone(source, target):
    values = random_bits(source, (3 * 21, 3 * 45))
    for a, b, c, d in itertools.product((1, -1, 3), (1, -1, 2, -3), (1, -2), (1, -1, 2)):
        out = random_bits(target, (2 * 21, 2 * 45), seed=1)
        expected = out.copy()
        view = values[::a, ::b][:21, :45]
        expected[::c, ::d][:21, :45] = view.astype(out.dtype)
        nd.copyto(out[::c, ::d][:21, :45], view)
        assert_same_bits(out, expected, (a, b, c, d))


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_broadcasting(source, target):
    for shape in (), (70,), (33, 1), (4, 1, 1), (4, 1, 70), (1, 33, 70):
        for order in "CF":
            check_copy(np.zeros((4, 33, 70), dtype(target), order), random_bits(source, shape))


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_copies_large_enough_for_threads(source, target):
    count = (5 << 20) // (dtype(source).itemsize + dtype(target).itemsize)
    values = np.resize(random_bits(source, 10007), (count // 1203, 1203))
    pixels = values.reshape(-1, 401, 3)
    for view in values, values[:, 1:], values.T, pixels.transpose(2, 0, 1):
        check_copy(np.zeros(view.shape, dtype(target)), view)


def at_offset(shape, name, offset):
    """Zeros that start `offset` bytes into a cache line, and the bytes before and after them."""
    size = np.prod(shape) * dtype(name).itemsize
    block = np.zeros(size + 256, np.uint8)
    start = 64 + (offset - block.ctypes.data) % 64
    return block[start : start + size].view(dtype(name)).reshape(shape), (
        block[:start],
        block[start + size :],
    )


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_long_runs_at_every_alignment(source, target):
    for count, into, out_of in itertools.product((511, 512, 575, 2113), (0, 1, 8, 48), (0, 3, 16)):
        out, margins = at_offset(count, target, into)
        values, _ = at_offset(count, source, out_of)
        values[:] = random_bits(source, count)
        check_copy(out, values)
        assert not any(map(np.any, margins))


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_batches_of_small_transposes(source, target):
    sizes = (2, 3, 4, 8, 9, 16, 19, 32)
    for rows, columns in itertools.product(sizes, sizes):
        values = random_bits(source, (2, 70, rows + 1, columns))
        for view in values[:, :, 1:].copy(), values[:, :67, 1:], values[:, ::-1, :0:-1]:
            out, margins = at_offset(view.mT.shape, target, 0)
            check_copy(out, view.mT)
            assert not any(map(np.any, margins))


@pytest.mark.parametrize(("source", "target"), PAIRS)
@pytest.mark.parametrize(("columns", "offset"), [(1088, 0), (1088, 48), (1091, 16)])
def test_transposes_larger_than_the_caches(source, target, columns, offset):
    rows = (25 << 20) // (dtype(source).itemsize + dtype(target).itemsize) // columns
    values = random_bits(source, 10007)
    picks = (np.arange(columns)[:, None] * 31 + np.arange(rows)).astype(np.int32) % values.size
    out, margins = at_offset((rows, columns), target, offset)
    nd.copyto(out, values[picks].T)
    assert_same_bits(out.T, values.astype(out.dtype)[picks], (columns, offset))
    assert not any(map(np.any, margins))


def test_the_highest_rank():
    shape = (2, 1, 1, 1, 1, 1, 1, 1) * 8
    values = np.arange(256, dtype=np.int16).reshape(shape).T
    check_copy(np.zeros(values.shape, np.float32), values)


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[:-1], x[1:]),
        lambda x: (x[:, 1:], x[:, :-1]),
        lambda x: (x, x),
        lambda x: (x, x.T),
        lambda x: (x, x[::-1, ::-1]),
        lambda x: (x[::-1], x[::-1]),
        lambda x: (x, x[:, 5]),
        lambda x: (x[:, ::2], x[:, 1::2]),
        lambda x: (x.view(np.float32), x),
        lambda x: (x.view(np.float64), x[:, :75]),
        lambda x: (x, x.view(">i4")),
    ],
)
def test_overlap_reads_the_whole_source_first(views):
    actual = np.arange(150 * 150, dtype=np.int32).reshape(150, 150)
    expected = actual.copy()
    out, values = views(expected)
    out[...] = values.copy()
    nd.copyto(*views(actual))
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (">i2", "<i2"),
        (">f4", "<f8"),
        ("<f8", ">f2"),
        (">c8", "<c16"),
        (">f4", ">c8"),
        (">u8", ">u8"),
    ],
)
def test_byte_order(source, target):
    values = (np.arange(40 * 50).reshape(40, 50) * (1 + 2j if "c" in source else 3)).astype(source)
    check_copy(np.zeros((40, 50), target), values)
    check_copy(np.zeros((50, 40), target), values.T)


def test_fields_of_a_record():
    records = np.zeros(300, [("tag", "u1"), ("x", "<f4"), ("y", ">f8")])
    records["tag"] = 7
    nd.copyto(records["x"], np.arange(300, dtype=np.int16))
    nd.copyto(records["y"], records["x"][::-1])
    assert records.tolist() == [(7, i, 299 - i) for i in range(300)]


def packed_bytes(codes, bits):
    rows = np.unpackbits(codes.reshape(-1, 1), axis=1, count=bits, bitorder="little")
    return np.packbits(rows, bitorder="little").tobytes()


@pytest.mark.parametrize(("name", "bits"), SUB_BYTE.items())
@pytest.mark.parametrize("count", [1, 2, 3, 5, 8, 255, 20001])
def test_packing_fills_each_byte_from_its_low_bit(name, bits, count):
    padded = random_bits(name, count)
    values = padded.astype(np.float32)
    codes = values.astype(padded.dtype).view(np.uint8)
    for source in padded, values:
        block = bytearray((count * bits + 7) // 8)
        packed = nd.from_buffer(block, (count,), name)
        nd.copyto(packed, source, casting="unsafe")
        assert block == packed_bytes(codes, bits)
    assert_same_bits(packed.astype("float32"), values)
    nd.copyto(padded, packed)
    assert padded.tobytes() == codes.tobytes()


@pytest.mark.parametrize(("name", "bits"), SUB_BYTE.items())
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :41],
        lambda x: x[::2, 4:7],
        lambda x: x[:, ::2],
        lambda x: x[::-1, 8::-1],
        lambda x: x[:, :40].T,
        lambda x: x[0, :1],
    ],
)
def test_packed_views_touch_only_their_own_bits(name, bits, view):
    codes = random_bits("uint8", (37, 43)) % (1 << bits)
    block = bytearray(packed_bytes(codes, bits))
    packed = view(nd.from_buffer(block, codes.shape, name))
    assert_same_bits(packed.astype("float32"), view(codes).view(dtype(name)).astype(np.float32))
    view(codes)[...] = random_bits("uint8", packed.shape, seed=1) % (1 << bits)
    nd.copyto(packed, view(codes).view(dtype(name)))
    assert block == packed_bytes(codes, bits)


def test_vectors_are_cast_lane_by_lane():
    values = np.arange(5 * 6 * 3, dtype=np.int16).reshape(5, 6, 3)
    vectors = nd.from_buffer(values, (5, 6), "int16_x3")
    for name in "int16", "float32":
        out = np.zeros((6, 5, 3), name)
        nd.copyto(nd.from_buffer(out, (6, 5), f"{name}_x3"), vectors.T)
        assert np.array_equal(out, values.transpose(1, 0, 2))


def test_float4_pairs_widen_to_pairs():
    pairs = nd.from_buffer(bytes([0x21, 0xF7]), (2,), "float4_e2m1fn_x2")
    assert pairs.astype("float32_x2").view("float32").tolist() == [0.5, 1, 6, -6]
    with pytest.raises(TypeError, match="lanes differ.*view"):
        pairs.astype("float32")


@pytest.mark.parametrize("step", [2, 3, 7])
@pytest.mark.parametrize(
    ("source", "target"),
    [("int64", "int32"), ("int32", "int64"), ("float64", "float32"), ("float32", "float64")],
)
def test_a_cast_between_widths_of_items_that_are_apart(source, target, step):
    numbers = np.random.default_rng(0).uniform(-(2**40), 2**40, (9, 5003))
    values = numbers.astype("int64").astype(source) if "int" in source else numbers.astype(source)
    for view in values[:, ::step], values[::-2, 1:300:step], values[:3, :200:step].T:
        assert np.array_equal(nd.asarray(view).astype(target, order="C"), view.astype(target))
        spread = np.zeros((*view.shape, 2), target)
        nd.copyto(spread[..., 0], view)
        assert np.array_equal(spread[..., 0], view.astype(target))
        assert not spread[..., 1].any()
