"""A private cache, and ndport's C sources compiled once for the programs that link them."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import ndport as nd
from building import CountingCompiler
from compiling import WARNINGS, compile_c


@pytest.fixture(scope="module", autouse=True)
def module_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NDPORT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def config():
    """Gives the words that `python -m ndport config` prints."""

    def words(*options):
        command = [sys.executable, "-m", "ndport", "config", *options]
        return shlex.split(subprocess.check_output(command, text=True))

    return words


@pytest.fixture(scope="session")
def core(config, tmp_path_factory):
    """The objects and flags that link ndport into a program without Python."""
    folder, flags = tmp_path_factory.mktemp("core"), config("--source-flags")
    archive = folder / "core.o"
    subprocess.run(
        ["cc", "-r", "-nostdlib", "-o", archive, *config("--sources"), *flags], check=True
    )
    return [archive, *flags]


@pytest.fixture(scope="session")
def parallel_loops(tmp_path_factory):
    """The path of parallel_loops.cpp as a library, which links to nothing of ndport or OpenMP."""
    path = tmp_path_factory.mktemp("loops") / "loops.so"
    source = Path(__file__).with_name("parallel_loops.cpp")
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-z,defs", "-pthread", f"-I{nd.get_include()}"]
    compile_c(*flags, *WARNINGS, source, "-o", path, cxx=True)
    return str(path)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NDPORT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    counting = CountingCompiler(tmp_path)
    monkeypatch.setenv("CC", str(counting.path))
    return counting
