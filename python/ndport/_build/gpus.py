"""A script that prints the compute capability of each visible GPU: 90 for 9.0.

It runs in a process of its own, because a process that has started the driver cannot fork workers
that use CUDA.
"""

import ctypes
from collections.abc import Iterator

COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76


def capabilities() -> Iterator[int]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return
    for index in range(count.value):
        if not (
            driver.cuDeviceGet(ctypes.byref(device), index)
            or driver.cuDeviceGetAttribute(ctypes.byref(major), COMPUTE_CAPABILITY_MAJOR, device)
            or driver.cuDeviceGetAttribute(ctypes.byref(minor), COMPUTE_CAPABILITY_MINOR, device)
        ):
            yield 10 * major.value + minor.value


if __name__ == "__main__":
    print(*capabilities())
