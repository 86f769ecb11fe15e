"""Arrays and their exchange: the extension's own objects, typed by the stub beside this file."""

from ._core import (
    CopyRequiredError,
    Device,
    DType,
    NDArray,
    TensorAxes,
    TensorOptions,
    asarray,
    axes,
    convert,
    copyto,
    empty,
    empty_like,
    from_buffer,
    from_dlpack,
    from_pointer,
    full,
    full_like,
    get_num_threads,
    ones,
    ones_like,
    placeholder,
    set_num_threads,
    show_config,
    zeros,
    zeros_like,
)

__all__ = [
    "CopyRequiredError",
    "DType",
    "Device",
    "NDArray",
    "TensorAxes",
    "TensorOptions",
    "asarray",
    "axes",
    "bcomplex32",
    "bfloat16",
    "bool",
    "complex32",
    "complex64",
    "complex128",
    "convert",
    "copyto",
    "empty",
    "empty_like",
    "float4_e2m1fn",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "from_buffer",
    "from_dlpack",
    "from_pointer",
    "full",
    "full_like",
    "get_num_threads",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "ones",
    "ones_like",
    "placeholder",
    "set_num_threads",
    "show_config",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "zeros",
    "zeros_like",
]

bool = DType("bool")
int4 = DType("int4")
int8 = DType("int8")
int16 = DType("int16")
int32 = DType("int32")
int64 = DType("int64")
uint4 = DType("uint4")
uint8 = DType("uint8")
uint16 = DType("uint16")
uint32 = DType("uint32")
uint64 = DType("uint64")
float16 = DType("float16")
float32 = DType("float32")
float64 = DType("float64")
bfloat16 = DType("bfloat16")
float8_e3m4 = DType("float8_e3m4")
float8_e4m3 = DType("float8_e4m3")
float8_e4m3b11fnuz = DType("float8_e4m3b11fnuz")
float8_e4m3fn = DType("float8_e4m3fn")
float8_e4m3fnuz = DType("float8_e4m3fnuz")
float8_e5m2 = DType("float8_e5m2")
float8_e5m2fnuz = DType("float8_e5m2fnuz")
float8_e8m0fnu = DType("float8_e8m0fnu")
float6_e2m3fn = DType("float6_e2m3fn")
float6_e3m2fn = DType("float6_e3m2fn")
float4_e2m1fn = DType("float4_e2m1fn")
complex32 = DType("complex32")
complex64 = DType("complex64")
complex128 = DType("complex128")
bcomplex32 = DType("bcomplex32")
