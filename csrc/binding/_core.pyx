# cython: language_level=3, binding=False, freethreading_compatible=True
# cython: embedsignature=True, embedsignature.format=clinic, auto_pickle=False
# cython: c_string_encoding=utf8
"""The compiled core of ndport. Its public names are exported by the package."""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.pycapsule cimport (
    PyCapsule_CheckExact, PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New,
)
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.slice cimport PySlice_Unpack
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy, memset

from c_binding cimport *
from c_core cimport *

import _thread
import os
import sys

include "arguments.pxi"
include "dtype.pxi"
include "device.pxi"
include "ndarray.pxi"
include "views.pxi"
include "values.pxi"
include "copies.pxi"
include "pickling.pxi"
include "axes.pxi"
include "factories.pxi"
include "routes.pxi"
include "interfaces.pxi"
include "sequences.pxi"
include "numpy.pxi"
include "torch.pxi"
include "jax.pxi"
include "exchange.pxi"
include "startup.pxi"

include "devices/devices.pxi"
include "ops/operators.pxi"
include "xla/xla.pxi"
include "probe/probe.pxi"
