"""Calling a function that does nothing with three 4x4 float32 tensors, through ndport with every
check on, and through the function's own library."""

import ctypes
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import jax_tvm_ffi
import numpy as np
import torch
import tvm_ffi
import tvm_ffi.testing

import ndport as nd
from harness import Case
from ndport._build import build

NEEDS = ["jax_tvm_ffi"]
EXTENDED = True

C_NOP = '__attribute__((visibility("default"))) void nop(float *a, float *b, float *c) {}'
MATRIX = "Tensor{float32 [m, n] contiguous}"
CHAIN = 100


def cases() -> Iterator[Case]:
    library = nd.Library("foreign_bench", replace=True)

    def define(schema: str, kernel: object) -> nd.Operator:
        op = library.define(schema)
        library.impl(op.name, "CPU", kernel)
        return op

    tvm_nop = tvm_ffi.get_global_func("testing.nop")
    nop = define("nop(Tensor a, Tensor b, Tensor c) -> ()", nd.tvm_ffi_kernel(tvm_nop))
    checked = define(
        f"checked({MATRIX} a, {MATRIX} b, {MATRIX} c) -> ()", nd.tvm_ffi_kernel(tvm_nop)
    )
    makers = {
        "NumPy": (lambda: np.ones((4, 4), np.float32), 3),
        "torch": (lambda: torch.ones(4, 4), 1.3),
        "JAX": (lambda: jnp.ones((4, 4), jnp.float32).block_until_ready(), 4),
    }
    for kind, (make, target) in makers.items():
        names = {"a": make(), "b": make(), "c": make()}
        yield Case(
            f"tvm-ffi function, {kind}",
            "nop(a, b, c)",
            {"tvm_ffi": "theirs(a, b, c)"},
            {**names, "nop": nop, "checked": checked, "theirs": tvm_nop},
            target,
            references={"checked": "checked(a, b, c)"},
            note=lambda s: f"{s['tvm_ffi'] / s['checked']:.2f}x with dtypes, shapes and layout",
            context=True,  # the operators group has these calls against faster peers
        )

    ours = define(
        f"jitted({MATRIX} a, {MATRIX} b) -> Tensor{{float32 [m, n]}}", nd.tvm_ffi_kernel(tvm_nop)
    )
    jax_tvm_ffi.register_ffi_target("foreign_bench.nop", tvm_nop, platform="cpu")
    theirs = jax.ffi.ffi_call("foreign_bench.nop", jax.ShapeDtypeStruct((4, 4), jnp.float32))
    for name, calls in {"one call": 1, f"{CHAIN} calls in one program": CHAIN}.items():

        def chain(function, calls=calls):
            def program(a, b):
                for _ in range(calls):
                    a = function(a, b)
                return a

            return jax.jit(program)

        yield Case(
            f"tvm-ffi function under jax.jit, {name}",
            "ours(a, b).block_until_ready()",
            {"jax-tvm-ffi": "theirs(a, b).block_until_ready()"},
            {**names, "ours": chain(ours), "theirs": chain(theirs)},
            0.97,
        )

    c_nop = ctypes.CDLL(str(build(C_NOP, "c"))).nop
    c_nop.argtypes, c_nop.restype = [ctypes.c_void_p] * 3, None
    names = {name: makers["NumPy"][0]() for name in "abc"}
    names["nop"] = define(f"c_nop({MATRIX} a, {MATRIX} b, {MATRIX} c) -> ()", nd.c_kernel(c_nop))
    peers = {"ctypes": "theirs(a.ctypes.data, b.ctypes.data, c.ctypes.data)"}
    names["theirs"] = c_nop
    yield Case("C function, NumPy", "nop(a, b, c)", peers, names, 5, context=True)
