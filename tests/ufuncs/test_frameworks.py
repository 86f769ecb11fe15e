"""Operators that broadcast and promote, in torch and JAX."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.test_util import check_grads
from numpy.testing import assert_array_equal

from jax_versions import enable_x64

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def multiply(in_python):
    op = in_python(
        "(Tensor{T [*s]} a, Tensor{T [*s]} b) -> Tensor{T [*s]}"
        " where T: promote(int8 | int32 | float32 | float64), s: broadcast",
        np.multiply,
    )
    op.register_backward(lambda grads, args, _: (op(grads[0], args[1]), op(grads[0], args[0])))
    op.register_jvp(lambda t, args, _: op(t[0], args[1]) + op(args[0], t[1]))
    return op


def compiled(f, **options):
    torch.compiler.reset()
    return torch.compile(f, fullgraph=True, backend="aot_eager", **options)


def numbered(x):
    return x + 100 * np.arange(x.size).reshape(x.mT.shape).mT


@pytest.mark.parametrize("make", [torch.tensor, jnp.array])
def test_the_first_argument_with_a_framework_decides(multiply, make):
    x = make([1.0, 2.0])
    for first in (2, 2.0, np.float32(2), [True, True]):
        y = multiply(first, x)
        assert (type(y), y.dtype) == (type(x), x.dtype)
    assert type(multiply(np.ones(2, np.float32), x)) is np.ndarray


# ---- torch ----


@pytest.mark.parametrize("shapes", [((2, 1), (3,)), ((), (2, 3)), ((2, 3), (2, 3)), ((0, 1), (2,))])
def test_torch_sums_gradients_back(multiply, native, shapes):
    args = [torch.tensor(RNG.random(shape), requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(multiply, args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(multiply, args)
    for _ in range(2):  # a second call may take a quicker way
        assert torch.autograd.gradcheck(native.dense, args)


@pytest.mark.parametrize("wrap", [lambda f: f, compiled, lambda f: compiled(f, dynamic=True)])
def test_torch_casts_gradients_back(multiply, wrap):
    def run(function):
        a = torch.linspace(1, 2, 3, dtype=torch.bfloat16, requires_grad=True)
        b = torch.tensor([[1.0], [2.0]], dtype=torch.float64, requires_grad=True)
        y = function(a, b, 0.5)
        return y, *torch.autograd.grad(y.sum(), (a, b))

    ours = run(wrap(lambda a, b, k: multiply(multiply(k, multiply(a, b)), [1, 2, 3])))
    theirs = run(lambda a, b, k: k * (a * b) * torch.tensor([1, 2, 3]))
    torch.testing.assert_close(ours, theirs)


def test_the_custom_op_broadcasts_and_promotes_too(multiply):
    custom = multiply.register_torch()
    args = torch.ones(2, 1, dtype=torch.int8), torch.ones(3, requires_grad=True)
    torch.library.opcheck(custom, args, test_utils=["test_faketensor", "test_aot_dispatch_dynamic"])
    assert torch.autograd.grad(custom(*args).sum(), args[1])[0].tolist() == [2, 2, 2]
    meta = multiply(2.0, torch.ones(2, 3, dtype=torch.int32, device="meta"))
    assert (meta.shape, meta.dtype, meta.is_meta) == ((2, 3), torch.float64, True)


def test_vmap_lines_up_items_of_different_ranks(multiply):
    a, b = torch.rand(5), torch.rand(2, 3)
    torch.testing.assert_close(torch.vmap(multiply, (0, None))(a, b), a[:, None, None] * b)
    got = jax.vmap(multiply, (0, None))(jnp.asarray(a.numpy()), jnp.asarray(b.numpy()))
    assert_array_equal(got, a[:, None, None] * b)


def test_a_traced_call_is_refused_as_a_plain_one_is(multiply):
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(ValueError, match=re.escape("b has shape (2,), which does not broadcast")):
        multiply(x, [1, 2])
    with pytest.raises(TypeError, match="cannot be cast safely"):
        multiply(x, 1j)
    with pytest.raises(OverflowError, match="b does not fit int8"):
        jax.jit(lambda x: multiply(x, 300))(jnp.ones(2, jnp.int8))
    with pytest.raises(TypeError, match="b is a traced integer, which may not fit int8"):
        jax.jit(multiply)(jnp.ones(2, jnp.int8), 300)


@pytest.mark.parametrize("wrap", [lambda f: f, compiled])
def test_out_in_torch(multiply, wrap):
    into = wrap(lambda x, out: multiply(x, 2, out=out))
    x, out = torch.arange(3.0), torch.zeros(3, 2, dtype=torch.float64).T
    assert into(x, out) is out
    assert (out.tolist(), out._version > 0) == ([[0, 2, 4]] * 2, True)
    assert into(x, x).tolist() == x.tolist() == [0, 2, 4]
    for args in [(x.clone().requires_grad_(), x), (x, x.clone().requires_grad_())]:
        with pytest.raises(Exception, match="out= would lose the gradient"):
            into(*args)
    with pytest.raises(
        Exception, match="out has shape .1,., but the result has .3,.|out_.*size=.1,"
    ):
        into(x, torch.zeros(1))
    with torch.no_grad():
        assert into(x, torch.zeros(3, requires_grad=True)).tolist() == [0, 4, 8]


def test_out_while_torch_profiles_and_casts(multiply):
    out = np.zeros(2)
    with torch.profiler.profile(), torch.autocast("cpu"):
        assert multiply([1.0, 2.0], torch.ones(2), out=out) is out
    assert out.tolist() == [1, 2]


def test_column_major_in_torch(native):
    x = RNG.random((2, 2, 3))
    ours = torch.compile(lambda x: native.number(x + 0) + 1, fullgraph=True)(torch.tensor(x))
    assert_array_equal(ours, numbered(x) + 1)
    assert_array_equal(native.number(torch.tensor(x)), numbered(x))


# ---- JAX ----


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_jax_sums_and_casts_gradients_back(multiply, wrap):
    with enable_x64():
        a, b = jnp.asarray(RNG.random((2, 1))), jnp.asarray(RNG.random(3))
        check_grads(wrap(multiply), (a, b), 2)
        slope = wrap(jax.grad(lambda a: multiply(a, b).sum()))(a.astype(jnp.float32))
        assert_array_equal(slope, np.full((2, 1), b.sum(), np.float32), strict=True)
        assert wrap(multiply)(2.0, a.astype(jnp.float32)).dtype == jnp.float32


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_without_x64_values_are_narrowed_and_a_wide_result_is_refused(multiply, native, wrap):
    x = jnp.arange(2.0)
    for other in ([2.0, 3.0], np.array([2.0, 3.0])):
        y = wrap(lambda x, other=other: multiply(x, other))(x)
        assert_array_equal(y, np.float32([0, 3]), strict=True)
    with pytest.raises(TypeError, match="the promoted dtype.*x64"):
        wrap(native.subtract)(x, x)


def test_without_x64_traced_numbers_alone_are_float32(multiply):
    for a, b in (3.0, 4.0), (3, 4.0), (3, 4):
        y = jax.jit(multiply)(a, b)
        assert (y.dtype, y) == (np.float32, 12)
    assert jax.grad(multiply)(3.0, 4.0) == 4


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_without_x64_a_variable_that_only_numbers_give_has_32_bits(in_python, wrap):
    op = in_python(
        "(Tensor{N [*s]} n, Tensor{T [*s]} x) -> Tensor{T [*s]}"
        " where N: promote(int32 | int64), T: promote(float32 | float64), s: broadcast",
        lambda n, x: np.ldexp(x, n),
    )
    assert_array_equal(wrap(lambda x: op(2, x))(jnp.ones(1)), np.float32([4]), strict=True)
    assert_array_equal(wrap(lambda n: op(n, 1.0))(jnp.arange(2)), np.float32([1, 2]), strict=True)


def test_jit_repeats_no_items_for_a_kernel_that_takes_strides(native):
    with enable_x64():
        a, b = jnp.ones((4, 3)), jnp.arange(3.0)
        mapped = jax.vmap(native.first_stride, (0, None))
        for function in (native.first_stride, mapped):
            assert not jax.jit(function)(a, b).any()
        assert (jax.jit(native.first_stride)(a, a) == 3).all()
        for op in (native.subtract, native.dense):
            for other in (b, a * b, b):
                assert_array_equal(jax.jit(op)(a, other), a - other)
            twice = jax.jit(jax.vmap(jax.vmap(op, (1, None), 1), (None, 0)))
            assert_array_equal(twice(a, b[:, None]), a - b[:, None, None])


def test_out_is_refused_in_jax(multiply):
    x = jnp.ones(2)
    with pytest.raises(ValueError, match="out is read-only"):
        multiply(x, x, out=x)
    for out in (x, np.ones(2)):
        with pytest.raises(ValueError, match="immutable"):
            jax.jit(lambda x, out=out: multiply(x, x, out=out))(x)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_column_major_in_jax(native, wrap):
    x = RNG.random((2, 2, 3))
    with enable_x64():
        for op in (native.number, native.number_):
            for _ in range(2):
                assert_array_equal(wrap(op)(jnp.asarray(x)), numbered(x))
        assert_array_equal(wrap(jax.vmap(native.number))(jnp.asarray(x)), [*map(numbered, x)])
