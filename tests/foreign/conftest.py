"""The foreign libraries, each compiled once, and operators that last for one test."""

import ctypes
import itertools
from importlib.util import find_spec
from pathlib import Path

import pytest

import ndport as nd
from compiling import WARNINGS, compile_c

HERE = Path(__file__).parent
numbers = itertools.count()


@pytest.fixture
def library():
    with nd.Library(f"foreign{next(numbers)}") as library:
        yield library


@pytest.fixture
def define(library):
    """Defines an operator from its schema, less the name, and registers `kernel` for it."""

    def define(schema, kernel, key="CPU"):
        op = library.define(f"op{next(numbers)}{schema}")
        library.impl(op.name, key, kernel)
        return op

    return define


@pytest.fixture(scope="session")
def c_function(tmp_path_factory):
    """Gives a function of functions.c with this return type and these parameters."""
    path = tmp_path_factory.mktemp("c") / "functions.so"
    compile_c(*WARNINGS, "-O1", "-shared", "-fPIC", HERE / "functions.c", "-o", path)
    functions = ctypes.CDLL(str(path))
    return lambda name, *types: ctypes.CFUNCTYPE(*types)((name, functions))


@pytest.fixture(scope="session")
def tvm_path(tmp_path_factory):
    """Like TVM's own output, it does not name libtvm_ffi."""
    path = tmp_path_factory.mktemp("tvm") / "functions.so"
    include = Path(find_spec("tvm_ffi").origin).with_name("include")
    flags = ["-std=c++17", "-shared", "-fPIC", "-isystem", include]
    compile_c(*flags, HERE / "tvm_functions.cpp", "-o", path, cxx=True)
    return path


# Calls an operator of one Device argument while this thread's stream on that device is `stream`.
ON_STREAM = """
#include <ndport/kernel.h>

static int run(ndp_call *call) {
    const ndp_environment environment = {ndp_arg_device(call, 1), (void *)ndp_arg_int(call, 2)};
    const ndp_environment *outer = ndp_swap_environment(&environment);
    const ndp_status status = ndp_op_call(ndp_find_op(ndp_arg_str(call, 0)), &call->args[1], 1,
                                          call->results, 1, call->error);
    ndp_swap_environment(outer);
    return status;
}

NDP_LIBRARY(on_stream, lib) {
    ndp_def(lib, "run(str name, Device device, int stream) -> int");
    ndp_impl(lib, "run", NDP_KEY_ANY, run);
}
"""


@pytest.fixture(scope="session")
def on_stream():
    run = nd.load_inline(ON_STREAM).run
    return lambda op, device, stream: run.call_with_key("CPU", op.name, device, stream)
