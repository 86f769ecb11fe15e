"""Our declarations of the driver's ABI, held against the toolkit's cuda.h."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA toolkit")

# cuda.h's macros turn a plain name into its newest symbol, so the comparison also checks suffixes.
# The one older symbol that we use is declared only by its version, in cudaTypedefs.h.
COMPARISON = r"""
#include "cuda/driver.h"
#include <cudaTypedefs.h>

#undef cuStreamGetCaptureInfo
#define cuStreamGetCaptureInfo cuStreamGetCaptureInfo_v2
__typeof__(*(PFN_cuStreamGetCaptureInfo_v11030)0) cuStreamGetCaptureInfo_v2;

#define TEXT(symbol) #symbol
#define SYMBOL(name) TEXT(name)
#define SAME_FUNCTION(name, suffix, parameters) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), cu_result parameters), #name); \
    _Static_assert(sizeof SYMBOL(name) == sizeof(#name #suffix), #name); \
    _Static_assert(sizeof &name##suffix, #name);
#define SAME_VALUE(name, theirs, value) _Static_assert((int)theirs == (int)NDP_CU_##name, #theirs);
NDP_CU_FUNCTIONS(SAME_FUNCTION)
NDP_CU_CONSTANTS(SAME_VALUE)
"""


def compile_with_toolkit(tmp_path, source):
    path = tmp_path / "compare.c"
    path.write_text(source)
    includes = [f"-I{ROOT / folder}" for folder in ("csrc", "csrc/include")]
    command = ["nvcc", "-c", *includes, path, "-o", tmp_path / "compare.o"]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_function_and_constant_is_the_toolkits(tmp_path):
    result = compile_with_toolkit(tmp_path, COMPARISON)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "wrong",
    [
        "SAME_FUNCTION(cuMemAlloc, _v2, (cu_address *, unsigned))",
        "SAME_FUNCTION(cuMemAlloc, , (cu_address *, size_t))",
        "SAME_VALUE(NO_DEVICE, CUDA_ERROR_INVALID_DEVICE, 0)",
    ],
)
def test_the_comparison_finds_a_wrong_declaration(tmp_path, wrong):
    assert "static assertion failed" in compile_with_toolkit(tmp_path, COMPARISON + wrong).stderr
