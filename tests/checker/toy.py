"""A small array library that follows DLPack, but for the one fault that it is asked to have.

The target `checker.toy:NAME` is its adapter with the fault NAME; `checker.toy:sound` has none.
"""

import ctypes
import math
import os
import threading
from ctypes import addressof, c_char_p, c_int64, c_void_p, py_object, pythonapi

import numpy as np

from ndport._check.abi import Legacy, Table, Tensor, Versioned, dense_strides
from ndport._check.samples import DTYPES, numpy_dtype

READ_ONLY, IS_COPIED, IS_PADDED = 1, 2, 4
NAMES = {dtype: name for name, dtype in DTYPES.items()}
# A capsule keeps the pointer to its name, and a constant lives as long as the module.
LEGACY, VERSIONED, MISNAMED = b"dltensor", b"dltensor_versioned", b"tensor"
USED = {LEGACY: b"used_dltensor", VERSIONED: b"used_dltensor_versioned"}
TABLE_NAME = b"dlpack_exchange_api"


def python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, pythonapi))


new_capsule = python_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
capsule_name = python_function("PyCapsule_GetName", c_char_p, py_object)
capsule_pointer = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
set_name = python_function("PyCapsule_SetName", ctypes.c_int, py_object, c_char_p)
set_context = python_function("PyCapsule_SetContext", ctypes.c_int, py_object, c_void_p)
incref = python_function("Py_IncRef", None, py_object)


def store(address, pointer):
    c_void_p.from_address(address).value = pointer


class Owner:
    """Gives an imported tensor back when the last array that uses it goes."""

    def __init__(self, managed, fault):
        self.managed, self.fault = managed, fault

    def release(self):
        if self.managed.deleter:
            ctypes.PYFUNCTYPE(None, c_void_p)(self.managed.deleter)(addressof(self.managed))

    def __del__(self):
        on_main = threading.current_thread() is threading.main_thread()
        runs = {"import_leaks": 0, "import_releases_early": 0, "import_releases_twice": 2}
        for _ in range({**runs, "import_leaks_off_thread": on_main}.get(self.fault, 1)):
            self.release()


class Array:
    library: "Library"

    def __init__(self, address, dtype, shape, strides, flags, owner):
        self.address, self.dtype, self.shape, self.strides = address, dtype, shape, strides
        self.flags, self.owner = flags, owner
        self.problem, self.exported = None, False

    def __dlpack_device__(self):
        return [1, 0] if self.library.fault == "device_is_a_list" else (1, 0)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        library, fault = self.library, self.library.fault
        versioned = max_version is not None and max_version[0] >= 1
        if stream is not None and fault != "takes_any_stream":
            raise ValueError("the CPU has no streams")
        if dl_device not in (None, (1, 0)) and fault != "ignores_dl_device":
            raise (ValueError if fault == "dl_device_value_error" else BufferError)("CPU only")
        if dl_device and fault == "refuses_own_device":
            raise BufferError("no device will do")
        if versioned and fault == "refuses_max_version":
            raise ValueError("too new")
        if self.flags and not versioned and fault != "legacy_drops_flags":
            raise BufferError("the legacy struct has no flags")
        if fault == "returns_an_address":
            return self.address
        array, flags = self, 0
        if (copy and fault != "never_copies") or fault == "always_copies":
            array = library.from_numpy(library.to_numpy(self).copy())
            flags = 0 if fault == "copy_is_unflagged" else IS_COPIED
        versioned = versioned or fault == "always_versioned"
        managed = library.export(array, versioned, flags)
        name = VERSIONED if versioned and fault != "versioned_named_legacy" else LEGACY
        name = MISNAMED if fault == "misnamed_capsule" else name
        capsule = new_capsule(addressof(managed), name, library.address("destroy_capsule"))
        set_context(capsule, managed.context)
        return capsule


class Library:
    __version__ = "1.0"

    def __init__(self, fault):
        self.fault, self._fault_text = fault, fault.encode()
        self.native = ctypes.PyDLL(os.environ["TOY_LIBRARY"])
        self.native.select_library(py_object(self), self._fault_text)
        self.array_type = type("Array", (Array,), {"library": self})
        self.special_arrays = {"lazy": self._lazy, "masked": self._masked}
        self._kept = []
        self._publish_table()
        if fault == "knows_no_readonly":
            self.is_readonly = None
        if fault == "refuses_stream_keyword":
            self.array_type.__dlpack__ = lambda array, max_version=None: Array.__dlpack__(array)

    def address(self, function):
        return ctypes.cast(getattr(self.native, function), c_void_p).value

    # The adapter.

    def from_numpy(self, values):
        if not values.dtype.isnative or any(s % values.itemsize for s in values.strides):
            values = values.astype(values.dtype.newbyteorder("="))
            problem = "not as DLPack has it"
        else:
            problem = None
        dtype = DTYPES[values.dtype.name]
        strides = tuple(stride // values.itemsize for stride in values.strides)
        flags = READ_ONLY * (not values.flags.writeable) | IS_PADDED * (dtype[1] < 8)
        array = self.array_type(values.ctypes.data, dtype, values.shape, strides, flags, values)
        array.problem = problem
        return array

    def to_numpy(self, array):
        if array.dtype not in NAMES or (array.dtype[1] < 8 and not array.flags & IS_PADDED):
            raise NotImplementedError
        dtype = numpy_dtype(NAMES[array.dtype])
        if not math.prod(array.shape):
            return np.empty(array.shape, dtype)
        first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(array.address), "u1")
        strides = [stride * dtype.itemsize for stride in array.strides]
        raw = np.lib.stride_tricks.as_strided(first, (*array.shape, dtype.itemsize), (*strides, 1))
        return raw.copy().view(dtype)[..., 0]

    def is_readonly(self, array):
        return bool(array.flags & READ_ONLY)

    def _lazy(self):
        array = self.from_numpy(np.ones(2, np.float32))
        array.problem = "the negation is pending"
        return array, -np.ones(2, np.float32)

    def _masked(self):
        return self._lazy()[0], None

    # Out.

    def describe(self, array, tensor):
        """Fills `tensor` in, and returns what must outlive it."""
        fault = self.fault
        if array.problem and fault != "exports_anything":
            raise (ValueError if fault == "refuses_with_value_error" else BufferError)(
                array.problem
            )
        shape, strides = array.shape, array.strides
        if fault == "exports_byte_strides":
            strides = tuple(4 * stride for stride in strides)
        if fault == "exports_extra_axis":
            shape, strides = (1, *shape), (0, *strides)
        lists = [(c_int64 * len(shape))(*values) for values in (shape, strides)]
        tensor.shape = lists[0]
        tensor.strides = None if fault == "exports_null_strides" else lists[1]
        empty = not math.prod(shape) and fault != "empty_has_data"
        tensor.data = None if empty or fault == "exports_null_data" else array.address
        tensor.device_type, tensor.device_id = 1, int(fault == "tensor_on_other_device")
        tensor.ndim = len(shape)
        tensor.code, tensor.bits, tensor.lanes = array.dtype
        if fault == "exports_wrong_dtype":
            tensor.lanes = 2
        if fault != "view_leaves_offset_unset":
            tensor.byte_offset = 0
        return lists

    def export(self, array, versioned=True, flags=0):
        fault = self.fault
        managed = Legacy()
        if versioned:
            flags |= array.flags
            flags |= {"flags_shared_as_copy": IS_COPIED, "undefined_flag": 64}.get(fault, 0)
            flags &= ~{"exports_writable": READ_ONLY, "omits_padded": IS_PADDED}.get(fault, 0)
            managed = Versioned(7 if fault == "exports_version_7" else 1, 3, flags=flags)
        holder = [array, managed, self.describe(array, managed.tensor)]
        if fault == "export_holds_nothing":
            holder[0] = None
        if fault == "only_first_export_holds":
            holder[0], array.exported = None if array.exported else array, True
        incref(holder)
        managed.context = id(holder)
        managed.deleter = self.address("delete_versioned" if versioned else "delete_legacy")
        self._kept.append(managed)
        return managed

    # In.

    def from_dlpack(self, source, *, copy=None):
        fault = self.fault
        if not hasattr(source, "__dlpack__") and fault == "no_protocol_type_error":
            raise TypeError("not an array")
        keywords = {"stream": 0} if fault == "passes_a_stream" else {}
        try:
            capsule = source.__dlpack__(max_version=(1, 3), **keywords)
        except TypeError:
            if fault == "needs_versioned":
                raise
            capsule = source.__dlpack__()
        except BufferError as error:
            raise RuntimeError("no") if fault == "hides_producer_error" else error from None
        name = VERSIONED if fault == "needs_versioned" else capsule_name(capsule)
        managed = (Versioned if name == VERSIONED else Legacy).from_address(
            capsule_pointer(capsule, name)
        )
        if fault != "keeps_capsule_name":
            set_name(capsule, USED[LEGACY if fault == "wrong_used_name" else name])
        array = self.adopt(managed)
        if (copy and fault != "import_never_copies") or fault == "import_always_copies":
            return self.from_numpy(self.to_numpy(array))
        return array

    def adopt(self, managed):
        fault, tensor = self.fault, managed.tensor
        owner = Owner(managed, fault)
        flags = getattr(managed, "flags", 0) & ~IS_COPIED
        if fault == "accepts_anything":
            return self.array_type(256, (2, 32, 1), (0,), (1,), 0, owner)
        if reason := self._objection(managed):
            owner.fault = "import_leaks" if fault == "refusal_leaks" else fault
            raise (ValueError if fault == "refuses_with_value_error" else BufferError)(reason)
        shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
        strides = dense_strides(shape)
        if tensor.strides and fault != "ignores_strides":
            strides = tuple(tensor.strides[: tensor.ndim])
        address = (tensor.data or 0) + tensor.byte_offset * (fault != "ignores_byte_offset")
        dtype = (tensor.code, tensor.bits, tensor.lanes)
        if fault == "imports_extra_axis":
            shape, strides = (1, *shape), (0, *strides)
        if fault in ("imports_writable", "knows_no_readonly"):
            flags &= ~READ_ONLY
        if fault == "ignores_padded":
            flags &= ~IS_PADDED
        if fault == "import_releases_early":
            owner.release()
        if fault == "import_clears_exception":
            owner = owner, new_capsule(1, None, self.address("clear_exception"))
        return self.array_type(address, dtype, shape, strides, flags, owner)

    def _objection(self, managed):
        tensor, fault = managed.tensor, self.fault
        if isinstance(managed, Versioned):
            if managed.major != 1 or (managed.minor > 3 and fault == "refuses_newer_minor"):
                return "version"
            if managed.flags & READ_ONLY and fault == "refuses_readonly":
                return "read-only"
        if tensor.device_type != 1 or fault == "refuses_everything":
            return "device"
        if (tensor.code, tensor.bits, 1) not in NAMES or not tensor.lanes:
            return "dtype"
        if tensor.ndim < 0 or (tensor.ndim and not tensor.shape):
            return "rank"
        shape = tensor.shape[: tensor.ndim] if tensor.ndim else []
        strides = tensor.strides[: tensor.ndim] if tensor.strides else []
        if any(not 0 <= n < 2**32 for n in shape) or any(abs(s) >= 2**32 for s in strides):
            return "size"
        return "data" if math.prod(shape) and not tensor.data else None

    # The table.

    def _publish_table(self):
        fault = self.fault
        functions = ("allocate", "export", "import", "view", "stream")
        table = Table(1, 3, None, *(self.address(f"table_{name}") for name in functions))
        self._kept.append(table)
        if fault == "table_lacks_stream":
            table.current_work_stream = None
        if fault == "table_lacks_view":
            table.dltensor_from_py_object_no_sync = None
        if fault == "table_chain_loops":
            table.prev_api = addressof(table)
        if fault in ("table_behind_version_2", "table_only_version_2"):
            table = Table(2, 0, addressof(table) if "behind" in fault else None)
            self._kept.append(table)
        name = MISNAMED if fault == "table_misnamed" else TABLE_NAME
        value = new_capsule(addressof(table), name, None)
        if fault in ("table_is_an_int", "table_has_old_name"):
            value = addressof(table)
        old = fault == "table_has_old_name"
        attribute = "__c_dlpack_exchange_api__" if old else "__dlpack_c_exchange_api__"
        setattr(self.array_type, attribute, value)

    def table_allocate(self, prototype, out, context, set_error):
        fault, prototype = self.fault, Tensor.from_address(prototype)
        shape = tuple(prototype.shape[: prototype.ndim])
        if prototype.device_type != 1 or math.prod(shape) > 2**20:
            if fault == "allocator_raises":
                raise MemoryError
            if fault != "allocator_never_fails":
                if fault != "allocator_fails_silently":
                    report = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)(set_error)
                    report(context, b"MemoryError", b"cannot allocate")
                return -1
            shape = (1,)
        array = self.from_numpy(np.empty(shape, np.float32))
        if fault == "allocator_reads_strides" and not prototype.strides:
            array.strides = (0,) * len(shape)
        if fault == "allocator_gives_readonly":
            array.flags = READ_ONLY
        store(out, addressof(self.export(array)))
        return 0

    def table_export(self, array, out):
        if self.fault != "table_forgets_output":
            store(out, addressof(self.export(array)))
        return int(self.fault == "table_returns_1")

    def table_import(self, managed, out):
        array = self.adopt(Versioned.from_address(managed))
        if self.fault == "import_always_copies":
            array = self.from_numpy(self.to_numpy(array))
        if self.fault == "table_makes_other_type":
            array = self.to_numpy(array)
        incref(array)
        store(out, id(array))
        return 0

    def table_view(self, array, out):
        if array.flags & IS_PADDED and self.fault != "exports_wrong_dtype":
            raise BufferError("a borrowed view has no flags")
        self._kept.append(self.describe(array, Tensor.from_address(out)))
        return 0

    def table_stream(self, device_type, out):
        if self.fault == "stream_refuses_cpu":
            raise RuntimeError("no streams here")
        if self.fault != "stream_stores_nothing":
            store(out, None)
        return 0


def __getattr__(fault):
    if fault.startswith("_"):
        raise AttributeError(fault)
    return Library(fault)
