"""Scalar, which keeps int, float and bool apart, and torch's names for symbolic numbers."""

import numpy as np
import pytest

import ndport as nd


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (1, 1),
        (1.0, 1.0),
        (True, True),
        (2**63 - 1, 2**63 - 1),
        (np.int8(-3), -3),
        (np.float32(0.5), 0.5),
        (np.False_, False),
    ],
)
def test_a_scalar_keeps_its_kind(define, given, expected):
    op = define("f(Scalar a, Scalar?[] b) -> (Scalar, Scalar?[])", lambda a, b: (a, b))
    assert repr(op(given, [given, None])) == repr((expected, [expected, None]))


@pytest.mark.parametrize(
    "default", ["1", "-1", "1.0", "-.5", "1e3", "-inf", "nan", "True", "False"]
)
def test_so_does_a_default(define, default):
    op = define(f"f(Scalar a={default}) -> str", repr)
    assert op() == repr(eval(default, {"inf": np.inf, "nan": np.nan}))


@pytest.mark.parametrize("given", [1j, np.complex64(1), "1", None, np.array(1), np.array(1.0), [1]])
def test_what_is_no_scalar(define, given):
    with pytest.raises(TypeError, match="^mine::f: a is .*, expected Scalar"):
        define("f(Scalar a) -> ()")(given)


def test_an_int_is_never_rounded_to_fit(define):
    with pytest.raises(OverflowError, match="a does not fit in int64"):
        define("f(Scalar a) -> ()")(2**63)


def test_symbolic_types_are_the_plain_ones(lib):
    op = lib.define("f(SymInt n, SymInt[2] s=[1, 2], SymFloat? k=None) -> Tensor{int8 [n]}")
    assert op.call_with_key("Meta", 3).shape == (3,)
    with pytest.raises(TypeError, match="n is of type float, expected int"):
        op(3.0)


def test_a_cpp_kernel():
    library = nd.load_inline(
        """
        #include <ndport/kernel.hpp>
        static ndp::Scalar next(ndp::Scalar a) {
            if (a.is_bool()) return !a.to_bool();
            return a.is_int() ? ndp::Scalar(a.to_int() + 1) : ndp::Scalar(a.to_double() + 1);
        }
        static int64_t whole(std::vector<ndp::Scalar> all) { return all.at(0).to_int(); }
        NDP_LIBRARY(scalars, lib) {
            ndp_def(lib, "next(Scalar a) -> Scalar");
            ndp::impl(lib, "next", NDP_KEY_CPU, next);
            ndp_def(lib, "whole(Scalar[] all) -> SymInt");
            ndp::impl(lib, "whole", NDP_KEY_CPU, whole);
        }
        """,
        language="c++",
    )
    assert repr([library.next(a) for a in (2**62, 1.0, True)]) == repr([2**62 + 1, 2.0, False])
    assert library.whole([4]) == 4
    with pytest.raises(TypeError, match="the Scalar is a float"):
        library.whole([4.0])
