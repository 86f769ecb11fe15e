"""native.c as the module `native`, and ways to run a test: in a subprocess, or on eight threads."""

import functools
import importlib.util
import inspect
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
THREADS = 8
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

if not (path := os.environ.get("NDPORT_TEST_NATIVE")):
    _folder = tempfile.TemporaryDirectory()
    path = os.path.join(_folder.name, "native.so")
    _includes = [f"-I{sysconfig.get_path('include')}", f"-I{HERE.parents[1] / 'csrc/include'}"]
    _compiler = [*shlex.split(os.environ.get("CC", "cc")), "-shared", "-fPIC", "-pthread"]
    subprocess.run([*_compiler, *_includes, HERE / "native.c", "-o", path], check=True)

_spec = importlib.util.spec_from_file_location("native", path)
native = sys.modules["native"] = importlib.util.module_from_spec(_spec)


def isolated(test):
    """Runs the test, and its interpreter's exit, in a subprocess that has a time limit."""
    module = f"{HERE.name}.{Path(inspect.getfile(test)).stem}"

    @functools.wraps(test)
    def run(run_python, **arguments):
        code = f"import {module}; {module}.{test.__name__}.__wrapped__(**{arguments!r})"
        reports = run_python(code, NDPORT_TEST_NATIVE=path).stderr
        assert "Exception ignored" not in reports, reports

    fixture = inspect.Parameter("run_python", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = inspect.Signature([fixture, *inspect.signature(test).parameters.values()])
    return run


def eventually(condition, seconds=30):
    """Whether the condition comes to hold while this thread makes no call to ndport."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return condition()


def together(job):
    """The results of job(0) to job(7), which start at the same moment."""
    barrier = threading.Barrier(THREADS)
    sys.setswitchinterval(1e-5)

    def start(index):
        barrier.wait()
        return job(index)

    with ThreadPoolExecutor(THREADS) as pool:
        results = list(pool.map(start, range(THREADS)))
    assert not FREE_THREADED or not sys._is_gil_enabled()
    return results
