"""Our declarations of DLPack, held against the official headers in the peers' wheels."""

import re
import subprocess
from pathlib import Path

import pytest
import torch
import tvm_ffi

import ndport as nd
from compiling import WARNINGS, compile_c

OURS = Path(nd.get_include(), "ndport", "dlpack.h")
OFFICIAL = {
    "torch": Path(torch.__file__).parent / "include/ATen/dlpack.h",
    "tvm_ffi": Path(tvm_ffi.__file__).parent / "include/dlpack/dlpack.h",
}
FIELDS = {
    "DLPackVersion": "major minor",
    "DLDevice": "device_type device_id",
    "DLDataType": "code bits lanes",
    "DLTensor": "data device ndim dtype shape strides byte_offset",
    "DLManagedTensor": "dl_tensor manager_ctx deleter",
    "DLManagedTensorVersioned": "version manager_ctx deleter flags dl_tensor",
    "DLPackExchangeAPIHeader": "version prev_api",
    "DLPackExchangeAPI": "header managed_tensor_allocator managed_tensor_from_py_object_no_sync "
    "managed_tensor_to_py_object_no_sync dltensor_from_py_object_no_sync current_work_stream",
}
LATER = {
    "kDLTPU": "NDP_DEVICE_TPU",
    "kDLTPUHost": "NDP_DEVICE_TPU_HOST",
    "kDLAscend": "NDP_DEVICE_ASCEND",
    "kDLBcomplex": "NDP_DTYPE_BCOMPLEX",
}


@pytest.fixture(params=OFFICIAL)
def official(request):
    return OFFICIAL[request.param]


def evaluate(headers, expressions, folder):
    prints = "".join(f'printf("%lld\\n", (long long)({e}));\n' for e in expressions)
    source = folder / "values.c"
    includes = "".join(f'#include "{header}"\n' for header in headers)
    source.write_text(f"#include <stdio.h>\n{includes}int main(void) {{\n{prints}}}\n")
    compile_c(source, "-o", folder / "values")
    return subprocess.check_output(folder / "values", text=True).split()


def test_every_size_offset_and_value_matches(official, tmp_path):
    names = set(re.findall(r"^\s*(kDL\w+) =", official.read_text(), re.MULTILINE))
    names |= set(re.findall(r"#define (DLPACK_FLAG\w+|DLPACK_MAJOR_VERSION)", official.read_text()))
    assert len(names) >= 38
    expressions = [*sorted(names), "sizeof(DLDeviceType)", "sizeof(DLDataTypeCode)"]
    for struct, fields in FIELDS.items():
        expressions += [f"sizeof({struct})", f"_Alignof({struct})"]
        for field in fields.split():
            expressions += [f"offsetof({struct}, {field})", f"sizeof((({struct} *)0)->{field})"]
    expressions += [f"{name} == {macro}" for name, macro in LATER.items() if name in names]
    base = OURS.with_name("base.h")
    assert evaluate([base], expressions, tmp_path) == evaluate(
        [official, base], expressions, tmp_path
    )


@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("ours_first", [True, False])
def test_our_headers_compile_before_or_after_the_official_one(
    official, language, ours_first, tmp_path
):
    headers = [OURS.with_name("ndport.h"), OURS.with_name("kernel.h")]
    headers.insert(2 if ours_first else 0, official)
    source = tmp_path / "both.txt"
    includes = "".join(f'#include "{header}"\n' for header in headers)
    source.write_text(f"{includes}DLManagedTensorVersioned managed; DLPackExchangeAPI table;\n")
    compile_c(*WARNINGS, "-fsyntax-only", "-x", language, source, cxx=language == "c++")


@pytest.mark.parametrize(
    ("language", "ours", "theirs"),
    [("c", "kernel.h", "c_api.h"), ("c++", "kernel.hpp", "container/tensor.h")],
)
@pytest.mark.parametrize("order", [1, -1])
def test_our_headers_compile_before_or_after_tvm_ffis(language, ours, theirs, order, tmp_path):
    source = tmp_path / "both.txt"
    source.write_text(
        "".join([f"#include <ndport/{ours}>\n", f"#include <tvm/ffi/{theirs}>\n"][::order])
    )
    flags = ["-I", nd.get_include(), "-isystem", OFFICIAL["tvm_ffi"].parents[1], "-x", language]
    flags += ["-std=c++17"] if language == "c++" else []
    compile_c(*WARNINGS, "-fsyntax-only", *flags, source, cxx=language == "c++")


def test_a_newer_dlpack_that_comes_with_tvm_ffi_is_not_hidden(tmp_path):
    newer = OFFICIAL["tvm_ffi"].read_text().replace("kDLCPU = 1,", "kDLCPU = 1, kDLLater = 99,")
    files = {"dlpack/dlpack.h": newer, "tvm/ffi/c_api.h": "#include <dlpack/dlpack.h>\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    source = tmp_path / "both.c"
    source.write_text("#include <ndport/kernel.h>\n#include <tvm/ffi/c_api.h>\nint n = kDLLater;\n")
    compile_c(*WARNINGS, "-fsyntax-only", "-I", nd.get_include(), "-I", tmp_path, source)
