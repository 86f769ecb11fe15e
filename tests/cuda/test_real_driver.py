"""NVIDIA's own libcuda, from conda-forge's cuda-compat. It loads and answers without a GPU."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba"),
]

HEADER = Path(__file__).parents[2] / "csrc" / "cuda" / "driver.h"


@pytest.fixture(scope="module", params=["12", "13"])
def library(request, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("compat") / "env"
    command = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
    subprocess.run([*command, f"cuda-compat={request.param}"], check=True)
    return next(prefix.rglob("libcuda.so.1"))


@pytest.fixture
def run_with_driver(library, run_python):
    path = os.pathsep.join(filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")]))
    return lambda script: run_python(script, LD_LIBRARY_PATH=path, CUDA_VISIBLE_DEVICES="").stdout


def test_every_symbol_that_we_use_is_exported(library, run_with_driver):
    declared = re.findall(r"X\((cu\w+), (\w*),", HEADER.read_text())
    symbols = ["".join(parts) for parts in declared]
    assert {"cuInit", "cuStreamGetCaptureInfo_v2", "cuMemsetD32Async"} <= set(symbols)
    script = f"""
        import ctypes
        driver = ctypes.CDLL({str(library)!r})
        print(*[name for name in {[*symbols, "cuNoSuchCall"]} if not hasattr(driver, name)])
    """
    assert run_with_driver(script).split() == ["cuNoSuchCall"]


@pytest.mark.skipif(shutil.which("nvidia-smi"), reason="this machine has a driver of its own")
def test_with_no_gpu_the_errors_say_so(run_with_driver):
    script = """
        import ndport as nd
        for make in nd.empty, nd.asarray:
            try:
                make([4], device="cuda:0")
            except Exception as error:
                print(type(error).__name__, error)
    """
    reason = (
        "the CUDA driver's cuInit failed with CUDA_ERROR_NO_DEVICE (100): "
        "no CUDA-capable device is detected"
    )
    assert run_with_driver(script).splitlines() == [
        f"RuntimeError {reason}",
        f"BufferError cannot copy to cuda:0: {reason}",
    ]
