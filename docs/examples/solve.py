"""A batched linear solve on the system's LAPACK, for NumPy, PyTorch and JAX, with no compiler.

On Debian, LAPACK is the package liblapack3.
"""

import ctypes
import ctypes.util

import ndport as nd

lapack = ctypes.CDLL(ctypes.util.find_library("lapack") or "liblapack.so.3")


def gesv(name, real):
    function, integer, reals = lapack[name], ctypes.POINTER(ctypes.c_int), ctypes.POINTER(real)
    function.argtypes = [integer, integer, reals, integer, integer, reals, integer, integer]
    function.restype = None
    return function


lib = nd.Library("lapack")
solve = lib.define(
    "solve(Tensor{T [*s, n, n] fortran} a, Tensor{T [*s, n]} b) -> Tensor{T [*s, n]}"
    " where T: promote(float32 | float64), s: broadcast"
)
functions = {"float32": gesv("sgesv_", ctypes.c_float), "float64": gesv("dgesv_", ctypes.c_double)}
arguments = [
    "n",
    nd.Constant(1),  # the number of right-hand sides
    nd.CopyOf("a"),  # which gesv replaces with its factors
    "a.stride(1)",
    nd.Workspace("n"),  # for the pivots
    nd.CopyOf("b", result=0),  # which gesv replaces with the solution
    "max(1, n)",
    nd.STATUS,  # positive if the matrix is singular
]
# No threads=True: OpenBLAS takes a lock in each call, so threads would slow small solves down.
lib.impl("solve", "CPU", nd.c_kernel(functions, arguments=arguments, each="s"))


@solve.register_backward
def backward(grads, args, results):
    grad_b = solve(args[0].mT, grads[0])
    return -grad_b[..., :, None] * results[0][..., None, :], grad_b


if __name__ == "__main__":
    import jax
    import torch

    matrix, sides = [[2.0, 1.0], [0.0, 4.0]], [[3.0, 4.0], [4.0, 8.0]]
    print("NumPy:", solve(matrix, sides), sep="\n")

    a = torch.tensor(matrix, requires_grad=True)
    solve(a, sides).sum().backward()
    print("torch's gradient:", a.grad, sep="\n")
    gradient = jax.jit(jax.grad(lambda a: solve(a, sides).sum()))(jax.numpy.array(matrix))
    print("JAX's gradient:", gradient, sep="\n")
