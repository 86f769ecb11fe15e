"""Other libraries' device arrays, built by hand. Each holds int32 elements along one axis."""

import ctypes
import types
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, c_int, c_int32, c_int64, c_void_p, py_object

import numpy as np

from dlpack_structs import Deleter, DLTensor, Versioned, capsule_pointer, new_capsule

CUDA, CUDA_HOST, ROCM, MANAGED, ONEAPI, UNKNOWN = 2, 3, 10, 13, 14, 77
UNREADABLE = 0x1000


SetError = CFUNCTYPE(None, c_void_p, ctypes.c_char_p, ctypes.c_char_p)


class Table(ctypes.Structure):
    _fields_ = (
        ("version", c_int32 * 2),
        ("previous", c_void_p),
        ("allocate", CFUNCTYPE(c_int, POINTER(DLTensor), POINTER(c_void_p), c_void_p, SetError)),
        ("export", PYFUNCTYPE(c_int, py_object, POINTER(c_void_p))),
        ("adopt", PYFUNCTYPE(c_int, c_void_p, POINTER(c_void_p))),
        ("lend", c_void_p),
        ("current_stream", PYFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))),
    )


exports = {}


@Deleter
def delete(address):
    _, owner = exports.pop(address)
    owner.released += 1


def table_of(cls):
    return Table.from_address(
        capsule_pointer(cls.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    )


class Memory:
    def __init__(self, address=UNREADABLE, device=(CUDA, 0), count=4):
        self.address, self.device, self.count, self.released = address, device, count, 0

    def managed(self):
        tensor = DLTensor(self.address, *self.device, 1, 0, 32, 1, (c_int64 * 1)(self.count))
        managed = Versioned(1, 1, None, delete, 0, tensor)
        exports[ctypes.addressof(managed)] = managed, self
        return ctypes.addressof(managed)


class Producer(Memory):
    """Has only __dlpack__, and notes the streams that it is asked for."""

    def __init__(self, *arguments, order=None, **keywords):
        super().__init__(*arguments, **keywords)
        self.asked, self.order = [], order

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, max_version=None):
        self.asked.append(stream)
        if self.order and stream != -1:
            self.order(stream or 1)
        return new_capsule(self.managed(), b"dltensor_versioned", None)


def interface(address, **entries):
    return {"version": 3, "shape": (4,), "typestr": "<i4", "data": (address, False)} | entries


class Described:
    """Has only __cuda_array_interface__."""

    def __init__(self, address, **entries):
        self.__cuda_array_interface__ = interface(address, **entries)


class CupyLike(Producer):
    """Orders its current stream in __dlpack__, and names it in __cuda_array_interface__."""

    def __init__(self, driver, stream):
        super().__init__(
            driver.allocate(16), order=lambda to: to == stream or driver.order(stream, to)
        )
        self.__cuda_array_interface__ = interface(self.address, stream=stream)


class ArrayImpl(Producer):
    """Passes for an array of JAX's on a GPU, by its name."""

    __module__ = "jaxlib.stand_in"
    dtype = np.dtype("int32")
    sharding = types.SimpleNamespace(device_set={"its GPU"})
    committed = False

    def is_deleted(self):
        return False


class TorchLike(Memory):
    """Has an exchange table, with a current stream and an allocator."""

    stream = 0
    allocator = None  # from a number of bytes to an address, or None when there is no memory

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, max_version=None):
        self.asked = stream
        return new_capsule(self.managed(), b"dltensor_versioned", None)

    def __del__(self):
        if hasattr(self, "imported"):
            self.imported.deleter(ctypes.addressof(self.imported))


def allocate(prototype, out, error_context, set_error):
    count = prototype[0].shape[0]
    address = TorchLike.allocator(4 * count)
    if address is None:
        set_error(error_context, b"MemoryError", b"the pool is empty")
        return -1
    out[0] = Memory(address, (prototype[0].device_type, prototype[0].device_id), count).managed()
    return 0


def export(tensor, out):
    out[0] = tensor.managed()
    return 0


def adopt(managed, out):
    imported = Versioned.from_address(managed)
    tensor = imported.tensor
    made = TorchLike(tensor.data, (tensor.device_type, tensor.device_id), tensor.shape[0])
    made.imported = imported
    ctypes.pythonapi.Py_IncRef(py_object(made))
    out[0] = id(made)
    return 0


def current_stream(device_type, index, out):
    out[0] = TorchLike.stream
    return 0


TABLE = Table(version=(1, 3))
for function in allocate, export, adopt, current_stream:
    setattr(TABLE, function.__name__, dict(Table._fields_)[function.__name__](function))
TorchLike.__dlpack_c_exchange_api__ = new_capsule(
    ctypes.addressof(TABLE), b"dlpack_exchange_api", None
)
