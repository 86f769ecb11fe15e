"""The one command for a GPU machine, rehearsed without one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .conftest import environment_with

HERE = Path(__file__).parent
SCRIPT = HERE / "run_on_gpu.py"
TESTS = """
import os, time, pytest
pytestmark = pytest.mark.gpu

def test_crashes(): os.abort()

def test_hangs(): time.sleep(1000)

@pytest.mark.parametrize("n", [1, 2])
def test_one(n): assert n == 1, "the planted fault"

def test_skips(): pytest.skip("needs a library")
"""
PLANTED = {
    "pytest.ini": "[pytest]\nmarkers = gpu",
    "tests/conftest.py": (HERE.parent / "conftest.py").read_text(),
    "tests/cuda/run_on_gpu.py": SCRIPT.read_text(),
    "tests/test_broken.py": "import missing  # mark.gpu",
    "tests/test_planted.py": TESTS,
    "benchmarks/run.py": "print('| a row |')",
}


def run(tmp_path, *arguments, env=None, script=SCRIPT):
    """The exit status, the verdicts by name, and the whole report."""
    report = tmp_path / "report.md"
    command = [sys.executable, script, "--report", report, *arguments]
    status = subprocess.run(command, env=env, capture_output=True).returncode
    found = re.findall(r"^- ([a-z ]+): `(?:.*::)?(.*?)`", report.read_text(), re.MULTILINE)
    return status, {name: verdict for verdict, name in found}, report.read_text()


@pytest.mark.extended
def test_it_goes_on_past_failures_crashes_and_hangs(tmp_path):
    for name, text in PLANTED.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    script = tmp_path / "tests" / "cuda" / SCRIPT.name
    status, verdicts, report = run(tmp_path, "--installed", "--seconds=60", script=script)
    assert (verdicts["collecting the tests"], verdicts["benchmarks"]) == ("failed", "passed")
    assert "| a row |" in report
    assert status == 1
    assert {name: verdict for name, verdict in verdicts.items() if name.startswith("test_")} == {
        "test_crashes": "crashed",
        "test_hangs": "timed out",
        "test_one[1]": "passed",
        "test_one[2]": "failed",
        "test_skips": "skipped",
    }
    assert "the planted fault" in report
    assert "(needs a library)" in report


def test_a_missing_build_tool_is_named(tmp_path):
    (tmp_path / "Cython.py").write_text("raise ModuleNotFoundError('No module named Cython')")
    status, verdicts, report = run(tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert (status, verdicts) == (1, {"tools for the build": "failed"})
    assert re.search(r"No module named Cython\n.*build/gpu-tools", report)


@pytest.mark.extended
def test_it_builds_and_passes_what_the_double_can_run(tmp_path, double_folder):
    env = environment_with(double_folder)
    status, verdicts, report = run(tmp_path, HERE / "test_driver_on_gpu.py", env=env)
    assert status == 0, report
    assert verdicts["build"] == verdicts["test_the_driver_says_where_memory_is[cuda:0]"] == "passed"
