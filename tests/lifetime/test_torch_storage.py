"""torch's storages that are held in another way than the usual: mappings, and empty ones."""

import _thread
import operator
import sys
import time
from pathlib import Path

import pytest
import torch

import ndport as nd


def test_shared_memory_cannot_be_freed_from_under_an_array():
    tensor = torch.ones(1024).share_memory_()
    array = nd.asarray(tensor)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    assert tensor.is_shared()
    assert array.tolist() == [1] * 1024


def test_an_empty_tensor_can_still_be_cloned_lazily():
    tensor = torch.empty(0)
    assert nd.asarray(tensor).shape == tensor._lazy_clone().shape


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_interrupt_survives_a_release_and_the_storage_goes(tmp_path):
    (path := tmp_path / "mapped").write_bytes(bytes(4096))
    arrays = [nd.asarray(torch.from_file(str(path), size=1024))]
    assert str(path) in Path("/proc/self/maps").read_text()

    def release_with_a_signal_pending():
        list(map(operator.methodcaller("__call__"), [_thread.interrupt_main, arrays.clear]))
        time.sleep(0.1)

    with pytest.raises(KeyboardInterrupt):
        release_with_a_signal_pending()
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_a_storage_goes_quietly_at_exit(run_python, tmp_path):
    (path := tmp_path / "mapped").write_bytes(bytes(4096))
    script = f"""
        import sys, torch, ndport as nd
        sys.kept = nd.asarray(torch.from_file({str(path)!r}, size=1024))
    """
    assert "Traceback" not in run_python(script).stderr
