# Objects that hand over their values as another array, which they may have had to compute.

cdef extern from *:
    """
    static _Thread_local int ndpy_stand_in_depth;
    """
    int ndpy_stand_in_depth

cdef enum:
    DEEPEST_STAND_IN = 16  # no Python frame is open between two, so Python's limit is never met


@cython.final
cdef class _Computed:
    """Values that are not in memory as one array, for `reason`. `compute()` gives an array of
    them, and is called only if a copy is allowed. If that `is_new`, nothing else has its memory."""

    cdef object compute
    cdef bytes reason
    cdef bint is_new

    def __init__(self, compute, str reason not None, bint is_new=False):
        self.compute, self.reason, self.is_new = compute, reason.encode(), is_new


cdef inline bint must_share(unsigned mode) noexcept:
    return mode & NDPY_NO_COPY or not mode & NDPY_VALUES


cdef int read_stand_in(x, stand_in, ndp_loan *loan, unsigned mode) except -1:
    """Reads the array that `x` gave for itself, or with None the one that its __array__ gives."""
    global ndpy_stand_in_depth
    if ndpy_stand_in_depth == DEEPEST_STAND_IN:
        raise RecursionError(
            f"this {type_name(x)} gave another object to read in its place, and so on "
            f"{DEEPEST_STAND_IN} times; an export must lead to an array")
    cdef _Computed computed = stand_in if type(stand_in) is _Computed else None
    ndpy_stand_in_depth += 1
    try:
        if computed is not None:
            if must_share(mode):
                ndpy_refuse_copy(computed.reason)
            stand_in = computed.compute()
        elif stand_in is None:
            stand_in = shared_by_array_method(x) if must_share(mode) else call_array_method(x, {})
        array = asarray(stand_in, copy=False if must_share(mode) else None)
    except CopyRequiredError as error:
        if mode & NDPY_VALUES:
            raise
        raise BufferError(
            f"this {type_name(x)} has no memory to use in place; pass ndport.asarray(x), a copy"
        ) from error
    finally:
        ndpy_stand_in_depth -= 1
    ndpy_snapshot(array, loan)
    if not loan.owner.release and loan.array.storage:
        ndp_loan_pin(loan)
    if computed is not None:
        loan.array.flags |= NDP_F_COPIED if computed.is_new else 0
        ndpy_report_copy(&loan.array, computed.reason)
    return NDPY_READ


cdef object call_array_method(x, dict keywords):
    array = x.__array__(**keywords)
    if not isinstance(array, NDArray) and not derives(type(array), loaded("numpy", "ndarray")):
        raise TypeError(
            f"{type_name(x)}.__array__() returned {type_name(array)}, expected a NumPy array")
    return array


cdef object shared_by_array_method(x):
    reason = f"{type_name(x)} cannot give its values without one"
    try:
        first, second = [call_array_method(x, {"copy": False}) for _ in range(2)]
    except CopyRequiredError:
        raise
    except (ValueError, RuntimeError, TypeError) as error:
        # NumPy's protocol names the first, polars raises the second, and an old signature the last.
        ndpy_refuse_copy(f"{reason} ({str(error).partition(chr(10))[0]})".encode())
    # Some ignore the keyword. Two copies that are alive at once cannot have one address.
    cdef NDArray array = asarray(first, copy=False)
    if array.size and array.data_ptr != asarray(second).data_ptr:
        ndpy_refuse_copy(reason.encode())
    return array


cdef int read_protocols(x, ndp_loan *loan, unsigned mode, PyObject *stream,
                        const ndpy_reader *reader) except -1:
    """Reads through the first protocol that the object has."""
    if isinstance(x, type):
        return NDPY_NOT_ARRAY
    if getattr(x, "__dlpack__", None) is not None:
        return read_any_producer(x, loan, mode, stream, reader)
    if not mode & NDPY_INTERFACES:
        return NDPY_NOT_ARRAY
    cdef int outcome = read_interfaces(x, loan)
    if outcome != NDPY_NOT_ARRAY or getattr(x, "__array__", None) is None:
        return outcome
    read_stand_in(x, None, loan, mode)
    if not mode & NDPY_VALUES:
        loan.array.flags |= NDP_F_READONLY  # it may be a cache, in which a write would be lost
    return NDPY_READ
