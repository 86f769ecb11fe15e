# What the Cython side of an exchange asks about other devices.

cdef dict producer_keywords(x, PyObject *stream):
    """The keywords, beside max_version, for the __dlpack__ of `x`. `stream` is the caller's."""
    return {} if stream == NULL else {"stream": <object>stream}


cdef object cuda_interface(NDArray array):
    raise AttributeError("__cuda_array_interface__")


cdef int read_cuda_interface(x, interface, ndp_loan *loan) except -1:
    raise BufferError("__cuda_array_interface__ is not supported")
