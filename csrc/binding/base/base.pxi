cdef extern from "binding/base/release.h":
    int ndpy_errors_init(object copy_required_error) except -1
    int ndpy_raise(const ndp_error *error) except -1
    int ndpy_release_init(unsigned long main_thread) except -1
    void ndpy_release_shutdown()
    void ndpy_drain()

cdef extern from "binding/base/object.h":
    enum:
        NDPY_READ, NDPY_NOT_ARRAY, NDPY_UNRESOLVED, NDPY_REQUIRES_GRAD, NDPY_TRACED
        NDPY_INTERFACES, NDPY_ALLOW_GRAD, NDPY_CAPSULES, NDPY_IMPORTING, NDPY_REFUSE_DUALS
        NDPY_VALUES, NDPY_SHARING, NDPY_NO_COPY, NDPY_SCALARS
        NDPY_OWNER_IS_MEMORY, NDPY_OWNER_LOCKS_BUFFER
    void ndpy_loan_hold(ndp_loan *loan, PyObject *stolen)
    void ndpy_loan_hold_view(ndp_loan *loan, object view)
    void ndpy_loan_end(ndp_loan *loan)
    int ndpy_describe_bytes(ndp_loan *loan, int ndim, const Py_ssize_t *shape,
                            const Py_ssize_t *strides) except -1
    int ndpy_object_init(object array_type) except -1
    object ndpy_wrap_new(ndp_array *array)
    object ndpy_wrap_loan(ndp_loan *loan)
    void ndpy_snapshot(object array, ndp_loan *loan)
    void ndpy_snapshot_order(object array, ndp_loan *loan, uint8_t *order)
    int ndpy_resize(object array, int32_t ndim, const int64_t *shape) except -1


class CopyRequiredError(BufferError, ValueError):
    """Raised under copy=False when the data cannot be shared. The message says why."""


ndpy_errors_init(CopyRequiredError)
