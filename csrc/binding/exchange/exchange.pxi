# The exchange as Cython sees it, and its errors.

cdef extern from "binding/exchange/satisfy.h":
    ctypedef struct ndpy_source:
        PyObject *object
        const char *name
        unsigned mode
        PyObject *stream
        bint unresolved
    void (*ndpy_copy_observer)(const ndp_array *copy, const char *reason) noexcept
    void ndpy_report_copy(const ndp_array *copy, const char *reason)

    void ndpy_add_framework(ndpy_framework *framework)
    ndpy_reader *ndpy_reader_of(PyTypeObject *type) except NULL
    int ndpy_read(object x, const ndpy_reader *reader, unsigned mode, PyObject *stream,
                  ndp_loan *loan) except -1
    int ndpy_read_source(ndpy_source *source, const ndpy_reader *reader, ndp_loan *loan) except -1
    void ndpy_assume_writable(ndp_array *array, const ndpy_needs *needs)
    const char *ndpy_obstacle(const ndp_loan *loan, const ndpy_needs *needs)
    bint ndpy_may_narrow(const ndp_array *array, const ndpy_needs *needs)
    int ndpy_check_implicit_cast(DLDataType source, DLDataType target) except -1
    uint32_t ndpy_cast_options(const ndpy_needs *needs)
    int ndpy_refuse_copy(const char *reason) except -1
    int ndpy_satisfy(ndp_loan *loan, const ndpy_needs *needs, const ndpy_source *source) except -1
    object ndpy_write(ndp_loan *loan, const ndpy_framework *target)
    object ndpy_deliver(ndp_array *array, const ndpy_framework *target)

cdef extern from "binding/exchange/copy.h":
    int ndpy_allocate(const ndp_spec *spec, ndp_array **out) except -1
    int ndpy_copy(ndp_array *destination, const ndp_array *source, uint32_t options) except -1
    int ndpy_duplicate(const ndp_array *source, ndp_spec *spec, uint32_t options,
                       ndp_array **out) except -1
    void ndpy_copy_order(const ndp_array *source, char order, uint8_t *dim_order)
    DLDevice ndpy_copy_device(const ndp_array *source)


cdef int add_framework(ndpy_framework *framework, name) except -1:
    name = sys.intern(name)
    Py_INCREF(name)
    framework.name = <PyObject *>name
    ndpy_add_framework(framework)
    return 0


cdef inline ndpy_framework *framework_of(x) except NULL:
    return ndpy_reader_of(Py_TYPE(x)).framework


cdef int read_in_place(x, const char *name, unsigned mode, ndp_loan *loan) except -1:
    """Reads `x` as it is, or raises."""
    cdef int outcome = ndpy_read(x, ndpy_reader_of(Py_TYPE(x)), mode, NULL, loan)
    return 0 if outcome == NDPY_READ else ndpy_refuse(outcome, x, name, mode)


cdef public int ndpy_refuse(int outcome, x, const char *name, unsigned mode) except -1:
    cdef str argument = name.decode()
    if outcome == NDPY_REQUIRES_GRAD:
        raise BufferError(f"{argument} requires grad, and its gradient would be lost; "
                          f"{hooks_of(framework_of(x)).detach_advice(argument)}")
    if outcome == NDPY_UNRESOLVED:
        reason, way_out = framework_of(x).why_unresolved(x)
        raise BufferError(f"{argument} cannot be used in place: {reason}; pass {way_out}")
    if outcome == NDPY_TRACED:
        raise BufferError(
            f"{argument} is a {type_name(x)} with no memory of its own, as tracers, wrapper "
            "subclasses and tensors inside a transform are; pass a plain tensor, outside the trace")
    if not mode & NDPY_INTERFACES:
        raise AttributeError(
            f"{type_name(x)} has no attribute '__dlpack__', so it is not a DLPack producer; "
            "asarray() takes buffers, scalars and sequences too")
    from collections.abc import Mapping
    is_tree = mode & NDPY_VALUES and isinstance(x, Mapping)
    raise TypeError(
        f"{argument}: expected an array (DLPack, a buffer or an array interface), "
        f"got {type_name(x)}{'; convert_tree() converts each array in one' if is_tree else ''}")


cdef public int ndpy_read_on_device(x, DLDevice source, DLDevice device, ndp_loan *loan) except -1:
    stays = ndp_device_equal(source, device)
    keywords = {"copy": True} if stays else {"dl_device": device_pair(device)}
    try:
        capsule = [x.__dlpack__(max_version=OUR_VERSION, **keywords)]
    except TypeError as error:
        if stays:
            raise BufferError(
                f"x is on {device_name(source)}, where neither ndport nor its producer can copy "
                "it; copy=False shares it") from error
        raise BufferError(
            f"x is on {device_name(source)}, from which neither ndport nor its producer can "
            f"transfer to {device_name(device)}; move it with its own library") from error
    return read_exported(x, capsule, loan)
