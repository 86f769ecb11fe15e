"""ndp::half and ndp::bfloat16 against NumPy and ml_dtypes."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

from ndport._build import build

SOURCE = """
#include <algorithm>
#include <iterator>
#include <ndport/half.hpp>

template <class T> void describe(double *out) {
    using limits = std::numeric_limits<T>;
    constexpr T largest = limits::max();
    T total = 256;
    total += 2, total -= 130, total *= 3, total /= 4;
    const double facts[] = {largest, limits::lowest(), limits::min(), limits::denorm_min(),
        limits::epsilon(), limits::infinity(), limits::quiet_NaN(), limits::digits,
        limits::min_exponent, limits::max_exponent, total, T(), T(3) * T(0.5) - 1};
    std::copy(std::begin(facts), std::end(facts), out);
    static_assert(sizeof(T) == 2 && std::is_trivial_v<T> && std::is_standard_layout_v<T>);
}

#define EXPORT extern "C" __attribute__((visibility("default"))) void
#define CONVERT(name, From, To) \\
    EXPORT name(const From *in, To *out, int64_t n) { std::copy(in, in + n, out); }
#define ALL(name, T)                       \\
    CONVERT(name##_to_float32, T, float)   \\
    CONVERT(float32_to_##name, float, T)   \\
    CONVERT(float64_to_##name, double, T)  \\
    CONVERT(int32_to_##name, int32_t, T)   \\
    CONVERT(int64_to_##name, int64_t, T)   \\
    EXPORT describe_##name(double *out) { describe<T>(out); }
ALL(float16, ndp::half)
ALL(bfloat16, ndp::bfloat16)
"""

pytestmark = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


@pytest.fixture(scope="module")
def library():
    return ctypes.CDLL(str(build(SOURCE, "c++")))


def assert_converts(library, values, dtype):
    got = np.empty(values.shape, dtype)
    convert = library[f"{values.dtype}_to_{got.dtype}"]
    convert(values.ctypes, got.ctypes, ctypes.c_int64(values.size))
    with np.errstate(all="ignore"):
        expected = values.astype(dtype)
        is_nan = np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(got), is_nan)
    bits = f"u{got.itemsize}"
    np.testing.assert_array_equal(got.view(bits)[~is_nan], expected.view(bits)[~is_nan])


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def test_every_value_widens_exactly(library, dtype):
    assert_converts(library, every_value(dtype), np.float32)


@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_value_and_every_tie_and_their_neighbours_round(library, dtype, wide):
    with np.errstate(all="ignore"):
        exact = every_value(dtype).astype(np.float64)
        finite = np.unique(exact[np.isfinite(exact)])
        beyond = 2 * finite[-1] - finite[-2]
        ladder = np.concatenate([[-beyond], finite, [beyond]])
        points = np.concatenate([exact, (ladder[:-1] + ladder[1:]) / 2]).astype(wide)
        around = [np.nextafter(points, wide(limit)) for limit in (-np.inf, np.inf)]
    assert_converts(library, np.concatenate([points, *around]), dtype)


@pytest.mark.parametrize("source", [np.float32, np.float64, np.int32])
def test_random_bit_patterns_round(library, dtype, source):
    assert_converts(library, np.frombuffer(np.random.default_rng(0).bytes(2**22), source), dtype)


def test_wide_integers_round_once(library, dtype):
    ties = [(odd << shift) for odd in (257, 259, 2049, 2051) for shift in range(52)]
    around = np.add.outer(ties, [-1, 0, 1]).ravel()
    assert_converts(library, np.concatenate([around, -around]), dtype)


def test_limits_and_arithmetic(library, dtype):
    got = np.empty(13)
    library[f"describe_{np.dtype(dtype)}"](got.ctypes)
    info = ml_dtypes.finfo(dtype)
    extremes = [info.max, info.min, info.tiny, info.smallest_subnormal, info.eps, np.inf, np.nan]
    widths = [info.nmant + 1, info.minexp + 1, info.maxexp]
    np.testing.assert_array_equal(got, [*map(float, extremes), *widths, 96, 0, 0.5])
