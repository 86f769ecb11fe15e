# Views: parse the argument, take a snapshot, rewrite it in the core, and wrap it.

cdef inline object finish_view(ndp_loan *loan, ndp_status status, const ndp_error *error):
    try:
        check(status, error)
        return ndpy_wrap_loan(loan)
    finally:
        ndpy_loan_end(loan)


cdef object reversed_view(NDArray array):
    cdef ndp_loan loan
    ndpy_snapshot(array, &loan)
    ndp_view_reverse_axes(&loan)
    return finish_view(&loan, NDP_OK, NULL)


cdef object permuted_view(NDArray array, axes):
    cdef ndp_loan loan
    cdef ndp_error error
    cdef int64_t values[NDP_MAX_DIMS]
    cdef int count = parse_integers(axes, "axes", values)
    ndpy_snapshot(array, &loan)
    return finish_view(&loan, ndp_view_permute(&loan, count, values, &error), &error)


cdef object reshaped_view(NDArray array, shape, bint broadcast):
    cdef ndp_loan loan
    cdef ndp_error error
    cdef int64_t extents[NDP_MAX_DIMS]
    cdef int ndim = parse_integers(shape, "shape", extents)
    ndpy_snapshot(array, &loan)
    if broadcast:
        return finish_view(&loan, ndp_view_broadcast(&loan, ndim, extents, &error), &error)
    return finish_view(&loan, ndp_view_reshape(&loan, ndim, extents, &error), &error)


cdef object retyped_view(NDArray array, DLDataType dtype):
    cdef ndp_loan loan
    cdef ndp_error error
    cdef bint padded = array.array.flags & NDP_F_PADDED
    if padded and dtype.bits < 8 and dtype.lanes > 1:
        raise ValueError(
            f"cannot view padded {array.dtype} as {dtype_name(dtype)}, which would take the "
            f"padding for values; astype('{array.dtype}') packs it first")
    ndpy_snapshot(array, &loan)
    return finish_view(&loan, ndp_view_as(&loan, dtype, padded, &error), &error)


cdef object keyed_view(NDArray array, uint64_t keys):
    cdef ndp_loan loan
    ndpy_snapshot(array, &loan)
    loan.array.keys = keys
    return finish_view(&loan, NDP_OK, NULL)


cdef inline int parse_index(index, ndp_index *out) except -1:
    cdef Py_ssize_t start, stop, step
    if type(index) is slice:
        PySlice_Unpack(index, &start, &stop, &step)
        out[0] = ndp_index(NDP_INDEX_SLICE, start, stop, step)
    elif index is None:
        out.kind = NDP_INDEX_NEW_AXIS
    elif index is Ellipsis:
        out.kind = NDP_INDEX_ELLIPSIS
    elif type(index) is int or is_integer_index(index):
        out.kind = NDP_INDEX_INTEGER
        out.start = PyNumber_AsSsize_t(index, IndexError)
    else:
        raise TypeError(
            f"an index is an integer, a slice, None or ..., got {type_name(index)}; to select by "
            "a mask or a list, convert() the array to a framework")
    return 0


cdef bint is_integer_index(index) except -1:
    # To NumPy a bool is a mask and a 1-d array a selection, though either may have __index__.
    return (PyIndex_Check(index) and type(index) is not bool and getattr(index, "ndim", 0) == 0
            and "bool" not in str(getattr(index, "dtype", "")))


cdef object indexed_view(NDArray array, index):
    cdef ndp_loan loan
    cdef ndp_error error
    cdef ndp_index indices[2 * NDP_MAX_DIMS + 1]
    cdef Py_ssize_t i, count = 1
    if isinstance(index, tuple):
        count = len(<tuple>index)
        if count > 2 * NDP_MAX_DIMS + 1:
            raise IndexError(f"{count} indices for an array of {array.ndim} axes")
        for i in range(count):
            parse_index((<tuple>index)[i], indices + i)
    else:
        parse_index(index, indices)
    ndpy_snapshot(array, &loan)
    return finish_view(&loan, ndp_view_index(&loan, <int32_t>count, indices, &error), &error)
