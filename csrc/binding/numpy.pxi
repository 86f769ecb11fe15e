# NumPy and ml_dtypes: what happens once per type or dtype. The hot part is numpy_arrays.c.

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


cdef bint classify_numpy(cls, ndpy_kind *kind) except -1:
    ndarray = loaded("numpy", "ndarray")
    if derives(cls, loaded("numpy", "generic")):
        kind.route = NDPY_ROUTE_NUMPY_SCALAR
    elif not derives(cls, ndarray):
        return False
    elif derives(cls, loaded("numpy.ma.core", "MaskedArray")) or hasattr(cls, "unmasked"):
        # The second is astropy's masked array, which keeps its mask beside the data as well.
        kind.route = NDPY_ROUTE_NUMPY_MASKED
    else:
        numpy_module()
        own_export = overrides(cls, ndarray, "__dlpack__")
        kind.route = NDPY_ROUTE_DLPACK if own_export else NDPY_ROUTE_NUMPY
        kind.family = NDPY_FAMILY_NUMPY
    return True


cdef bint is_numpy_builtin(DLDataType dtype) noexcept:
    return dtype.lanes == 1 and (
        dtype.code == kDLBool or dtype.code == kDLFloat
        or dtype.code == kDLComplex and dtype.bits >= 64
        or dtype.code <= kDLUInt and dtype.bits >= 8)


cdef bint descriptor_value(descriptor, DLDataType *out) except -1:
    module = descriptor.type.__module__
    if module == "numpy":
        return (descriptor.char not in "gG"
                and ndpy_dtype_of_kind(ord(descriptor.kind), descriptor.itemsize, out))
    return module == "ml_dtypes" and dtype_named(descriptor.type.__name__, out)


cdef bint numpy_dtype_value(dtype, DLDataType *out) except -1:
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
        refuse_dtype("NumPy", dtype)
    return numpy.dtype(scalar_type)


cdef object numpy_protocol_array(NDArray array, dtype, copy):
    """__array__, whose dtype is NumPy's to interpret and may be any cast at all."""
    if dtype is None or <object>ndpy_numpy_dtype(array.array.tensor.dtype) == dtype:
        return convert(array, "numpy", copy=copy)
    if parse_copy(copy) == NDPY_COPY_NEVER:
        raise CopyRequiredError("copy=False, but a copy is needed: the dtype differs")
    return convert(array, "numpy").astype(dtype)
