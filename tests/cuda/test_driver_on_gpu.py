"""What needs a GPU but no framework. So these also run on the driver's double."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import ndport as nd

pytestmark = pytest.mark.gpu

GPU = "cuda:0"
VALUES = np.arange(1 << 12, dtype=np.int32)


@pytest.fixture(scope="module", autouse=True)
def _needs_a_gpu():
    # Asked without ndport, so that a fault of ours in starting the driver is not taken for no GPU.
    script = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
    if subprocess.run([sys.executable, "-c", script], capture_output=True).returncode:
        pytest.skip("needs a CUDA GPU")


def on_host(array):
    return np.asarray(nd.asarray(array, device="cpu"))


@pytest.mark.parametrize("device", [GPU, "cuda_managed", "cuda_host"])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "int4"])
def test_fills_have_their_values(device, dtype):
    for array, value in (
        (nd.zeros(5, dtype, device=device), 0),
        (nd.ones(5, dtype, device=device), 1),
    ):
        assert nd.asarray(array, device="cpu").tolist() == [value] * 5


@pytest.mark.parametrize("stream", [1, 2])
def test_copies_go_there_overlap_and_come_back(stream):
    with nd.use_stream(stream, GPU):
        array = nd.asarray(VALUES[::-1], device=GPU).clone()
        nd.copyto(array[1:], array[:-1])
    np.testing.assert_array_equal(on_host(array)[1:], VALUES[:0:-1])


@pytest.mark.parametrize("device", ["cuda_managed", "cuda_host"])
def test_a_host_view_never_sees_a_copy_half_done(device):
    array, shared = nd.asarray(VALUES, device=GPU), nd.zeros(VALUES.shape, "int32", device=device)
    view = np.asarray(shared)
    nd.copyto(shared, array)
    np.testing.assert_array_equal(view, VALUES)
    view += 1
    nd.copyto(array, shared)
    view[:] = 0
    np.testing.assert_array_equal(on_host(array), VALUES + 1)


@pytest.mark.parametrize("device", ["cuda:0", "cuda_managed:0", "cuda_host:0"])
def test_the_driver_says_where_memory_is(device):
    owner = nd.empty(4, "int32", device=device)

    class Described:
        @property
        def __cuda_array_interface__(self):
            data = owner.data_ptr, False
            return {"version": 3, "shape": (4,), "typestr": "<i4", "data": data, "stream": 1}

    assert nd.asarray(Described()).device == device


def test_no_memory_is_a_memory_error_and_harms_nothing(run_python):
    run_python("""
        import pytest, ndport as nd
        with pytest.raises(MemoryError):
            nd.empty(1 << 42, device="cuda:0")
        assert nd.asarray(nd.ones(2, device="cuda:0"), device="cpu").tolist() == [1, 1]
    """)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_worker_forked_after_load_inline_can_use_the_gpu(run_python):
    run_python("""
        import os, ndport as nd
        source = "#include <ndport/kernel.h>\\nNDP_LIBRARY(idle, lib) { (void)lib; }"
        nd.load_inline(source, language="cuda")
        if os.fork() == 0:
            os._exit(nd.asarray(nd.ones(2, device="cuda:0"), device="cpu").tolist() != [1, 1])
        assert os.wait()[1] == 0
    """)
