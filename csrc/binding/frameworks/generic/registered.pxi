# Frameworks that are described in Python. Each fills in the same struct as the others, and its
# hooks are a Framework of ndport/_frameworks/_registry.py.

ctypedef struct registered_library:
    ndpy_framework framework
    ndpy_reader reader


cdef int registered_claims(const ndpy_framework *framework, cls, ndpy_reader **out) except -1:
    for base in (<object>framework.hooks).array_types:
        if derives(cls, base):
            out[0] = &(<registered_library *>framework).reader
    return 0


cdef int read_registered(x, ndp_loan *loan, unsigned mode, PyObject *stream,
                         const ndpy_reader *reader) except -1:
    library = <object>reader.framework.hooks
    read_dlpack(x, library.exporter(x), producer_keywords(x, stream), loan)
    if not library.writable:
        loan.array.flags |= NDP_F_READONLY
    return NDPY_READ


cdef object write_registered(const ndpy_framework *framework, ndp_loan *loan):
    return (<object>framework.hooks).from_dlpack(ndpy_wrap_loan(loan))


def _add_framework(description):
    cdef registered_library *made = <registered_library *>calloc(1, sizeof(registered_library))
    if not made:
        raise MemoryError
    Py_INCREF(description)
    made.framework.hooks = <PyObject *>description
    made.reader = ndpy_reader(&made.framework, read_registered, 0, 0)
    made.framework.title = PyUnicode_AsUTF8AndSize(description.name, NULL)
    made.framework.claims = registered_claims
    made.framework.axes = axes_from_hooks
    # Until it is known to be more careful, a library gets only dense, writable host memory.
    made.framework.accepts = NDPY_ACCEPTS_PACKED
    if description.from_dlpack is not None:
        made.framework.write = write_registered
    add_framework(&made.framework, description.name)
