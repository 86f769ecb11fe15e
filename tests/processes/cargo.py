"""What the tests send to other processes: arrays, a kernel library, and functions to run there."""

import re

import ml_dtypes
import numpy as np

import ndport as nd

SOURCE = r"""
#include <ndport/kernel.h>
#include <unistd.h>

static int scale(ndp_call *call) {
    const DLTensor *x = ndp_arg_tensor(call, 0);
    const double k = ndp_arg_float(call, 1);
    float *y = ndp_result_tensor(call, 0)->data;
    if (k == 0) return ndp_fail(call, NDP_VALUE_ERROR, "k must not be zero");
    for (int64_t i = 0; i < x->shape[0]; i++) y[i] = (float)k * ((const float *)x->data)[i];
    return NDP_OK;
}

static int stamp(ndp_call *call) {
    *(int64_t *)ndp_arg_tensor(call, 0)->data = getpid();
    return NDP_OK;
}

NDP_LIBRARY(NAMESPACE, lib) {
    ndp_def(lib, "scale(Tensor{float32 [n] contiguous} x, float k=2.0) -> Tensor{float32 [n]}");
    ndp_impl(lib, "scale", NDP_KEY_CPU, scale);
    ndp_def(lib, "scale.stamp(Tensor(a!){int64 [1]} out) -> ()");
    ndp_impl(lib, "scale.stamp", NDP_KEY_CPU, stamp);
}
"""


_libraries = []


def load(namespace):
    """Loads the kernels under a name. It returns nothing, so that it can run anywhere."""
    nd.load_inline(SOURCE.replace("NAMESPACE", namespace))


def load_as_told(message):
    """Follows the advice in the error of a worker that lacks a library."""
    nd.load_library(re.search(r"""load_library\(['"](.+?)['"]\)""", message)[1])


def read_only(values):
    values.flags.writeable = False
    return values


def samples():
    grid = np.arange(24, dtype=np.float32).reshape(4, 6)
    return {
        "dense": grid,
        "column_major": grid.T,
        "reversed_with_gaps": grid[::-1, ::2],
        "read_only": read_only(grid.copy()),
        "scalar": np.array(2**40 + 1),
        "empty": np.empty((0, 3), np.complex64),
        # Its odd size leaves whatever follows it in a shared receive buffer unaligned.
        "odd_bytes": np.arange(100_001).astype(np.uint8),
        "large": np.arange(300_000, dtype=np.float64),
        "bfloat16": grid.astype(ml_dtypes.bfloat16),
        "float4": np.array([0.5, -6, 1.5], ml_dtypes.float4_e2m1fn),
    }


def arrays():
    return {name: nd.asarray(values) for name, values in samples().items()}


def verify(received):
    """Holds arrays to the samples, in whichever process this runs, and passes them on."""
    assert received.keys() == samples().keys()
    for name, values in samples().items():
        array = received[name]
        assert type(array) is nd.NDArray, name
        assert array.readonly == (not values.flags.writeable), name
        assert array.is_aligned(values.itemsize), name
        np.testing.assert_array_equal(nd.convert(array, "numpy"), values, name, strict=True)
    return received


def stamped(operator):
    """The id of the process in which the kernel wrote to its argument."""
    out = nd.zeros((1,), "int64")
    operator(out)
    return out.item()


def overwrite(array):
    nd.copyto(array, nd.zeros(array.shape, array.dtype))
    return array


def large_copy():
    """Big enough for the copy engine's threads, which a forked child does not inherit."""
    values = np.arange(2048 * 2048, dtype=np.float32).reshape(2048, 2048).T
    return bool((nd.convert(nd.asarray(values).contiguous(), "numpy") == values).all())


def define_in_python(namespace):
    library = nd.Library(namespace)
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", "CPU", lambda x: 2 * np.asarray(x))
    _libraries.append(library)
