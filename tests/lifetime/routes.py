"""Every way for memory to enter and leave ndport that needs no peer but NumPy."""

import weakref

import numpy as np

import ndport as nd
from dlpack_structs import Only
from lifetime.library import native

VERSIONED = {"max_version": (1, 3)}


class WithCapsule:
    """A producer whose __dlpack__ gives up the tensor that `export()` returns."""

    def __init__(self, export, legacy=False):
        self.export, self.legacy = export, legacy

    def __dlpack__(self, **keywords):
        return native.capsule(self.export(), self.legacy)

    def __dlpack_device__(self):
        return 1, 0


class WithTable:
    """The same through an exchange table. As a target, it hands tensors to `native.receive`."""

    __dlpack_c_exchange_api__ = native.table

    def __init__(self, export):
        self.export = export


class WithInterface:
    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


def tensor_of(array):
    return native.take_from_capsule(array.__dlpack__(**VERSIONED))


# From a managed tensor, which each of these takes over, to an NDArray.
IMPORTS = {
    "capsule": lambda tensor: nd.from_dlpack(native.capsule(tensor)),
    "producer": lambda tensor: nd.from_dlpack(WithCapsule(lambda: tensor)),
    "their table": lambda tensor: nd.from_dlpack(WithTable(lambda: tensor)),
    "our table": lambda tensor: native.give_to_table(nd.NDArray, tensor),
}

# From an NDArray to a managed tensor.
EXPORTS = {"capsule": tensor_of, "table": native.take_from_table, "C API": native.take_from_api}

# From a NumPy array to an NDArray that holds it, by each kind of owner.
SHARES = {
    "numpy": nd.from_dlpack,
    "legacy capsule": lambda x: nd.from_dlpack(x.__dlpack__()),
    "__dlpack__": lambda x: nd.from_dlpack(Only(x)),
    "buffer": lambda x: nd.asarray(memoryview(x)),
    "interface": lambda x: nd.asarray(WithInterface(x)),
    "from_buffer": lambda x: nd.from_buffer(x, x.shape, x.dtype),
    "owner": lambda x: nd.from_pointer(x.ctypes.data, x.shape, x.dtype, owner=x),
    "deleter": lambda x: nd.from_pointer(x.ctypes.data, x.shape, x.dtype, deleter=lambda _: x),
    **{name: lambda x, take=take: take(tensor_of(x)) for name, take in IMPORTS.items()},
}


class Sources:
    """Makes arrays that only their NDArray holds, and counts those that are still alive."""

    def __init__(self):
        self.references = []

    def array(self, share=nd.from_dlpack):
        source = np.arange(4, dtype="float32")
        self.references.append(weakref.ref(source))
        return share(source)

    def tensors(self):
        """One managed tensor for each kind of owner and each way out."""
        return [export(self.array(how)) for how in SHARES.values() for export in EXPORTS.values()]

    def alive(self):
        return sum(reference() is not None for reference in self.references)

    def gone(self):
        return self.alive() == 0


def calling(deleter):
    """A managed tensor whose release calls `deleter()`."""
    return tensor_of(nd.from_pointer(0, (0,), "uint8", deleter=lambda _: deleter()))
