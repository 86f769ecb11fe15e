"""Operators that behave as ufuncs, against NumPy, SciPy and numba with the same arithmetic."""

import ctypes
import ctypes.util
import functools
import math
import runpy
from collections.abc import Callable, Iterator
from ctypes import c_double, c_float, c_int
from pathlib import Path
from typing import Any

import numba
import numpy as np
import scipy.special
from numba.extending import get_cython_function_address

import harness
import ndport as nd
from harness import Case

NEEDS = ["numba", "scipy"]
EXTENDED = True

LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
BINARY = "(Tensor{T [*s]} a, Tensor{T [*s]} b) -> Tensor{T [*s]}"
WHERE = " where T: promote(float32 | float64), s: broadcast"
rng = np.random.default_rng(0)


def libm(name: str, *types: Any) -> Any:
    return ctypes.CFUNCTYPE(*types)((name, LIBM))


def on_threads(count: int) -> Callable[[], None]:
    return functools.partial(nd.set_num_threads, count)


def rows(
    name: str,
    op: nd.Operator,
    make: Callable[[int], tuple[Any, Any]],
    ufuncs: dict[str, np.ufunc],
    threads: int,
    scalar: Callable[[Any, Any], Any],
    signature: str,
) -> Iterator[Case]:
    """`make` gives the arguments for a size, and `scalar` is the arithmetic for numba."""
    serial = {**ufuncs, "numba.vectorize": numba.vectorize([signature])(scalar).ufunc}
    parallel = {
        "numba.vectorize, parallel": numba.vectorize([signature], target="parallel")(scalar)
    }
    for size, label, count, peers, target in [
        (16, "16 elements", threads, serial, 1),
        (10**6, "a million, one thread", 1, serial, 0.95),
        (10**6, "a million, all threads", threads, serial | parallel, 0.95),
    ]:
        a, b = make(16 if harness.brief else size)
        for peer in peers.values():
            np.testing.assert_allclose(op(a, b), peer(a, b), rtol=1e-6, strict=True)
        yield Case(
            f"{name}, {label}",
            "op(a, b)",
            {peer: f"f{i}(a, b)" for i, peer in enumerate(peers)},
            {"op": op, "a": a, "b": b, **{f"f{i}": f for i, f in enumerate(peers.values())}},
            target,
            prepare=on_threads(count),
            pause=0.02 * (len(peers) > len(serial)),  # numba's threads spin after a call
        )


def pair(dtype: str) -> Callable[[int], tuple[Any, Any]]:
    return lambda size: (rng.random(size, dtype), rng.random(size, dtype))


def compiled(threads: int) -> Iterator[Case]:
    ops = nd.load_inline(Path(__file__).with_suffix(".cpp").read_text(), language="c++")
    yield from rows(
        "C++ a + b",
        ops.add,
        pair("f8"),
        {"NumPy": np.add},
        threads,
        lambda a, b: a + b,
        "f8(f8, f8)",
    )
    yield from rows(
        "C++ Lorentzian of float32 and a number",
        ops.lorentzian,
        lambda size: (rng.random(size, "f4"), np.float32(0.5)),
        {},
        threads,
        lambda x, width: width / (x * x + width * width),
        "f4(f4, f4)",
    )


def from_libm(library: nd.Library, threads: int) -> Iterator[Case]:
    hypot = library.define(f"hypot{BINARY}{WHERE}")
    functions = {
        "float32": libm("hypotf", *[c_float] * 3),
        "float64": libm("hypot", *[c_double] * 3),
    }
    library.impl("hypot", "CPU", nd.c_kernel(functions, returns=0, each="s", threads=True))
    for dtype in functions:
        yield from rows(
            f"libm's hypot of {dtype}",
            hypot,
            pair(dtype),
            {"NumPy": np.hypot},
            threads,
            lambda a, b: math.hypot(a, b),
            f"{dtype}({dtype}, {dtype})",
        )

    ldexp = library.define(f"ldexp{BINARY.replace('T [*s]} b', 'int32 [*s]} b')}{WHERE}")
    function = libm("ldexp", c_double, c_double, c_int)
    library.impl("ldexp", "CPU", nd.c_kernel(function, returns=0, each="s", threads=True))
    yield from rows(
        "libm's ldexp",
        ldexp,
        lambda size: (rng.random(size), rng.integers(9, size=size, dtype="i4")),
        {"NumPy": np.ldexp},
        threads,
        lambda a, b: function(a, b),
        "f8(f8, i4)",
    )


def from_scipy(library: nd.Library, threads: int) -> Iterator[Case]:
    """SciPy's own C function, whose second parameter is Cython's flag for skipping overrides."""
    address = get_cython_function_address("scipy.special.cython_special", "j1")
    function = ctypes.CFUNCTYPE(c_double, c_double, c_int)(address)
    options = {"arguments": ["x", nd.Constant(0)], "returns": 0, "each": "s"}
    ops = {}
    for name in ("locked", "threaded"):
        ops[name] = library.define(f"{name}(Tensor{{T [*s]}} x) -> Tensor{{T [*s]}}{WHERE}")
        library.impl(name, "CPU", nd.c_kernel(function, **options, threads=name == "threaded"))
    for size, label, name, target in [
        (16, "16 elements", "locked", 1),
        (10**6, "a million, one thread", "locked", 0.95),
        (10**6, "a million, two threads against its one", "threaded", 1.7),
    ]:
        x = np.linspace(0, 50, 16 if harness.brief else size)
        np.testing.assert_array_equal(ops[name](x), scipy.special.j1(x))
        yield Case(
            f"SciPy's j1, {label}",
            "op(x)",
            {"SciPy": "j1(x)"},
            {"op": ops[name], "x": x, "j1": scipy.special.j1},
            target,
            prepare=on_threads(min(2, threads)),
            context=name == "threaded",
        )


def solves(threads: int) -> Iterator[Case]:
    example = runpy.run_path(str(Path(__file__).parents[1] / "docs/examples/solve.py"))
    # The same kernel on the LAPACK that NumPy has loaded, which takes 64-bit integers.
    gesv = ctypes.CDLL(np._core._multiarray_umath.__file__).scipy_dgesv_64_
    integer, doubles = ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(c_double)
    gesv.argtypes = [integer, integer, doubles, integer, integer, doubles, integer, integer]
    gesv.restype = None
    with example["lib"] as library:

        def variant(name: str, function: Any, **options: bool) -> nd.Operator:
            schema = example["solve"].schema.replace("solve", name, 1).replace("float32 | ", "")
            op = library.define(schema)
            kernel = nd.c_kernel(function, arguments=example["arguments"], each="s", **options)
            library.impl(name, "CPU", kernel)
            return op

        same = variant("same", gesv)
        threaded = variant("threaded", example["functions"]["float64"], threads=True)
        a, b = rng.random((10_000, 4, 4)) + 4 * np.eye(4), rng.random((10_000, 4))
        names = {"a": a, "b": b, "columns": b[..., None], "solve": np.linalg.solve}
        for label, op, count, context in [
            ("NumPy's LAPACK, one thread", same, 1, False),
            ("the system's LAPACK, one thread", example["solve"], 1, True),
            ("the system's LAPACK, all threads against one", threaded, threads, True),
        ]:
            np.testing.assert_allclose(
                op(a, b), np.linalg.solve(a, b[..., None])[..., 0], atol=1e-12
            )
            yield Case(
                f"10,000 4x4 solves on {label}",
                "op(a, b)",
                {"numpy.linalg.solve": "solve(a, columns)"},
                {**names, "op": op},
                1,
                prepare=on_threads(count),
                context=context,
            )


def cases() -> Iterator[Case]:
    threads = nd.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    try:
        with nd.Library("ufuncs_bench") as library:
            yield from compiled(threads)
            yield from from_libm(library, threads)
            yield from from_scipy(library, threads)
            yield from solves(threads)
    finally:
        nd.set_num_threads(threads)
