"""When the driver is loaded, and what happens if it is missing, broken or left behind by a fork."""

import ctypes

import numpy as np
import pytest

import ndport as nd

from .device_producers import MANAGED, Producer


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


without_driver = pytest.mark.skipif(has_driver(), reason="this machine has a CUDA driver")


def test_the_driver_is_loaded_at_first_need(run_with_double):
    script = """
import ndport as nd
loaded = lambda: "libcuda" in open("/proc/self/maps").read()
with nd.use_stream(7, "cuda:0"):
    nd.from_dlpack(nd.from_pointer(4096, (4,), "int8", device="cuda:0")[1:]).__dlpack__(stream=7)
print(loaded())
nd.empty(4, device="cuda:0")
print(loaded())
"""
    assert run_with_double(script).split() == ["False", "True"]


@without_driver
@pytest.mark.parametrize(
    "action",
    [
        lambda: nd.empty(4, device="cuda:0"),
        lambda: nd.empty(4, device="cuda_host"),
        lambda: nd.asarray(Producer(), device="cpu"),
        lambda: nd.from_dlpack(Producer()).__dlpack__(stream=7),
    ],
)
def test_without_a_driver_what_needs_one_says_so(action):
    with pytest.raises(RuntimeError, match="needs the CUDA driver.*libcuda.so.1"):
        action()


@without_driver
def test_without_a_driver_managed_memory_has_nothing_to_wait_for():
    memory = np.arange(4, dtype=np.int32)
    assert nd.from_dlpack(Producer(memory.ctypes.data, (MANAGED, 0))).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("call", ["cuInit", "cuDeviceGetCount", "cuDevicePrimaryCtxRetain"])
def test_a_driver_that_cannot_start_is_reported(run_with_double, call):
    script = f"""
import ctypes, ndport as nd
ctypes.CDLL("libcuda.so.1").double_fail(b"{call}", 1, 2, 999)
for attempt in range(2):
    try:
        nd.empty(4, device="cuda:0")
    except RuntimeError as error:
        print(error)
"""
    message = f"the CUDA driver's {call} failed with CUDA_ERROR_UNKNOWN (999): unknown error"
    assert run_with_double(script).splitlines() == [message] * 2


def test_a_driver_with_no_gpu_is_not_called_missing(run_with_double):
    script = """
import ctypes, ndport as nd
ctypes.CDLL("libcuda.so.1").double_fail(b"cuInit", 1, 1, 100)
try:
    nd.asarray([1], device="cuda:0")
except BufferError as error:
    print(error)
"""
    message = "cannot copy to cuda:0: the CUDA driver's cuInit failed with CUDA_ERROR_NO_DEVICE"
    assert run_with_double(script).startswith(message)


@pytest.mark.parametrize(
    ("before", "contexts"),
    [
        ("", "1 0"),
        ("nd.empty(4, device='cuda:1')", "0 1"),
        ("driver.cuDevicePrimaryCtxRetain(byref(c), 1), driver.cuCtxPushCurrent_v2(c)", "0 1"),
    ],
    ids=["none", "ours", "current"],
)
def test_pinning_makes_a_context_only_if_there_is_none(run_with_double, before, contexts):
    script = f"""
from ctypes import CDLL, byref, c_void_p
import ndport as nd
driver, c = CDLL("libcuda.so.1"), c_void_p()
{before}
nd.empty(0, device="cuda_host"), nd.empty(4, device="cuda_host")
print(driver.double_has_context(0) & 1, driver.double_has_context(1) & 1)
"""
    assert run_with_double(script).strip() == contexts


def test_a_forked_child_cannot_use_cuda_and_the_parent_still_can(run_with_double):
    script = """
import os, warnings, ndport as nd
warnings.simplefilter("ignore", DeprecationWarning)
device = nd.ones(2, device="cuda:0")
if os.fork() == 0:
    try:
        device.clone()
    except RuntimeError as error:
        del device
        print(error)
else:
    print(os.wait()[1], nd.asarray(device, device="cpu").tolist())
"""
    child, parent = run_with_double(script).splitlines()
    assert "forked" in child
    assert parent == "0 [1.0, 1.0]"


def test_exit_does_not_wait_for_unfinished_work(run_with_double):
    script = """
import ndport as nd
memory = nd.empty(4, device="cuda:0")
lent = nd.from_pointer(memory.data_ptr, (4,), "float32", device="cuda:0", owner=memory)
copy = lent.clone()
print(lent.use_count)
"""
    assert run_with_double(script) == "2\n"
