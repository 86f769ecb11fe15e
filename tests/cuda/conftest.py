"""Runs the tests that use the `driver` fixture in a child pytest that finds the driver's double.

The product loads libcuda.so.1 as it always does, and LD_LIBRARY_PATH decides which. Each module's
child runs once, and each test here then reports what its twin there did.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
REPORTS = os.environ.get("DRIVER_DOUBLE_REPORTS")
children = {}


@pytest.fixture(scope="session")
def double_folder(tmp_path_factory):
    if REPORTS:
        return Path(REPORTS).parent
    folder, csrc = tmp_path_factory.mktemp("driver"), HERE.parents[1] / "csrc"
    flags = ["-shared", "-fPIC", "-pthread", f"-I{csrc}", f"-I{csrc / 'include'}"]
    output = ["-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1"]
    subprocess.run(["cc", *flags, HERE / "driver_double.c", *output], check=True)
    return folder


def environment_with(folder):
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {**os.environ, "LD_LIBRARY_PATH": path, "JAX_PLATFORMS": "cpu"}


@pytest.fixture
def run_with_double(double_folder):
    """Runs a script in a process of its own, where the driver has not been loaded yet."""

    def run(script):
        command, env = [sys.executable, "-c", script], environment_with(double_folder)
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=100)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


@pytest.fixture
def driver(double_folder):
    if not REPORTS:
        yield double_folder
        return
    from .double import Driver

    double = Driver()
    yield double
    double.close()


def run_child(module, folder):
    reports = folder / f"{module.stem}.jsonl"
    reports.write_text("")
    env = {**environment_with(folder), "DRIVER_DOUBLE_REPORTS": str(reports), "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", module]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    failures = {}
    for name, failure in map(json.loads, reports.read_text().splitlines()):
        failures[name] = failures.get(name, "") + failure
    return failures, f"did not finish (exit {done.returncode}):\n{done.stdout}{done.stderr}"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if REPORTS or "driver" not in pyfuncitem.funcargs:
        return None
    if pyfuncitem.path not in children:
        children[pyfuncitem.path] = run_child(pyfuncitem.path, pyfuncitem.funcargs["driver"])
    failures, output = children[pyfuncitem.path]
    if failure := failures.get(pyfuncitem.name, output):
        pytest.fail(failure, pytrace=False)
    return True


def pytest_collection_modifyitems(items):
    if REPORTS:
        items[:] = [item for item in items if "driver" in item.fixturenames]


def pytest_runtest_logreport(report):
    if REPORTS and (report.when == "call" or not report.passed):
        with open(REPORTS, "a") as file:
            name = report.nodeid.partition("::")[2]
            print(json.dumps([name, "" if report.passed else report.longreprtext]), file=file)
