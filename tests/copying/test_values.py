"""Casts between every pair of dtypes, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import ndport as nd
from copying.samples import (
    FLOATS,
    INTEGERS,
    NAMES,
    PARTS,
    assert_same_bits,
    components,
    dtype,
    hard_values,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def cast(values, name, **options):
    out = np.empty(values.shape, dtype(name))
    nd.copyto(out, values, casting="unsafe", **options)
    return out


def truncated(values, name):
    """NumPy leaves NaN and values out of range to the platform; ndport defines them."""
    info = ml_dtypes.iinfo(dtype(name))
    wide = np.trunc(values.astype(np.float64))
    inside = (wide >= info.min) & (wide < info.max + 1)
    result = np.where(inside, wide, 0).astype("i8" if info.min else "u8")
    result[wide < info.min] = info.min
    result[wide >= info.max + 1] = info.max
    return result.astype(dtype(name))


def expected_cast(values, name):
    if values.dtype == bool and name != "bool":
        values = (
            values.view(np.uint8) != 0
        )  # as NumPy reads a byte above 1; ml_dtypes takes its value
    if values.dtype.name in PARTS and name not in (*PARTS, "bool"):
        values = components(values)[::2]
    if values.dtype.name in FLOATS and name in INTEGERS:
        return truncated(values, name)
    return values.astype(dtype(name))


@pytest.mark.parametrize("source", NAMES)
def test_every_cast_matches_bit_for_bit(source):
    values = hard_values(source)
    for target in NAMES:
        assert_same_bits(cast(values, target), expected_cast(values, target), f"to {target}")


@pytest.mark.parametrize("source", NAMES)
def test_a_copy_keeps_every_bit(source):
    values = hard_values(source)
    assert cast(values, source).tobytes() == values.tobytes()


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64", "float8_e5m2"])
def test_saturation_is_a_clip_to_the_largest_finite_value(source):
    values = hard_values(source)
    for target in FLOATS:
        largest = float(ml_dtypes.finfo(dtype(target)).max)
        expected = np.clip(values.astype(np.float64), -largest, largest).astype(dtype(target))
        assert_same_bits(cast(values, target, saturate=True), expected, f"to {target}")


def test_saturation_clamps_integers_and_both_halves_of_a_complex_number():
    assert cast(np.array([70000, -70000]), "float16", saturate=True).tolist() == [65504, -65504]
    assert cast(np.array([500, -500]), "float8_e4m3fn", saturate=True).tolist() == [448, -448]
    largest = float(np.finfo(np.float32).max)
    result = cast(np.array([1e300 - 1e300j, 1 + 2j]), "complex64", saturate=True)
    assert result.tolist() == [complex(largest, -largest), 1 + 2j]


@pytest.mark.parametrize("source", INTEGERS)
def test_saturation_between_integers_clamps_instead_of_wrapping(source):
    values = hard_values(source)
    exact = values.astype("u8" if source.startswith("u") else "i8")
    for target in INTEGERS:
        info = ml_dtypes.iinfo(dtype(target))
        result = cast(values, target, saturate=True).astype("i8" if info.min else "u8")
        assert np.array_equal(result, np.clip(exact, info.min, info.max)), target


@pytest.mark.parametrize("name", [name for name in NAMES if name != "float32"])
def test_every_length_and_misalignment_gives_the_same_values(name):
    wide = np.linspace(1, 6, 200, dtype=np.float32)
    for values, target in (wide, name), (expected_cast(wide, name), "float32"):
        expected = expected_cast(values, target)
        shifted = np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1)
        for length in (*range(1, 20), 31, 32, 33, 63, 64, 65, 127, 129, 200):
            block = np.full(length * expected.itemsize + 2, 0xA5, np.uint8)
            nd.copyto(block[1:-1].view(expected.dtype), shifted[:length], casting="unsafe")
            assert block.tobytes() == b"\xa5" + expected[:length].tobytes() + b"\xa5"
