"""The built-in targets, and the loading of a user's own. docs/compatibility.md has the protocol.

Each adapter reaches its library's arrays without DLPack where the library has another way, so that
a fault in the producer cannot hide the same fault in the consumer.
"""

import pkgutil
from typing import Any, ClassVar

import numpy as np

from .samples import Values, numpy_dtype


class NumPy:
    __version__ = np.__version__
    from_dlpack: Any = staticmethod(np.from_dlpack)
    from_numpy: Any = staticmethod(np.asarray)
    to_numpy: Any = staticmethod(np.asarray)
    special_arrays: ClassVar = {
        "masked": lambda: (np.ma.MaskedArray(np.ones(3, np.float32), [False, True, False]), None)
    }

    def is_readonly(self, array: Values) -> bool:
        return not array.flags.writeable


class Torch:
    def __init__(self) -> None:
        import torch

        self._torch = torch
        self.__version__ = str(torch.__version__)
        self.from_dlpack = torch.from_dlpack
        values = np.array([1 + 2j, 3 - 4j], np.complex64)
        self.special_arrays = {
            "conjugate_view": lambda: (torch.tensor(values).conj(), values.conj()),
            "negative_view": lambda: (torch.tensor(values).conj().imag, -values.imag),
            "sparse": lambda: (torch.eye(2).to_sparse(), np.eye(2, dtype=np.float32)),
            "zero_tensor": lambda: (torch._efficientzerotensor(2), np.zeros(2, np.float32)),
        }

    def from_numpy(self, values: Values) -> Any:
        name = values.dtype.name
        if name == "bfloat16" or name.startswith("float8"):
            bits = self._torch.from_numpy(values.view(f"i{values.itemsize}"))
            return bits.view(getattr(self._torch, name))
        return self._torch.from_numpy(values)

    def to_numpy(self, array: Any) -> Any:
        name = str(array.dtype).removeprefix("torch.")
        if name == "bfloat16" or name.startswith("float8"):
            bits = array.view(getattr(self._torch, f"int{8 * array.element_size()}"))
            return bits.numpy().view(numpy_dtype(name))
        if not hasattr(np, name):
            raise NotImplementedError(f"torch cannot show the values of {name}")
        return array.numpy()


class Jax:
    to_numpy: Any = staticmethod(np.asarray)

    def __init__(self) -> None:
        import jax

        self._jax = jax
        self.__version__ = jax.__version__
        self.from_dlpack = jax.numpy.from_dlpack

    def from_numpy(self, values: Values) -> Any:
        return self._jax.device_put(values, self._jax.devices("cpu")[0]).block_until_ready()

    def is_readonly(self, array: object) -> bool:
        return True


class PyArrow:
    """Arrow's `Tensor`; its one-dimensional `Array` comes in through the special arrays."""

    def __init__(self) -> None:
        import pyarrow as pa

        self.__version__ = pa.__version__
        self.from_numpy = pa.Tensor.from_numpy
        self.from_dlpack = getattr(pa.Tensor, "from_dlpack", None)
        self.special_arrays = {
            "array_slice": lambda: (pa.array([1, 2, 3])[1:], np.array([2, 3], np.int64)),
            "array_with_nulls": lambda: (pa.array([1, None, 3]), None),
            "bit_packed_array": lambda: (pa.array([True, False]), np.array([True, False])),
        }

    def to_numpy(self, array: Any) -> Any:
        return array.to_numpy()

    def is_readonly(self, array: Any) -> bool:
        return not array.is_mutable


class TvmFfi:
    """DLPack is the only way into or out of its tensors."""

    def __init__(self) -> None:
        import tvm_ffi

        self.__version__ = tvm_ffi.__version__
        self.from_dlpack = tvm_ffi.from_dlpack


class Ndport:
    def __init__(self) -> None:
        import ndport

        self.__version__ = ndport.__version__
        self.from_dlpack = ndport.from_dlpack
        self.from_numpy = ndport.asarray
        self.to_numpy = lambda array: ndport.convert(array, "numpy")

    def is_readonly(self, array: Any) -> bool:
        return bool(array.readonly)


BUILT_IN: dict[str, type] = {
    "numpy": NumPy,
    "torch": Torch,
    "jax": Jax,
    "pyarrow": PyArrow,
    "tvm_ffi": TvmFfi,
    "ndport": Ndport,
}


def load(target: str) -> object:
    """The adapter that `target` names. A class is called to make it."""
    if target not in BUILT_IN and ":" not in target:
        raise ValueError(f"expected one of {', '.join(BUILT_IN)}, or module:attribute")
    adapter = BUILT_IN.get(target) or pkgutil.resolve_name(target)
    adapter = adapter() if isinstance(adapter, type) else adapter
    if not any(callable(getattr(adapter, name, None)) for name in ("from_numpy", "from_dlpack")):
        raise TypeError(f"an adapter needs from_numpy or from_dlpack, and {adapter!r} has neither")
    return adapter
