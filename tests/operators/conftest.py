"""Compiled kernel libraries, and a Python library that is closed after each test."""

import subprocess
import sys
from pathlib import Path

import pytest

import ndport as nd


@pytest.fixture(scope="session")
def compile_library(tmp_path_factory):
    """Builds C sources with nothing but the include folder, and gives the library's path."""

    def build(*sources, path=None):
        folder = tmp_path_factory.mktemp("library")
        files = [folder / f"part{i}.c" for i in range(len(sources))]
        for file, source in zip(files, sources, strict=True):
            file.write_text(source)
        path = path or folder / "library.so"
        flags = ["-shared", "-fPIC", "-pthread", "-Wall", "-Werror"]
        if sys.platform == "linux":  # macOS's linker does so unasked
            flags.append("-Wl,--no-undefined")
        subprocess.run(["cc", *flags, "-I", nd.get_include(), *files, "-o", path], check=True)
        return path

    return build


@pytest.fixture(scope="session")
def native_path(compile_library):
    return compile_library(Path(__file__).with_name("native.c").read_text())


@pytest.fixture(scope="session")
def native(native_path):
    return nd.load_library(native_path)


@pytest.fixture
def lib():
    with nd.Library("mine") as library:
        yield library


@pytest.fixture
def define(lib):
    """Defines an operator together with its catch-all kernel."""

    def with_kernel(schema, kernel=lambda *args, **keywords: None):
        op = lib.define(schema)
        lib.impl(op.name, None, kernel)
        return op

    return with_kernel


@pytest.fixture(scope="session")
def low():
    return nd.DispatchKey.new("Low")


@pytest.fixture(scope="session")
def high(low):
    return nd.DispatchKey.new("High")
