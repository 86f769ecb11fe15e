# The entry points of an exchange.

class CopyRequiredError(BufferError, ValueError):
    """Raised under copy=False when the data cannot be shared. The message says why."""

    __module__ = "ndport"


cdef object read_other(int outcome, x, const char *name, unsigned mode, PyObject *stream,
                       const ndpy_needs *needs, ndp_loan *loan):
    """Makes an array of what is not one as it stands, and reads that."""
    cdef ndpy_kind kind
    cdef const char *reason = "Python values have no array memory to share"
    if outcome == NDPY_UNRESOLVED:
        why, _, resolve = unresolved(x)
        reason = why
        ndpy_permit_copy(needs, reason)
        x = resolve(x)
    elif outcome == NDPY_NOT_ARRAY and not mode & NDPY_INTERFACES:
        raise AttributeError(
            f"{type_name(x)} has no attribute '__dlpack__', so it is not a DLPack producer; "
            "asarray() takes buffers, scalars and sequences too")
    elif outcome == NDPY_NOT_ARRAY and (is_number(x) or is_sequence(x)):
        ndpy_permit_copy(needs, reason)
        x = array_of_values(x, needs.dtype)
    else:
        ndpy_refuse(outcome, x, name)
    ndpy_kind_of(Py_TYPE(x), &kind)
    outcome = ndpy_read(x, kind, mode, stream, loan)
    if outcome != NDPY_READ:
        ndpy_refuse(outcome, x, name)
    loan.array.flags |= NDP_F_COPIED
    if kind.family == NDPY_FAMILY_TORCH:
        ndpy_report_copy(&loan.array, reason)
        return x
    # NumPy's array is only a step on the way: the result has our alignment and the caller's dtype.
    try:
        ndpy_replace_with_copy(loan, needs, reason)
    except BaseException:
        ndpy_loan_end(loan)
        raise
    return x


cdef inline object read_source(x, const char *name, unsigned mode, PyObject *stream,
                               const ndpy_needs *needs, ndp_loan *loan):
    """Reads `x` into the loan, or raises. The result must outlast the loan."""
    cdef ndpy_kind kind
    ndpy_kind_of(Py_TYPE(x), &kind)
    cdef int outcome = ndpy_read(x, kind, mode | NDPY_REFUSE_DUALS, stream, loan)
    return x if outcome == NDPY_READ else read_other(outcome, x, name, mode, stream, needs, loan)


cdef inline int move_by_producer(x, const ndpy_needs *needs, ndp_loan *loan) except -1:
    """From a device that we have no driver for, only the producer can transfer."""
    cdef DLDevice source = loan.array.tensor.device
    if (not needs.has_device or ndp_device_equal(source, needs.device) or ndp_is_cuda(source)
            or ndp_device_has(source, NDP_HOST_READABLE) or type(x) is NDArray
            or not hasattr(x, "__dlpack__")):
        return 0
    ndpy_permit_copy(needs, "the device differs")
    ndpy_loan_end(loan)
    ndp_loan_init(loan)
    try:
        capsule = x.__dlpack__(max_version=OUR_VERSION, dl_device=device_pair(needs.device))
    except TypeError as error:
        raise BufferError(
            f"x is on {device_name(source)}, from which neither ndport nor its producer can "
            f"transfer to {device_name(needs.device)}; move it with its own library") from error
    try:
        read_exported(x, capsule, loan)
    finally:
        capsule = None  # see read_dlpack
    if ndp_device_equal(loan.array.tensor.device, needs.device):
        ndpy_report_copy(&loan.array, "the device differs")
    return 0


cdef inline int parse_needs(ndpy_needs *needs, dtype, device, order, copy,
                            assume_writable) except -1:
    memset(needs, 0, sizeof(ndpy_needs))
    if dtype is not None:
        needs.dtype = parse_dtype(dtype)
    if device is not None:
        needs.device = parse_device(device)
        needs.has_device = True
    needs.order = parse_order(order)
    needs.copy = <ndpy_copy_rule>parse_copy(copy)
    needs.assume_writable = <bint>assume_writable
    return 0


def from_dlpack(x, /, *, device=None, copy=None, stream=None, require_alignment=0,
                require_contiguous=False, assume_writable=False):
    """An NDArray on the memory of a DLPack producer, or of a raw capsule.

    copy=None shares when that is safe and otherwise copies, True always copies, and False shares
    or raises CopyRequiredError. stream is the consumer's. The two require_ arguments only check,
    and raise ValueError. assume_writable is your word that read-only memory may be written.
    """
    cdef ndp_loan loan
    cdef ndpy_needs needs
    cdef ndp_requirements requirements
    cdef ndp_error error
    parse_needs(&needs, None, device, None, copy, assume_writable)
    requirements.alignment = parse_alignment(require_alignment, "require_alignment")
    requirements.contiguous = <bint>require_contiguous
    # With device=, the stream is that device's, and so not the producer's concern.
    if stream is not None and needs.has_device:
        ndpy_device_check_stream(needs.device, stream)
    x = read_source(x, "x", NDPY_CAPSULES | NDPY_IMPORTING,
                    NULL if stream is None or needs.has_device else <PyObject *>stream, &needs,
                    &loan)
    try:
        check(ndp_check_has_storage(&loan.array, "x", &error), &error)
        move_by_producer(x, &needs, &loan)
        # What is checked is what will be returned: the producer's memory, or else a copy of it.
        if ndpy_obstacle(&loan, &needs) == NULL:
            check(ndp_check_requirements(&loan.array, &requirements, &error), &error)
        needs.order = ord("C") if requirements.contiguous else 0
        needs.alignment = requirements.alignment
        ndpy_satisfy(&loan, &needs)
        if stream is not None:
            ndpy_device_adopt(&loan, stream)
        return ndpy_wrap_loan(&loan)
    finally:
        ndpy_loan_end(&loan)


cdef object exchange(x, const char *name, const ndpy_needs *needs):
    cdef ndp_loan loan
    cdef unsigned mode = NDPY_INTERFACES | NDPY_CAPSULES
    if needs.target.family <= NDPY_FAMILY_NDPORT:
        mode |= NDPY_IMPORTING
    x = read_source(x, name, mode, NULL, needs, &loan)
    try:
        move_by_producer(x, needs, &loan)
        ndpy_satisfy(&loan, needs)
        return ndpy_write(&loan, needs.target)
    finally:
        ndpy_loan_end(&loan)


cdef bint fits_already(x, ndpy_kind kind, const ndpy_needs *needs) except -1:
    """For an array of the target's own kind, whose quirks the target therefore knows."""
    cdef ndp_loan loan
    cdef ndpy_needs asked = needs[0]
    if needs.copy == NDPY_COPY_ALWAYS:
        return False
    if not (needs.dtype.lanes or needs.order or needs.has_device or needs.alignment
            or needs.assume_writable):
        return True
    if ndpy_read(x, kind, NDPY_ALLOW_GRAD, NULL, &loan) != NDPY_READ:
        return False
    ndpy_loan_end(&loan)
    asked.target.family = NDPY_FAMILY_OTHER
    if needs.assume_writable and loan.array.flags & NDP_F_READONLY:
        if kind.family != NDPY_FAMILY_JAX:
            return False
    return ndpy_obstacle(&loan, &asked) == NULL


cdef ndpy_kind NDPORT_KIND = ndpy_kind(NDPY_ROUTE_NDPORT, NDPY_FAMILY_NDPORT, 0)


def asarray(x, /, *, dtype=None, device=None, order=None, align=0, copy=None,
            assume_writable=False):
    """An NDArray from any array, buffer, array interface, Python scalar or nested sequence.

    dtype, device, order ("C" or "F") and align say what you need; x is copied, once, only if it
    does not meet them. copy and assume_writable are as in from_dlpack().
    """
    cdef ndpy_needs needs
    parse_needs(&needs, dtype, device, order, copy, assume_writable)
    needs.alignment = parse_alignment(align, "align")
    if type(x) is NDArray and fits_already(x, NDPORT_KIND, &needs):
        return x
    return exchange(x, "x", &needs)


cdef object torch_tensor_type = None


cdef public int ndpy_parse_target(to, ndpy_kind *target) except -1:
    global torch_tensor_type
    if type(to) is not str and not isinstance(to, str):
        ndpy_kind_of(<PyTypeObject *>to if isinstance(to, type) else Py_TYPE(to), target)
        if target.family == NDPY_FAMILY_OTHER:
            wanted = to if isinstance(to, type) else type(to)
            raise TypeError(
                f"to: there is no way to make a {wanted.__qualname__}; expected "
                "'numpy', 'torch', 'jax', 'ndport', or an array or type of one of those kinds or "
                "with a DLPack exchange table")
    elif to == "numpy":
        target[0] = ndpy_kind(NDPY_ROUTE_NUMPY, NDPY_FAMILY_NUMPY, 0)
    elif to == "torch":
        if torch_tensor_type is None:
            torch_tensor_type = torch_module().Tensor
        ndpy_kind_of(<PyTypeObject *>torch_tensor_type, target)
    elif to == "jax":
        target[0] = ndpy_kind(NDPY_ROUTE_JAX, NDPY_FAMILY_JAX, 0)
    else:
        parse_choice(to, "to", ("numpy", "torch", "jax", "ndport"))
        target[0] = NDPORT_KIND
    return 0


def convert(x, to, /, *, dtype=None, order=None, copy=None, assume_writable=False):
    """x as another framework's array, on the same memory where that is safe.

    x is anything that asarray() takes. to is "numpy", "torch", "jax", "ndport", or an array or
    array type of the wanted kind. An x that already fits is returned itself.
    """
    cdef ndpy_needs needs
    cdef ndpy_kind kind
    parse_needs(&needs, dtype, None, order, copy, assume_writable)
    ndpy_parse_target(to, &needs.target)
    ndpy_kind_of(Py_TYPE(x), &kind)
    if (kind.family == needs.target.family
            and (kind.family != NDPY_FAMILY_TABLE or kind.table == needs.target.table)
            and fits_already(x, kind, &needs)):
        return x
    return exchange(x, "x", &needs)


cdef bint wants_versioned(max_version) except -1:
    if max_version is None:
        return False
    if not isinstance(max_version, tuple) or len(<tuple>max_version) != 2:
        raise TypeError(f"max_version is {max_version!r}, expected None or a (major, minor) tuple")
    return parse_integer((<tuple>max_version)[0], "max_version") >= DLPACK_MAJOR_VERSION


cdef object export_capsule(NDArray array, stream, max_version, device, copy):
    cdef ndp_loan loan
    cdef ndpy_needs needs
    cdef bint versioned = wants_versioned(max_version)
    parse_needs(&needs, None, device, None, copy, False)
    needs.packed = not versioned and needs.copy == NDPY_COPY_ALWAYS
    ndpy_snapshot(array, &loan)
    try:
        if needs.has_device or needs.copy == NDPY_COPY_ALWAYS:
            ndpy_satisfy(&loan, &needs)
        if stream is not None or loan.array.tensor.device.device_type != kDLCPU:
            ndpy_device_exporting(&loan, stream)
        return ndpy_export_capsule(&loan.array, versioned, loan.array.flags & NDP_F_COPIED)
    finally:
        ndpy_loan_end(&loan)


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
    cdef ndpy_kind target = NDPORT_KIND
    if array == NULL:
        raise ValueError("array is NULL")
    if like != NULL:
        ndpy_parse_target(<object>like, &target)
    return ndpy_deliver(ndp_retain(array), target)
