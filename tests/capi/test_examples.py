"""The C API's examples, built as a user would build them."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ndport as nd
from compiling import ROOT, WARNINGS, build_extension, compile_c

EXAMPLES = ROOT / "docs" / "examples" / "c_api"


def test_a_program_without_python(tmp_path):
    config = [sys.executable, "-m", "ndport", "config", "--sources", "--source-flags"]
    sources = shlex.split(subprocess.check_output(config, text=True))
    compile_c(*WARNINGS, EXAMPLES / "program.c", *sources, "-O0", "-o", tmp_path / "program")
    assert subprocess.check_output(tmp_path / "program", text=True).splitlines() == [
        "versioned: 1 2 1, last value 5",
        "legacy: 1 2 1, last value 5",
        "blocks still allocated: 0",
        "refused: shape[0] is -1, expected 0 or more",
    ]


@pytest.fixture(scope="module", params=["c", "cython"])
def extension(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "c":
        return build_extension(EXAMPLES / "c_extension.c", folder, *WARNINGS)
    source = folder / "cython_extension.c"
    packages = Path(nd.__file__).parent.parent
    cython = [sys.executable, "-m", "cython", "-I", packages, EXAMPLES / "cython_extension.pyx"]
    subprocess.run([*cython, "-o", source], check=True)
    return build_extension(source, folder)


@pytest.mark.parametrize("legacy", [False, True])
def test_the_use_count_goes_1_2_1(extension, legacy):
    assert extension.use_counts(legacy) == (1, 2, 1)


def test_results_come_back_as_the_callers_kind(extension):
    source = np.arange(6).reshape(2, 3).T
    for x in (source, nd.asarray(source)):
        result = extension.as_float32(x)
        assert (type(result), result.tolist()) == (type(x), source.tolist())
        assert nd.asarray(result).dtype == nd.float32
    assert result.use_count == 1


def test_errors_cross_the_table(extension):
    with pytest.raises(TypeError, match="expected an array"):
        extension.as_float32(None)
    with pytest.raises(nd.CopyRequiredError):
        extension.as_float32(np.ones(2, ">f4"))
    with pytest.raises(TypeError, match="float32_x2"):
        extension.as_float32(nd.ones(2, "float32_x2"))
