"""Compiling the C that tests and examples need."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib import util
from pathlib import Path

import pytest

import ndport as nd

ROOT = Path(__file__).parent.parent
WARNINGS = ["-Wall", "-Wextra", "-Werror"]

# CI installs clang and sets the variable, so that there a missing one fails instead of skipping.
needs_clang = pytest.mark.skipif(
    not (shutil.which("clang++") or os.environ.get("NDPORT_REQUIRE_CLANG")), reason="needs clang++"
)


def compile_c(*arguments, cxx=False):
    compiler = shlex.split(os.environ.get("CXX", "c++") if cxx else os.environ.get("CC", "cc"))
    done = subprocess.run([*compiler, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def build_extension(source, folder, *flags):
    """Builds and imports the extension module that is named after `source`."""
    target = folder / f"{source.stem}{sysconfig.get_config_var('EXT_SUFFIX')}"
    includes = ["-isystem", sysconfig.get_paths()["include"], "-I", nd.get_include()]
    loose = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    compile_c("-shared", "-fPIC", "-pthread", *includes, *loose, *flags, source, "-o", target)
    spec = util.spec_from_file_location(source.stem, target)
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
