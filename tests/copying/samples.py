"""The dtypes, hard values of each, and a bit-for-bit comparison."""

import functools

import ml_dtypes
import numpy as np

NUMPY_NAMES = [
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
SUB_BYTE = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}
FLOAT8 = [
    f"float8_{suffix}"
    for suffix in (
        "e3m4",
        "e4m3",
        "e4m3b11fnuz",
        "e4m3fn",
        "e4m3fnuz",
        "e5m2",
        "e5m2fnuz",
        "e8m0fnu",
    )
]
NAMES = [*NUMPY_NAMES, "bfloat16", *FLOAT8, *SUB_BYTE, "complex32", "bcomplex32"]
INTEGERS = [name for name in NAMES if "int" in name]
FLOATS = [name for name in NAMES if "float" in name]
PARTS = {
    "complex32": "float16",
    "bcomplex32": "bfloat16",
    "complex64": "float32",
    "complex128": "float64",
}


def dtype(name):
    return np.dtype(name if name in NUMPY_NAMES else getattr(ml_dtypes, name))


def random_bits(name, shape, seed=0):
    """Every bit pattern is as likely as any other, except that bools are 0 or 1."""
    size = int(np.prod(shape)) * dtype(name).itemsize
    limit = 2 if name == "bool" else 256
    raw = np.random.default_rng(seed).integers(0, limit, size, dtype=np.uint8)
    return raw.view(dtype(name)).reshape(shape)


def around(points):
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@functools.cache
def turning_points(name):
    """The values of a narrow float, the ties between them and the one at which it overflows."""
    grid = hard_values(name).astype(np.float64)
    grid = np.unique(np.abs(grid[np.isfinite(grid)]))
    beyond = 2 * grid[-1] if name == "float8_e8m0fnu" else 2 * grid[-1] - grid[-2]
    grid = np.concatenate([[0], grid, [beyond]])
    return np.concatenate([grid, (grid[1:] + grid[:-1]) / 2])


def hard_floats(name):
    narrow = [other for other in FLOATS if dtype(other).itemsize <= 2]
    points = [turning_points(other) for other in narrow]
    points.append(2.0 ** np.arange(-160, 130))
    points.append([np.inf, np.nan, 1e300, 1e-300, 2.0**128 - 2.0**103, 1 + 2.0**-24])
    values = around(np.unique(np.concatenate(points)).astype(name))
    return np.concatenate([values, -values, random_bits(name, 2000)])


def hard_integers(name):
    """Powers of two, and the ties above them for each width of mantissa, give or take one."""
    info = np.iinfo(name)
    values = {
        sign * ((1 << power) + (odd << power >> width) + nudge)
        for power in range(65)
        for width in (1, 2, 3, 4, 5, 8, 11, 24, 53, 70)
        for odd in (1, 3)
        for nudge in (-1, 0, 1)
        for sign in (1, -1)
    }
    inside = np.array(sorted(value for value in values if info.min <= value <= info.max), name)
    return np.concatenate([inside, random_bits(name, 2000)])


@functools.cache
def hard_values(name):
    """Every bit pattern of a type of 16 bits or fewer, spare bits included; else the hard cases."""
    size = dtype(name).itemsize
    if size <= 2:
        return np.arange(256**size, dtype=f"u{size}").view(dtype(name))
    if name in PARTS:
        halves = hard_values(PARTS[name])
        halves = np.concatenate([halves[:: len(halves) // 5000], np.zeros(500, halves.dtype)])
        others = np.random.default_rng(0).permutation(halves)
        return np.stack([halves, others], axis=1).view(dtype(name)).ravel()
    return hard_floats(name) if name in FLOATS else hard_integers(name)


def components(array):
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).ravel()
    return array.view(dtype(PARTS.get(array.dtype.name, array.dtype.name)))


def assert_same_bits(actual, expected, what=""):
    """Any NaN matches any other."""
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    actual, expected = components(actual), components(expected)
    word = f"u{actual.itemsize}"
    wrong = np.flatnonzero(actual.view(word) != expected.view(word))
    if actual.dtype.name in FLOATS:
        wrong = wrong[~(np.isnan(actual[wrong]) & np.isnan(expected[wrong]))]
    assert wrong.size == 0, (
        f"{what}: {wrong.size} differ; at {wrong[:4]} got {actual[wrong[:4]]}, "
        f"expected {expected[wrong[:4]]}"
    )
