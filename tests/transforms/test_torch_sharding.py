"""DTensor, on two processes with gloo. The checks are in on_two_processes.py."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch.distributed


@pytest.mark.extended
@pytest.mark.skipif(not torch.distributed.is_available(), reason="torch has no distributed")
def test_dtensors_on_two_processes(run_python, tmp_path):
    def run(rank):
        code = (
            f"import transforms.on_two_processes as m; m.main({rank}, {str(tmp_path / 'store')!r})"
        )
        return run_python(code, timeout=600).stdout.split()

    source = Path(__file__).with_name("on_two_processes.py").read_text()
    with ThreadPoolExecutor(2) as pool:
        for printed in pool.map(run, range(2)):
            assert [word for word in printed if word.startswith("check_")] == re.findall(
                r"def (check_\w+)", source
            )
