"""Launch overhead and transfer bandwidth on a CUDA GPU. Without one there are no cases."""

import importlib.util
import time
from collections.abc import Callable, Iterator

import torch

import ndport as nd
from harness import Case

KERNEL = """
extern "C" __global__ void twice(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
"""
LIBRARY = """
#include <ndport/kernel.h>

static int launch(ndp_call *call) {
    const DLTensor *x = ndp_arg_tensor(call, 0);
    const DLTensor *y = call->result_count ? ndp_result_tensor(call, 0) : ndp_arg_tensor(call, 1);
    twice<<<1, 32, 0, (cudaStream_t)ndp_stream(call)>>>((const float *)x->data, (float *)y->data);
    const cudaError_t error = cudaGetLastError();
    return error ? ndp_fail(call, NDP_RUNTIME_ERROR, "%s", cudaGetErrorString(error)) : NDP_OK;
}

NDP_LIBRARY(gpu_benchmark, lib) {
    ndp_def(lib, "twice(Tensor{float32 [32] contiguous} x) -> Tensor{float32 [32]}");
    ndp_def(lib, "twice_into(Tensor{float32 [32] contiguous} x,"
                 " Tensor(a!){float32 [32] contiguous} y) -> ()");
    ndp_impl(lib, "twice", NDP_KEY_CUDA, launch);
    ndp_impl(lib, "twice_into", NDP_KEY_CUDA, launch);
}
"""
BYTES = 64 << 20


def to_completion(work: Callable[[], object]) -> Callable[[int], float]:
    """Times the device's work too, so that none spills into the next contender's turn."""

    def timer(calls: int) -> float:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    return timer


def launches() -> Iterator[Case]:
    library = nd.load_inline(KERNEL + LIBRARY, language="cuda")
    twice, twice_into = library.twice, library.twice_into
    x, y = torch.ones(2, 32, device="cuda")
    twice_into(x, y)
    assert torch.equal(twice(x), x + x)
    assert torch.equal(y, x + x)
    into = {"torch.add": to_completion(lambda: torch.add(x, x, out=y))}
    if importlib.util.find_spec("cupy"):
        import cupy

        raw, arrays = cupy.RawKernel(KERNEL, "twice"), (cupy.from_dlpack(x), cupy.from_dlpack(y))
        into["CuPy RawKernel"] = to_completion(lambda: raw((1,), (32,), arrays))
    yield Case("launch into a tensor", to_completion(lambda: twice_into(x, y)), into)
    peers = {"torch.add": to_completion(lambda: torch.add(x, x))}
    yield Case("launch with a new result", to_completion(lambda: twice(x)), peers)


def transfer(name: str, destination: torch.Tensor, source: torch.Tensor) -> Case:
    return Case(
        f"64 MiB, {name}",
        to_completion(lambda: nd.copyto(destination, source)),
        {"torch": to_completion(lambda: destination.copy_(source))},
        note=lambda seconds: f"{BYTES / seconds['ours'] / 1e9:.1f} GB/s",
    )


def cases() -> Iterator[Case]:
    if not torch.cuda.is_available():
        return
    yield from launches()
    pageable = torch.ones(BYTES, dtype=torch.uint8)
    device = pageable.cuda()
    for kind, host in ("pageable", pageable), ("pinned", pageable.pin_memory()):
        yield transfer(f"{kind} to device", device, host)
        yield transfer(f"device to {kind}", host, device)
    yield transfer("on the device", device.clone(), device)
