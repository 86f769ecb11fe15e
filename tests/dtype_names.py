"""The dtypes by who has them, written out so that tests do not ask ndport."""

import ml_dtypes
import numpy as np

BUILTIN = [
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
TORCH_FLOAT8 = [f"float8_{f}" for f in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
FLOAT8 = [*TORCH_FLOAT8, "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"]
SUB_BYTE = ["int4", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]
WHOLE_BYTE = [*BUILTIN, "bfloat16", *FLOAT8]
ALL = [*WHOLE_BYTE, *SUB_BYTE]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def sample(name, shape=(2, 4)):
    """An array of values that every dtype holds exactly (bool aside)."""
    return np.resize(np.array([1, 2, 4, 2, 1, 4, 4]), shape).astype(numpy_dtype(name))
