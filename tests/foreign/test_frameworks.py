"""Foreign kernels, ours and others', from each framework: plain, differentiated and compiled."""

import ctypes
import ctypes.util
import gc
from ctypes import POINTER, c_float, c_int

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import tvm_ffi

import ndport as nd

SCALE = "(Tensor{float32 [n]} x, float k) -> Tensor{float32 [n]}"
FLOATS = POINTER(c_float)


def check_everywhere(function, reference, shapes, backend):
    """`reference` computes the same with each framework's own operators."""
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) for shape in shapes]

    def close(got, expected):
        assert type(got) is type(expected)
        got, expected = (x.detach() if isinstance(x, torch.Tensor) else x for x in (got, expected))
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)

    def loss(f):
        return lambda *xs: (f(*xs) ** 2).sum()

    close(function(*(np.asarray(nd.asarray(x, align=64)) for x in arrays)), reference(*arrays))
    torch.compiler.reset()
    for run in (loss(function), torch.compile(loss(function), fullgraph=True, backend=backend)):
        xs = [torch.tensor(x, requires_grad=True) for x in arrays]
        got, expected = run(*xs), loss(reference)(*xs)
        close(got, expected)
        for pair in zip(*(torch.autograd.grad(y, xs) for y in (got, expected)), strict=True):
            close(*pair)
    xs, every = [jnp.array(x) for x in arrays], range(len(arrays))
    for transform in (lambda f: f, jax.jit):
        close(transform(function)(*xs), reference(*xs))
        got, expected = (transform(jax.grad(loss(f), every))(*xs) for f in (function, reference))
        for pair in zip(got, expected, strict=True):
            close(*pair)


def check_scale(op, backend):
    gc.collect()
    op.register_backward(lambda grads, args, results: (op(grads[0], args[1]),))
    check_everywhere(lambda x: op(x, 3.0), lambda x: x * 3, [(37,)], backend)


@pytest.mark.parametrize(("name", "arguments"), [("scale", [0, "x", "k"]), ("scaled", ["x", "k"])])
def test_a_tvm_ffi_function(define, tvm_path, name, arguments):
    check_scale(define(SCALE, nd.tvm_ffi_kernel(tvm_path, name, arguments=arguments)), "aot_eager")


def test_a_c_function(define, c_function):
    function = c_function("scale", None, FLOATS, FLOATS, c_int, c_float)
    check_scale(define(SCALE, nd.c_kernel(function, arguments=[0, "x", "n", "k"])), "aot_eager")


def test_a_tensor_kept_under_jit_is_refused_and_does_not_dangle(define, tvm_path):
    schema = "(Tensor{float32 [n]} x) -> Tensor{float32 [1]}"
    functions = {name: nd.tvm_ffi_kernel(tvm_path, name) for name in ("keep_first", "recall")}
    keep, recall = (
        define(schema, functions["keep_first"]),
        define("() -> Tensor", functions["recall"]),
    )
    with pytest.raises(Exception, match="the kernel kept a tensor past its call"):
        jax.jit(lambda x: keep(x + 1))(jnp.zeros(1 << 22)).block_until_ready()
    jax.jit(lambda x: x + 2)(jnp.zeros(1 << 22)).block_until_ready()
    assert (np.asarray(recall()) == 1).all()


def test_a_returned_view_of_an_argument_is_copied_out_under_jit(define, tvm_path):
    kernel = nd.tvm_ffi_kernel(tvm_path, "head", arguments=["x"])
    head = define("(Tensor{float32 [n]} x) -> Tensor{float32 [1]}", kernel)
    assert jax.jit(lambda x: head(x + 1))(jnp.float32([4, 5])).tolist() == [5]


@pytest.mark.parametrize("wrap", [lambda x: x, nd.asarray, np.from_dlpack, torch.from_dlpack])
def test_a_python_callback_may_return_its_argument_under_jit(define, wrap):
    kernel = nd.tvm_ffi_kernel(tvm_ffi.convert(lambda x: wrap(x)), arguments=["x"])
    same = define("(Tensor{float32 [n]} x) -> Tensor{float32 [n]}", kernel)
    step = jax.jit(lambda x: same(x + 1))
    assert [step(jnp.float32([n, 5])).tolist() for n in (1, 2)] == [[2, 6], [3, 6]]


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.extended)]
)
def test_openblas(define, backend):
    if not (path := ctypes.util.find_library("openblas")):
        pytest.skip("needs OpenBLAS")
    sgemm = ctypes.CDLL(path).cblas_sgemm
    sgemm.restype = None
    sgemm.argtypes = [*[c_int] * 6, c_float, FLOATS, c_int, FLOATS, c_int, c_float, FLOATS, c_int]
    row_major, plain, one, zero = map(nd.Constant, (101, 111, 1.0, 0.0))
    arguments = [row_major, plain, plain, "m", "n", "k", one, "a", "k", "b", "n", zero, 0, "n"]
    matmul = define(
        "(Tensor{float32 [m, k]} a, Tensor{float32 [k, n]} b) -> Tensor{float32 [m, n]}",
        nd.c_kernel(sgemm, arguments=arguments),
    )

    @matmul.register_backward
    def backward(grads, args, results):
        grad, (a, b) = grads[0], args
        return matmul(grad, b.T), matmul(a.T, grad)

    check_everywhere(matmul, lambda a, b: a @ b, [(3, 5), (5, 7)], backend)


@pytest.mark.extended
def test_a_numba_cfunc(define):
    numba = pytest.importorskip("numba")

    @numba.cfunc("void(CPointer(float32), CPointer(float32), int64, float32)")
    def scale(y, x, n, k):
        for i in range(n):
            y[i] = k * x[i]

    ops = [
        define(SCALE, nd.c_kernel(f, arguments=[0, "x", "n", "k"])) for f in (scale.ctypes, scale)
    ]
    del scale
    check_scale(ops[0], "inductor")
    assert ops[1](np.float32([1]), 2).tolist() == [2]


@pytest.mark.extended
@pytest.mark.parametrize("ahead_of_time", [True, False])
def test_a_kernel_that_tvm_compiled_with_llvm(define, tmp_path, ahead_of_time):
    tvm = pytest.importorskip("tvm")
    from tvm import te

    n, k = te.var("n"), te.var("k", "float32")
    x = te.placeholder((n,), "float32", name="x")
    y = te.compute((n,), lambda i: x[i] * k, name="y")
    function = te.create_prim_func([x, k, y]).with_attr("global_symbol", "scale")
    compiled = tvm.compile(function, target="llvm")
    if ahead_of_time:
        compiled.export_library(str(tmp_path / "scale.so"))
        kernel = nd.tvm_ffi_kernel(tmp_path / "scale.so", "scale")
    else:
        kernel = nd.tvm_ffi_kernel(compiled.jit()["scale"])
    op = define(SCALE.replace("[n]} x", "[n] align=64} x"), kernel)
    unchecked = define("(Tensor x, float k) -> Tensor{float32 [2]}", kernel)
    del compiled, kernel
    check_scale(op, "inductor")
    with pytest.raises(TypeError, match="float32"):
        unchecked(nd.ones(2, dtype="float64"), 1)
