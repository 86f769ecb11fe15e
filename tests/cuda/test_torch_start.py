"""torch's exchange table skips the CUDA start-up that its from_dlpack does, so ndport does that."""

import pytest
import torch


@pytest.mark.skipif(torch.cuda.is_available(), reason="a real torch would use the real driver")
def test_torch_starts_cuda_once_before_it_gets_device_memory(run_with_double):
    output = run_with_double("""if True:
        import contextlib, torch, ndport as nd
        torch.cuda.is_available, torch.cuda.init = lambda: True, lambda: print("started")
        nd.convert(nd.empty(2), "torch")
        print("on the host")
        for _ in range(2):
            with contextlib.suppress(BufferError):  # as this torch has no CUDA
                nd.convert(nd.empty(2, device="cuda:0"), "torch")
            print("on the device")
    """)
    assert output.splitlines() == ["on the host", "started", "on the device", "on the device"]
