"""DLPack through ctypes: a producer of any tensor, even a malformed one, and capsule contents."""

import ctypes as c

READ_ONLY, IS_COPIED, PADDED = 1, 2, 4


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Legacy(c.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c.c_void_p), ("deleter", Deleter))
    name = b"dltensor"


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", DLTensor),
    )
    name = b"dltensor_versioned"


def _api(name, result, *arguments):
    return c.PYFUNCTYPE(result, *arguments)((name, c.pythonapi))


new_capsule = _api("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
capsule_name = _api("PyCapsule_GetName", c.c_char_p, c.py_object)
capsule_pointer = _api("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)
_set_name = _api("PyCapsule_SetName", c.c_int, c.py_object, c.c_char_p)
_USED = {Legacy: b"used_dltensor", Versioned: b"used_dltensor_versioned"}


def peek(capsule):
    """The struct in an unconsumed capsule. It keeps the capsule alive."""
    form = {Legacy.name: Legacy, Versioned.name: Versioned}[capsule_name(capsule)]
    managed = form.from_address(capsule_pointer(capsule, form.name))
    managed.capsule = capsule
    return managed


def consume(capsule):
    """Takes the struct as a consumer does. The caller owes its deleter a call."""
    managed = peek(capsule)
    _set_name(capsule, _USED[type(managed)])
    return managed


def _integers(values):
    return None if values is None else (c.c_int64 * len(values))(*values)


class Producer:
    """Exports the float32 values 0 to 63 under any description, and counts deleter calls.

    Keywords set the fields of DLTensor. Its capsules have no destructor, and it must outlive
    whatever imports it.
    """

    def __init__(
        self, shape=(2, 3), strides=None, *, legacy=False, major=1, flags=0, deleter=True, **fields
    ):
        self.memory = (c.c_float * 64)(*range(64))
        self.address = c.addressof(self.memory)
        self.deleted = 0
        self.managed = Legacy() if legacy else Versioned(major=major, minor=3, flags=flags)
        if deleter:
            self.managed.deleter = Deleter(self._delete)
        defaults = {"data": self.address, "device_type": 1, "code": 2, "bits": 32, "lanes": 1}
        fields = {**defaults, "ndim": len(shape or ()), **fields}
        self.managed.tensor = DLTensor(shape=_integers(shape), strides=_integers(strides), **fields)

    def _delete(self, _):
        self.deleted += 1

    def __dlpack__(self, **keywords):
        return new_capsule(c.addressof(self.managed), self.managed.name, None)

    def __dlpack_device__(self):
        return self.managed.tensor.device_type, self.managed.tensor.device_id


class Only:
    """Hides every protocol of an array but DLPack, which forces the general route."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
