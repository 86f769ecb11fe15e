"""Each library's own ways to make and read an array, none of which goes through ndport."""

import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import ndport as nd
from dtype_names import BUILTIN, numpy_dtype

REAL = [name for name in BUILTIN if "complex" not in name]


@dataclass
class Peer:
    #: What convert() is given as its target.
    to: object
    array_type: type | tuple[type, ...]
    dtypes: list[str]
    make: Callable
    #: Runs one of the library's kernels on the way, so that a layout that it misreads shows.
    read: Callable
    transpose: Callable = lambda x: x.T
    writable: bool = False
    device: str | None = None
    #: Whether its own import keeps the memory that it is given.
    shares: bool = True

    def convert(self, x, **keywords):
        return nd.convert(x, self.to, device=self.device, **keywords)


def tensorflow(tf):
    return Peer(
        "tensorflow",
        tf.Tensor,
        [*BUILTIN, "bfloat16"],
        tf.constant,
        lambda x: tf.where(tf.ones(x.shape, tf.bool), x, x).numpy(),
        tf.transpose,
    )


def mlx(_):
    import mlx.core as mx

    def make(values):
        if values.dtype.name == "bfloat16":
            return mx.array(values.view(np.uint16)).view(mx.bfloat16)
        return mx.array(values, mx.float64 if values.dtype == np.float64 else None)

    def read(x):
        x = mx.where(mx.ones(x.shape, mx.bool_), x, x)
        if x.dtype == mx.bfloat16:
            return np.array(x.astype(mx.float32)).astype(numpy_dtype("bfloat16"))
        return np.array(x)

    return Peer("mlx", mx.array, [*REAL, "bfloat16", "complex64"], make, read, shares=False)


def paddle(paddle):
    def make(values):
        if values.dtype.name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
            return paddle.to_tensor(values.astype(np.float32)).astype(values.dtype.name)
        if values.dtype.name in ("uint32", "uint64"):
            return paddle.from_dlpack(values)  # its only way in for these
        return paddle.to_tensor(values)

    def read(x):
        name = str(x.dtype).removeprefix("paddle.")
        if name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
            return x.astype("float32").numpy().astype(numpy_dtype(name))
        return x.numpy() if name.startswith("uint") else x.clone().numpy()

    dtypes = [*BUILTIN, "bfloat16", "float8_e4m3fn", "float8_e5m2"]
    dtypes.remove("uint16")
    return Peer("paddle", paddle.Tensor, dtypes, make, read, writable=True)


def warp(wp):
    def make(values):
        return wp.array(values, dtype=getattr(wp, values.dtype.name), device="cpu")

    def read(x):
        return x.contiguous().numpy().view(numpy_dtype(x.dtype.__name__)).copy()

    dtypes = [*REAL, "bfloat16"]
    return Peer("warp", wp.array, dtypes, make, read, lambda x: x.transpose(), writable=True)


def cupy(cp):
    try:
        cp.zeros(1)
    except Exception:
        pytest.skip("needs a CUDA GPU")
    return Peer(
        "cupy",
        cp.ndarray,
        BUILTIN,
        cp.array,
        lambda x: x.copy().get(),
        writable=True,
        device="cuda",
    )


def pyarrow(pa):
    def make(values):
        return pa.array(values) if values.ndim == 1 else pa.Tensor.from_numpy(values.copy())

    def read(x):
        return x.to_numpy(zero_copy_only=False) if isinstance(x, pa.Array) else x.to_numpy()

    def transpose(x):
        return pa.Tensor.from_numpy(x.to_numpy().T)

    return Peer("arrow", (pa.Array, pa.Tensor), REAL, make, read, transpose)


def array_api_strict(xp):
    return Peer(
        xp,
        type(xp.zeros(1)),
        [name for name in BUILTIN if name != "float16"],
        lambda values: xp.asarray(values, copy=True),
        lambda x: np.array(np.from_dlpack(x)),
        writable=True,
    )


@functools.cache
def peer_named(package):
    if package == "cupy" and not importlib.util.find_spec("cupy"):
        pytest.skip("needs CuPy and a CUDA GPU")
    return globals()[package](pytest.importorskip(package))


def large(*packages):
    return [pytest.param(package, marks=pytest.mark.extended) for package in packages]


DIFFERENTIATING = large("tensorflow", "mlx", "paddle")
EVERY = [
    "array_api_strict",
    "pyarrow",
    *DIFFERENTIATING,
    *large("warp"),
    pytest.param("cupy", marks=pytest.mark.gpu),
]
