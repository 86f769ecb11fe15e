"""The DLPack structs, declared apart from ndport's, and a reader for the tensors in them."""

import ctypes
import importlib
import itertools
from ctypes import POINTER, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as c_address
from dataclasses import dataclass
from typing import Any, ClassVar

from .findings import breach
from .rules import Rule

probe: Any = importlib.import_module("ndport._check._probe")

VERSION = (1, 3)
CPU = (1, 0)
#: A Verilog simulator's buffer: a device type in the standard that no array library runs on.
FOREIGN_DEVICE = (9, 0)
READ_ONLY, IS_COPIED, IS_PADDED = 1, 2, 4
MAX_RANK = 64

DType = tuple[int, int, int]


class Tensor(ctypes.Structure):
    data: int | None
    device_type: int
    device_id: int
    ndim: int
    code: int
    bits: int
    lanes: int
    shape: Any
    strides: Any
    byte_offset: int
    _fields_: ClassVar[Any] = (
        ("data", c_address),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    tensor: Tensor
    context: int | None
    deleter: int | None
    _fields_: ClassVar[Any] = (("tensor", Tensor), ("context", c_address), ("deleter", c_address))


class Versioned(ctypes.Structure):
    major: int
    minor: int
    context: int | None
    deleter: int | None
    flags: int
    tensor: Tensor
    _fields_: ClassVar[Any] = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_address),
        ("deleter", c_address),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


class Table(ctypes.Structure):
    major: int
    minor: int
    prev_api: int | None
    managed_tensor_allocator: int | None
    managed_tensor_from_py_object_no_sync: int | None
    managed_tensor_to_py_object_no_sync: int | None
    dltensor_from_py_object_no_sync: int | None
    current_work_stream: int | None
    _fields_: ClassVar[Any] = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("prev_api", c_address),
        ("managed_tensor_allocator", c_address),
        ("managed_tensor_from_py_object_no_sync", c_address),
        ("managed_tensor_to_py_object_no_sync", c_address),
        ("dltensor_from_py_object_no_sync", c_address),
        ("current_work_stream", c_address),
    )


class Ledger(ctypes.Structure):
    """What the probe's deleters update: they count, and overwrite `size` bytes of `memory`."""

    releases: int
    memory: int | None
    size: int
    _fields_: ClassVar[Any] = (("releases", c_int64), ("memory", c_address), ("size", c_size_t))


class View(ctypes.Structure):
    """Room for the probe to keep a borrowed tensor's shape and strides."""

    tensor: Tensor
    shape: Any
    strides: Any
    _fields_: ClassVar[Any] = (
        ("tensor", Tensor),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


@dataclass(frozen=True)
class Contents:
    """What an array holds: each element's bit pattern, in row-major order."""

    dtype: DType
    shape: tuple[int, ...]
    elements: tuple[int, ...]


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def element_offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> list[int]:
    """Where each element is, counted in elements from the first, in row-major order."""
    steps = ([i * stride for i in range(n)] for n, stride in zip(shape, strides, strict=True))
    return [sum(parts) for parts in itertools.product(*steps)]


class Export:
    """A tensor that the library handed over. `managed` is None if it is only borrowed."""

    def __init__(self, tensor: Tensor, managed: Legacy | Versioned | None = None) -> None:
        self.tensor, self.managed = tensor, managed
        self.version = (managed.major, managed.minor) if isinstance(managed, Versioned) else None
        if self.version and self.version[0] != VERSION[0]:
            raise breach(Rule.VERSION, f"the versioned struct claims version {self.version}")
        self.flags: int = managed.flags if isinstance(managed, Versioned) else 0
        self.address: int = (tensor.data or 0) + tensor.byte_offset
        self.device: tuple[int, int] = (tensor.device_type, tensor.device_id)
        self.dtype: DType = (tensor.code, tensor.bits, tensor.lanes)
        if tensor.ndim < 0 or (tensor.ndim and not tensor.shape):
            shape = "a" if tensor.shape else "a NULL"
            raise breach(Rule.TENSOR, f"ndim is {tensor.ndim}, with {shape} shape")
        self.shape: tuple[int, ...] = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
        self.strides: tuple[int, ...] = dense_strides(self.shape)
        if tensor.ndim and tensor.strides:
            self.strides = tuple(tensor.strides[: tensor.ndim])
        elif tensor.ndim and (managed is None or (self.version or (0, 0)) >= (1, 2)):
            raise breach(Rule.STRIDES, "strides is NULL")

    @classmethod
    def at(cls, address: int, *, versioned: bool = True) -> "Export":
        managed = Versioned.from_address(address) if versioned else Legacy.from_address(address)
        return cls(managed.tensor, managed)

    @classmethod
    def consume(cls, capsule: object) -> "Export":
        """Takes the tensor out of what `__dlpack__` returned, as a consumer does."""
        opened = probe.capsule_open(capsule)
        if opened is None:
            raise breach(Rule.METHODS, f"__dlpack__ returned a {type(capsule).__name__}")
        name, address = opened
        if name not in ("dltensor", "dltensor_versioned"):
            raise breach(Rule.CAPSULE_NAME, f"the capsule is named {name!r}")
        # The legacy struct starts with a pointer, and no pointer looks like a small version.
        start = Versioned.from_address(address)
        if name == "dltensor" and start.major == VERSION[0] and start.minor < 256:
            raise breach(Rule.CAPSULE_NAME, 'a capsule named "dltensor" holds the versioned struct')
        probe.capsule_consume(capsule)
        return cls.at(address, versioned=name == "dltensor_versioned")

    def read(self) -> Contents:
        if self.device[0] != CPU[0]:
            raise breach(Rule.TENSOR, f"a CPU array's tensor is on device {self.device}")
        offsets = element_offsets(self.shape, self.strides)
        if offsets and not self.tensor.data:
            raise breach(Rule.TENSOR, f"data is NULL, with shape {self.shape}")
        width = self.dtype[1] * self.dtype[2]
        pitch = (width + 7) // 8 * 8 if self.flags & IS_PADDED else width
        elements = []
        for offset in offsets:
            byte, bit = divmod(offset * pitch, 8)
            raw = ctypes.string_at(self.address + byte, (bit + width + 7) // 8)
            elements.append(int.from_bytes(raw, "little") >> bit & (1 << width) - 1)
        return Contents(self.dtype, self.shape, tuple(elements))

    def deleter(self) -> tuple[int, int] | None:
        """The deleter and its argument, or None if there is none to run."""
        if self.managed is None or not self.managed.deleter:
            return None
        return self.managed.deleter, ctypes.addressof(self.managed)

    def release(self) -> None:
        call, self.managed = self.deleter(), None
        if call and (error := probe.release_here(*call)):
            raise breach(Rule.DELETER, f"the deleter left a {type(error).__name__} set")

    def __enter__(self) -> "Export":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
