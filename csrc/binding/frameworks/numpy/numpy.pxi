# NumPy and ml_dtypes: what happens once per type or dtype. The hot part is arrays.c.

cdef extern from "binding/frameworks/numpy/arrays.h":
    bint ndpy_numpy_init(void **api)
    int ndpy_read_numpy(object, ndp_loan *, unsigned, PyObject *, const ndpy_reader *) except -1
    object ndpy_write_numpy(const ndpy_framework *, ndp_loan *)
    int ndpy_check_numpy_dtype(const ndpy_framework *, DLDataType) except -1

cdef object numpy_linked = None


cdef object numpy_module():
    global numpy_linked
    if numpy_linked is not None:
        return numpy_linked
    import numpy
    table = loaded("numpy._core._multiarray_umath", "_ARRAY_API")
    if table is None or not ndpy_numpy_init(<void **>PyCapsule_GetPointer(table, NULL)):
        raise ImportError(f"ndport needs the ABI of NumPy 2, but found NumPy {numpy.__version__}")
    numpy_linked = numpy
    return numpy


cdef int parse_numpy_dtype(dtype, DLDataType *out) except -1:
    """Reads anything that numpy.dtype takes, which covers JAX's dtypes and Python's types."""
    # NumPy would read None as float64, and an array as that array's dtype.
    if dtype is None or hasattr(type(dtype), "__dlpack__"):
        return False
    try:
        descriptor = numpy_module().dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        return False
    return descriptor_value(descriptor, out)


cdef public int ndpy_dtype_from_numpy(descriptor, DLDataType *out) except -1:
    if not descriptor_value(descriptor, out):
        raise BufferError(
            f"NumPy's dtype {descriptor} has no DLPack form; use astype() or view() to get plain "
            "numbers first")
    return 0


cdef public object ndpy_dtype_to_numpy(DLDataType dtype):
    numpy = numpy_module()
    if is_numpy_builtin(dtype):
        return numpy.dtype(dtype_name(dtype))
    import ml_dtypes
    scalar_type = getattr(ml_dtypes, dtype_name(dtype), None)
    if scalar_type is None:
        refuse_dtype(&numpy_framework, dtype)
    return numpy.dtype(scalar_type)


cdef int read_masked(x, ndp_loan *loan, unsigned mode, PyObject *stream,
                     const ndpy_reader *reader) except -1:
    return refuse_masked()


cdef int read_numpy_scalar(x, ndp_loan *loan, unsigned mode, PyObject *stream,
                           const ndpy_reader *reader) except -1:
    return NDPY_UNRESOLVED if mode & NDPY_INTERFACES else NDPY_NOT_ARRAY


cdef object why_scalar_unresolved(x):
    return "a NumPy scalar has no memory to share", "numpy.array(x)"


cdef object resolve_numpy_scalar(x, DLDataType wanted):
    return numpy_module().array(x)


cdef object unreadable_axes(const ndpy_framework *framework, x):
    return TensorAxes(x.dtype, cpu_device, "strided", False)


# Scalars and masked arrays belong to a framework of their own, as convert() must not take them for
# arrays that are NumPy's already.
cdef ndpy_framework numpy_framework, near_arrays
cdef ndpy_reader ndarray_reader = ndpy_reader(
    &numpy_framework, ndpy_read_numpy, NDPY_ALWAYS_ON_CPU, 0)
cdef ndpy_reader own_export_reader = ndpy_reader(&numpy_framework, read_any_producer, 0, 0)
cdef ndpy_reader masked_reader = ndpy_reader(&near_arrays, read_masked, 0, 0)
cdef ndpy_reader real_reader = ndpy_reader(&near_arrays, read_numpy_scalar, NDPY_MAY_BE_NUMBER, 0)
cdef ndpy_reader bool_reader = ndpy_reader(&near_arrays, read_numpy_scalar, NDPY_IS_BOOL, 0)
# Complex scalars convert to float, but by dropping a part.
cdef ndpy_reader complex_reader = ndpy_reader(&near_arrays, read_numpy_scalar, 0, 0)


cdef int numpy_claims(const ndpy_framework *framework, cls, ndpy_reader **out) except -1:
    ndarray = loaded("numpy", "ndarray")
    if derives(cls, loaded("numpy", "generic")):
        out[0] = (&bool_reader if derives(cls, loaded("numpy", "bool"))
                  else &complex_reader if derives(cls, loaded("numpy", "complexfloating"))
                  else &real_reader)
    elif is_masked(cls):
        out[0] = &masked_reader
    elif derives(cls, ndarray):
        numpy_module()
        out[0] = &own_export_reader if overrides(cls, ndarray, "__dlpack__") else &ndarray_reader
    return 0


cdef object describe_numpy_reader():
    return "fast (the array struct)"


near_arrays.title = "ndport"
near_arrays.accepts = NDPY_ACCEPTS_ALL
near_arrays.why_unresolved = why_scalar_unresolved
near_arrays.resolve = resolve_numpy_scalar
near_arrays.axes = unreadable_axes

numpy_framework.title = "NumPy"
numpy_framework.claims = numpy_claims
numpy_framework.write = ndpy_write_numpy
numpy_framework.check_dtype = ndpy_check_numpy_dtype
numpy_framework.accepts = NDPY_ACCEPTS_ALL & ~(
    NDPY_ACCEPTS_PACKED | NDPY_ACCEPTS_DEVICES | NDPY_ACCEPTS_PINNED)
numpy_framework.parse_dtype = parse_numpy_dtype
numpy_framework.describe_reader = describe_numpy_reader
