"""What NumPy's ufuncs cannot be asked about: schemas, layouts, copies and refusals."""

import array
import ctypes
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndport as nd
from ndport.testing import check_op

PAIR = "(Tensor{T [*s]} a, Tensor{T [*s]} b) -> Tensor{T [*s]}"


def raises(kind, message):
    return pytest.raises(kind, match=re.escape(message))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("(Tensor{[n]} x) -> Tensor{[n]} where n: broadcast", "only a *name can be broadcast"),
        ("(Tensor{[n, *s]} x) -> Tensor{[*s]} where s: broadcast", "does not come first"),
        ("(Tensor{[*s]} x) -> Tensor{[]} where s: broadcast", "result 0 has no such axis"),
        ("(Tensor{T} x) -> () where T: promote(float32", "expected ')'"),
        ("(Tensor{T} x) -> () where T: promote()", "expected a dtype"),
        ("(Tensor{T} x) -> () where T: promote(float32_x2)", "only scalar dtypes"),
        ("(Tensor{T} x, ScalarType T) -> () where T: promote(int8)", "T is an argument"),
        ("(Tensor{[n, *s] fortran} x) -> ()", "a *name must come first"),
    ],
)
def test_a_schema_that_cannot_work_is_refused(in_python, schema, message):
    with raises(ValueError, message):
        in_python(schema, None)


def test_an_operator_that_says_neither_word_stays_strict(in_python):
    op, x = in_python(PAIR + " where s: independent", np.add), np.ones((2, 3))
    for other, kind in [(1.0, TypeError), ([1.0], TypeError), (x[:1], ValueError)]:
        with pytest.raises(kind):
            op(x, other)


def test_each_word_does_only_its_own_part(in_python):
    x = np.ones((2, 3), np.float32)
    promotes = in_python(PAIR + " where T: promote(float64)", np.add)
    broadcasts = in_python(PAIR + " where s: broadcast", np.add)
    assert_array_equal(promotes(x, x.astype(int)), np.full((2, 3), 2.0), strict=True)
    assert_array_equal(broadcasts(x, [1, 2, 3]), x + np.float32([1, 2, 3]), strict=True)
    with raises(ValueError, "b has shape (1, 3)"):
        promotes(x, x[:1])
    with raises(TypeError, "b has dtype float64, expected T=float32 from a"):
        broadcasts(x, np.ones(3))


def test_numbers_take_a_fixed_dtype_if_they_fit(in_python):
    op = in_python(
        "(Tensor{int32 [*s]} n, Tensor{T [*s]} x) -> Tensor{T [*s]}"
        " where T: promote(float16 | float32), s: broadcast",
        lambda n, x: (n * x).astype(x.dtype),
    )
    assert_array_equal(op([1, 2], 0.5), np.float32([0.5, 1]), strict=True)
    with raises(OverflowError, "n does not fit int32"):
        op(2**31, 1.0)
    with raises(TypeError, "n has dtype float64, expected int32"):
        op(1.5, 1.0)
    with raises(TypeError, "x (float64) cannot be cast safely to float16 or float32"):
        op(1, np.ones(2))


@pytest.mark.parametrize(
    ("b", "kind", "message"),
    [
        (
            np.ones(4),
            ValueError,
            "b has shape (4,), which does not broadcast as [*s] with s=(2, 3)",
        ),
        ([[1, 2], [3]], ValueError, "subtract: b: the sequence is inhomogeneous"),
        ("1", TypeError, "b is of type str, expected Tensor"),
        (None, TypeError, "b is None"),
        (1j, TypeError, "a, b (float64 and a Python complex) cannot be cast safely to float64"),
        (np.ma.array([1.0], mask=True), BufferError, "mask"),
    ],
)
def test_a_refusal_names_its_cause(native, b, kind, message):
    with raises(kind, message):
        native.subtract(np.ones((2, 3)), b)


def test_the_results_are_numpys_unless_an_argument_has_a_framework(native):
    buffer = array.array("d", [1.0])
    assert type(native.subtract(3, 1)) is type(native.subtract(buffer, range(2))) is np.ndarray
    assert type(native.subtract(1.0, nd.zeros(2))) is nd.NDArray
    assert type(native.subtract(buffer, nd.zeros(2))) is nd.NDArray
    assert native.subtract(10**30, 0).tolist() == 1e30


def test_only_a_kernel_that_takes_no_strides_gets_a_copy(native):
    a, b = np.ones((4, 3)), np.arange(3.0)
    with nd.profile() as profile:
        assert not native.first_stride(a, b).any()
        assert not profile.copies
        assert_array_equal(native.subtract(a, b), native.dense(a, b))
    assert [copy.reason.split(": ")[1] for copy in profile.copies] == [
        "b is not contiguous, as the kernel needs",
        "b is broadcast",
    ]


def test_lists_of_tensors_and_optional_ones_take_part():
    with nd.Library("ufunc_lists") as lib:
        op = lib.define(
            "total(Tensor{T [*s]}[] parts, Tensor{T [*s]}? more=None) -> Tensor{T [*s]}"
            " where T: promote(int16 | float32), s: broadcast"
        )
        lib.impl("total", "CPU", lambda parts, more: np.sum([*parts, more], 0))
        parts = [np.ones((2, 1), np.float32), np.arange(3, dtype=np.int8), np.ones((), bool)]
        assert_array_equal(op(parts, 2), np.float32([[4, 5, 6]] * 2), strict=True)
        got = op([nd.placeholder(x.shape, x.dtype) for x in parts])
        assert (got.shape, got.dtype) == ((2, 3), nd.float32)


def test_a_written_argument_is_neither_cast_nor_broadcast(in_python):
    op = in_python(
        "(Tensor(a!){T [*s]} a, Tensor{T [*s]} b) -> Tensor(a!)"
        " where T: promote(float32 | float64), s: broadcast",
        lambda a, b: np.add(a, b, out=a),
    )
    a = np.zeros(3, np.float32)
    assert op(a, 2) is a
    with raises(TypeError, "a is written, so it is not cast"):
        op(a, np.ones(3))
    with raises(ValueError, "a has shape (3,), but it is written"):
        op(a, np.ones((2, 3), np.float32))
    assert a.tolist() == [2, 2, 2]


def test_a_kernel_may_keep_a_number_that_it_was_given(in_python):
    kept = []
    op = in_python(PAIR + " where s: broadcast", lambda a, b: kept.append(b) or a + b)
    for number in (1.5, 2.5):
        op(np.ones(2), number)
    assert [x.tolist() for x in kept] == [[1.5, 1.5], [2.5, 2.5]]


@pytest.mark.parametrize("size", [3, 5000])
def test_small_and_large_calls_on_numpys_arrays_agree(native, size):
    a = np.arange(2.0 * size).reshape(2, size)
    swapped, unaligned = (
        a.astype(">f8"),
        np.frombuffer(bytes(a.nbytes + 1), offset=1).reshape(2, -1),
    )
    for b in (
        a[::-1],
        a.astype("f4"),
        swapped,
        swapped[::-1].astype(">i2"),
        np.rec.fromarrays([a.astype("i1"), a + 1])["f1"],
        3,
        2**40,
        0.1,
        np.float64(2),
        np.float32(2),
        np.int8(2),
        True,
    ):
        for x, y in [(a, b), (b, a.T.copy().T)]:
            assert_array_equal(native.subtract(x, y), np.subtract(x, y, dtype=float), strict=True)
    for b, message in [(unaligned, "aligned"), (a.astype("M8[s]"), "DLPack")]:
        with raises(BufferError, message):
            native.subtract(a, b)
    assert native.subtract(a, a).flags.writeable


@pytest.mark.parametrize("size", [3, 5000])
def test_small_and_large_calls_get_their_scratch(size):
    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_double)] * 3)
    def kernel(x, space, y):
        for i in range(size):
            space[1] += x[i]
            y[i] = space[1]

    with nd.Library("with_scratch") as library:
        op = library.define(
            "f(Tensor{float64 [*s]} x, scratch Tensor{float64 [2] zeros} space)"
            " -> Tensor{float64 [*s]} where s: broadcast"
        )
        library.impl("f", "CPU", nd.c_kernel(kernel))
        assert_array_equal(op(np.ones(size)), np.cumsum(np.ones(size)))


def test_a_native_kernel_may_keep_a_number(native):
    kept = [native.previous(np.zeros(2), number) for number in (1.5, 2.5, 3.5)]
    assert [x.tolist() for x in kept[1:]] == [[1.5, 1.5], [2.5, 2.5]]


# ---- out= ----


def test_a_kernel_writes_straight_into_an_out_that_suits_it(native):
    a, out = np.arange(4.0), np.zeros(8)
    with nd.profile() as profile, nd.exclude_keys("Profile"):
        native.subtract(a, a[::-1].copy(), out=out[:4])
        native.subtract(a, a[::-1].copy(), out=out[::2])
    assert [copy.reason for copy in profile.copies] == [
        "ufuncs::subtract: out is not laid out as the kernel needs"
    ]


def test_any_operator_with_declared_results_takes_out(in_python):
    swap = in_python(
        "(Tensor{T [n]} a, Tensor{T [n]} b) -> (Tensor{T [n]}, Tensor{T [n]})", lambda a, b: (b, a)
    )
    a, b = np.zeros(2), np.ones(2)
    first, second = swap(a, b, out=(a, b))
    assert (first is a, second is b, a.tolist(), b.tolist()) == (True, True, [1, 1], [0, 0])
    first, second = swap(a, b, out=(None, b))
    assert (first.tolist(), second is b, b.tolist()) == ([0, 0], True, [1, 1])
    assert swap(a, b, out=None)[0] is not a
    for out, kind, message in [
        (a, TypeError, "out= must be a tuple with an array or None for each result"),
        ((a, a), ValueError, "out[1] overlaps out[0]"),
        ((a, np.ones(3)), ValueError, "out[1] has shape (3,), but the result has (2,)"),
        ((a, np.ones(2, int)), TypeError, "out[1] has dtype int64"),
        ((a, np.broadcast_to(1.0, 2)), ValueError, "out[1] is read-only"),
        ((a, [0.0, 0.0]), TypeError, "out is of type list"),
    ]:
        with raises(kind, message):
            swap(np.full(2, 7.0), np.full(2, 7.0), out=out)
        assert a.tolist() == [1, 1]


def test_out_is_refused_without_declared_results_and_left_to_a_schema_that_has_one(in_python):
    x = np.ones(2)
    with raises(TypeError, "out= needs the schema to declare"):
        in_python("(Tensor x) -> Tensor", np.negative)(x, out=x)
    own = in_python("(Tensor{T [n]} x, float out) -> Tensor{T [n]}", np.multiply)
    assert own(x, out=3).tolist() == [3, 3]


# ---- fortran ----


def numbered(x):
    return x + 100 * np.arange(x.size).reshape(x.mT.shape).mT


@pytest.mark.parametrize("shape", [(2, 3), (4, 2, 3), (2, 1, 3), (0, 2, 2)])
def test_core_axes_are_column_major_whatever_the_caller_has(native, shape):
    values = np.random.default_rng(0).random(shape)
    for x in (values, np.asfortranarray(values), values.mT.copy().mT, values[..., ::-1]):
        expected = numbered(x)
        assert_array_equal(native.number(x), expected)
        for out in (np.empty(shape), np.empty(x.mT.shape).mT):
            assert_array_equal(native.number(x, out=out), expected)
        assert native.number_(x) is x
        assert_array_equal(x, expected)


def test_what_is_column_major_already_is_not_copied(native):
    with nd.profile() as profile:
        native.number(native.number(np.ones((4, 2, 3))))
    assert [copy.reason for copy in profile.copies] == [
        "ufuncs::number: x is not column-major, as the kernel needs"
    ]


def test_check_op_understands_the_words(native, in_python):
    check_op(native.subtract, reference=np.subtract, sizes={"s": [(), (3,), (2, 3)]})
    check_op(native.number, reference=numbered, sizes={"b": [(), (2,)], "m": [1, 2], "n": 3})
    flat = in_python(
        "(Tensor{float64 [*s] strided} x) -> Tensor{float64 [*s]} where s: broadcast",
        lambda x: x + (x.size > 1 and not any(x.strides)),
    )
    with raises(AssertionError, "when x has strides (0, 0)"):
        check_op(flat, sizes={"s": [(2, 3)]})
