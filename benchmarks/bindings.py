"""A do-nothing function of three tensors, bound in the ways that a user could choose instead.

Each `nop` releases the GIL, as an operator does. The builds are kept in load_inline's cache.
"""

import importlib.util
import sysconfig
from pathlib import Path
from types import ModuleType

import numpy as np

from ndport._build import build

NUMPY = """
#include <Python.h>
#include <numpy/arrayobject.h>

static PyObject *nop(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "expected three arrays");
    for (int i = 0; i < 3; i++)
        if (!PyArray_Check(args[i])) return PyErr_Format(PyExc_TypeError, "expected an array");
    PyEval_RestoreThread(PyEval_SaveThread());
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"nop", (PyCFunction)nop, METH_FASTCALL}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "numpy_peer", NULL, -1, methods};

PyMODINIT_FUNC PyInit_numpy_peer(void) {
    import_array();
    return PyModule_Create(&module);
}
"""
NANOBIND = """
#include <nb_combined.cpp>
#include <nanobind/ndarray.h>
namespace nb = nanobind;

NB_MODULE(nanobind_peer, m) {
    using Array = const nb::ndarray<nb::ro> &;
    m.def("nop", [](Array, Array, Array) { nb::gil_scoped_release released; });
    m.def("nop_with_gil", [](Array, Array, Array) {});
}
"""
TORCH = """
#include <torch/csrc/utils/pybind.h>

PYBIND11_MODULE(torch_peer, m) {
    using Tensor = const at::Tensor &;
    m.def("nop", [](Tensor, Tensor, Tensor) { pybind11::gil_scoped_release released; });
}
"""


def extension(name: str, source: str, language: str, flags: list[str]) -> ModuleType:
    flags = [*flags, f"-I{sysconfig.get_path('include')}", "-DNDEBUG", "-w", "-Wl,-z,undefs"]
    spec = importlib.util.spec_from_file_location(name, build(source, language, flags))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def numpy_extension() -> ModuleType:
    return extension("numpy_peer", NUMPY, "c", [f"-I{np.get_include()}"])


def nanobind_extension() -> ModuleType:
    """With the flags of nanobind's release builds."""
    import nanobind

    root = Path(nanobind.include_dir()).parent
    flags = [f"-I{root / folder}" for folder in ("include", "src", "ext/robin_map/include")]
    flags += ["-DNB_COMPACT_ASSERTIONS", "-fno-strict-aliasing", "-fno-stack-protector"]
    return extension("nanobind_peer", NANOBIND, "c++", flags)


def torch_extension(name: str = "torch_peer", source: str = TORCH) -> ModuleType:
    from torch.utils import cpp_extension

    flags = [f"-I{folder}" for folder in cpp_extension.include_paths()]
    flags += [f"-L{folder}" for folder in cpp_extension.library_paths()]
    flags += ["-std=c++20", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    return extension(name, source, "c++", flags)
