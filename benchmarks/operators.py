"""The cost of calling a native kernel from Python, on 4x4 float32 tensors with every check on."""

import importlib.util
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path

import jax.numpy as jnp
import nanobind
import numpy as np
import torch
import tvm_ffi
import tvm_ffi.testing

import ndport as nd
from harness import Case
from ndport._build import build

NANOBIND_PEER = """
#include <nb_combined.cpp>
#include <nanobind/ndarray.h>
namespace nb = nanobind;
NB_MODULE(nanobind_peer, m) { m.def("nop", [](nb::ndarray<>, nb::ndarray<>, nb::ndarray<>) {}); }
"""


def nanobind_nop() -> Callable[..., None]:
    """Built with the flags of nanobind's release builds, and kept in load_inline's cache."""
    root = Path(nanobind.include_dir()).parent
    folders = [root / "include", root / "src", root / "ext/robin_map/include"]
    flags = [f"-I{folder}" for folder in [*folders, sysconfig.get_path("include")]]
    flags += ["-DNDEBUG", "-DNB_COMPACT_ASSERTIONS", "-fno-strict-aliasing", "-w"]
    flags += ["-fno-stack-protector", "-Wl,-z,undefs"]
    spec = importlib.util.spec_from_file_location(
        "nanobind_peer", build(NANOBIND_PEER, "c++", flags)
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.nop


def cases() -> Iterator[Case]:
    bench = nd.load_inline(Path(__file__).with_suffix(".c").read_text(), language="c")
    bench.nop_with_gil.release_gil = False
    functions = {
        "nop": bench.nop,
        "nop_with_gil": bench.nop_with_gil,
        "scale": bench.scale,
        "tvm_nop": tvm_ffi.get_global_func("testing.nop"),
        "nanobind_nop": nanobind_nop(),
    }
    makers = {
        "NumPy": (lambda shape: np.ones(shape, np.float32), 4),
        "torch": (torch.ones, 1.5),
        "JAX": (lambda shape: jnp.ones(shape, jnp.float32).block_until_ready(), 4),
        "NDArray": (nd.ones, 1.2),
    }
    spaces = {}
    for kind, (make, target) in makers.items():
        names = spaces[kind] = {**functions, "weight": make((4,))}
        for ours, theirs in zip("abc", "xyz", strict=True):
            names[ours] = names[theirs] = make((4, 4))
            if kind == "NDArray":
                names[theirs] = tvm_ffi.from_dlpack(np.ones((4, 4), np.float32))
        peers = {"tvm_ffi testing.nop": "tvm_nop(x, y, z)"}
        yield Case(f"three {kind} tensors", "nop(a, b, c)", peers, names, target)
    # torch makes a storage's Python object the first time that the storage is held.
    fresh = "(empty(4, 4), empty(4, 4), empty(4, 4))"
    yield Case(
        "three new torch tensors, their making included",
        f"nop{fresh}",
        {"tvm_ffi testing.nop": f"tvm_nop{fresh}"},
        {**functions, "empty": torch.empty},
    )
    yield Case(
        "three NumPy tensors, GIL kept",
        "nop_with_gil(a, b, c)",
        {"nanobind": "nanobind_nop(a, b, c)"},
        spaces["NumPy"],
        3,
    )
    for kind, names in spaces.items():
        peers = {} if kind == "NDArray" else {f"{kind}'s own a * weight": "a * weight"}
        yield Case(f"constrained, returns a tensor: {kind}", "scale(a, weight)", peers, names)
