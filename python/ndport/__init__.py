"""Zero-copy tensor exchange between NumPy, PyTorch, JAX and native kernels."""

from ._arrays import *
from ._operators import *
from ._streams import *

__version__ = "0.1.0"

__all__ = [
    "FALLTHROUGH",
    "CopyRequiredError",
    "DType",
    "Device",
    "DispatchKey",
    "DispatchKeySet",
    "Library",
    "NDArray",
    "Namespace",
    "Operator",
    "Profile",
    "Registration",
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
    "exclude_keys",
    "find_op",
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
    "get_include",
    "get_num_threads",
    "include_keys",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "load_inline",
    "load_library",
    "ones",
    "ones_like",
    "ops",
    "placeholder",
    "profile",
    "register_fallback",
    "set_num_threads",
    "show_config",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "use_stream",
    "zeros",
    "zeros_like",
]

TYPE_CHECKING = False  # importing typing would take longer than all of ndport
if TYPE_CHECKING:
    from ._build import get_include, load_inline
else:

    def __getattr__(name: str) -> object:
        """Imports the parts that need much of the standard library when they are first used."""
        from importlib import import_module

        if name == "testing":
            return import_module(".testing", __name__)
        if name in ("get_include", "load_inline"):
            return getattr(import_module("._build", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "testing"]
