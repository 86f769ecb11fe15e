"""Native kernels with planted faults, and operators whose kernels are NumPy's."""

from pathlib import Path

import pytest

import ndport as nd
from compiling import WARNINGS, compile_c


@pytest.fixture(scope="session")
def planted_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("planted") / "planted.so"
    source = Path(__file__).with_name("planted.c")
    compile_c("-shared", "-fPIC", *WARNINGS, "-I", nd.get_include(), source, "-o", path)
    return path


@pytest.fixture
def planted(planted_path):
    """Loaded afresh, so that no backward is registered."""
    return nd.load_library(planted_path)


def _on_numpy(value):
    if isinstance(value, list):
        return [_on_numpy(item) for item in value]
    return nd.convert(value, "numpy") if isinstance(value, nd.NDArray) else value


@pytest.fixture
def define():
    with nd.Library("checked") as library:

        def with_kernel(schema, kernel):
            op = library.define(schema)
            library.impl(
                op.name, "CPU", lambda *args, **named: kernel(*_on_numpy([*args]), **named)
            )
            return op

        yield with_kernel
