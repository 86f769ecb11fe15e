# The two functions of <ndport/extension.h> that take or give Python objects.

cdef extern from "binding/module/c_api.h":
    const void *ndpy_extension_table()
    const char *NDP_API_CAPSULE


cdef public ndp_array *ndpy_array_from_object(PyObject *x) except NULL:
    cdef ndp_loan loan
    cdef ndp_error error
    cdef ndp_array *array
    if x == NULL:
        raise ValueError("object is NULL")
    # A view of its own, which a resize in Python cannot change under the caller.
    ndpy_snapshot(shared := asarray(<object>x, copy=False), &loan)
    cdef ndp_status status = ndp_array_from_loan(&loan, &array, &error)
    ndpy_loan_end(&loan)
    del shared
    check(status, &error)
    return array


cdef public object ndpy_array_to_object(ndp_array *array, PyObject *like):
    if array == NULL:
        raise ValueError("array is NULL")
    cdef ndpy_framework *target = parse_target(<object>like) if like else &ndpy_own_framework
    return ndpy_deliver(ndp_retain(array), target)


_C_API = PyCapsule_New(<void *>ndpy_extension_table(), NDP_API_CAPSULE, NULL)
