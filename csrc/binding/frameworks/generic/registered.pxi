# Frameworks that are described in Python. Each fills in the same struct as the others, and its
# hooks are a Framework of ndport/_frameworks/_registry.py.

ctypedef struct registered_library:
    ndpy_framework framework
    ndpy_reader reader
    ndpy_reader on_table_stream  # for a type whose exchange table tells its current stream


cdef int registered_claims(const ndpy_framework *framework, cls, ndpy_reader **out) except -1:
    cdef registered_library *library = <registered_library *>framework
    for base in (<object>framework.hooks).array_types:
        if derives(cls, base):
            tells = framework.table != NULL and find_table(cls) == framework.table and (
                framework.table.current_work_stream != NULL or not hasattr(cls, "__dlpack__"))
            out[0] = &library.on_table_stream if tells else &library.reader
    return 0


cdef void release_source(void *source, void *owner) noexcept with gil:
    cdef ndp_owner before = (<ndp_owner *>owner)[0]
    free(owner)
    if before.release:
        before.release(before.context, before.data)
    Py_DECREF(<object>source)


cdef int hold_source(source, ndp_loan *loan) except -1:
    """Makes the loan hold the array that it was read from too, to tell it of writes."""
    cdef ndp_owner *before = <ndp_owner *>calloc(1, sizeof(ndp_owner))
    if not before:
        raise MemoryError
    before[0] = loan.owner
    Py_INCREF(source)
    loan.owner = ndp_owner(release_source, <void *>source, before)
    loan.owner_flags |= NDP_OWNER_NEEDS_HOST
    return 0


cdef int read_registered(x, ndp_loan *loan, unsigned mode, PyObject *stream,
                         const ndpy_reader *reader) except -1:
    cdef bint has_table = reader.traits & NDPY_ON_CURRENT_STREAM
    cdef int outcome
    library = <object>reader.framework.hooks
    if not (mode & NDPY_INTERFACES or has_table or hasattr(x, "__dlpack__")):
        return NDPY_NOT_ARRAY
    if is_masked(type(x)):
        refuse_masked()
    if library.refuse is not None and (reason := library.refuse(x)):
        raise BufferError(f"this {library.title} array cannot be exchanged: {reason}")
    if (library.requires_grad is not None and not mode & NDPY_ALLOW_GRAD
            and library.requires_grad(x)):
        return NDPY_REQUIRES_GRAD
    held = x if library.export is None else library.export(x)
    if held is None:
        raise TypeError(f"the export of {library.title} returned None, expected an array")
    if held is not x and framework_of(held) != reader.framework:
        outcome = read_stand_in(x, held, loan, mode)
        if loan.array.flags & NDP_F_COPIED:
            return outcome  # it is not the library's memory, so it may be written
    else:
        if not has_table:
            outcome = read_protocols(held, loan, mode, stream, reader)
        elif (export := getattr(held, "__dlpack__", None)) is None:
            outcome = ndpy_read_table(held, loan, mode, stream, reader)
        else:
            outcome = read_dlpack(held, export, unordered_keywords(held), loan)
        if library.writable and loan.array.flags & NDP_F_LEGACY_OK:
            loan.array.flags &= ~(NDP_F_READONLY | NDP_F_LEGACY_OK)
        if (mode & NDPY_IMPORTING and reader.framework.mark_written != NULL
                and outcome == NDPY_READ and loan.array.storage == NULL
                and not loan.array.flags & (NDP_F_READONLY | NDP_F_COPIED)):
            hold_source(held, loan)
    if library.writable is False:
        loan.array.flags |= NDP_F_READONLY | (NDP_F_IMMUTABLE if library.immutable else 0)
    return outcome


cdef int check_registered_dtype(const ndpy_framework *framework, DLDataType dtype) except -1:
    dtypes = (<object>framework.hooks).dtypes
    return 0 if dtypes is None or dtype_name(dtype) in dtypes else refuse_dtype(framework, dtype)


cdef int check_registered_columns(x, const ndpy_needs *needs) except -1:
    tables = (<object>framework_of(x).hooks).tables
    if tables is not None and ndp_dtype_kind(needs.dtype) >= NDP_KIND_FLOAT:
        tables.require_exact(x, dtype_object(needs.dtype), needs.saturate)
    return 0


cdef object write_registered(const ndpy_framework *framework, ndp_loan *loan):
    library = <object>framework.hooks
    if library.writable is False:
        # A library that never writes loses nothing by a legacy capsule.
        loan.array.flags |= NDP_F_LEGACY_OK
    result = library.from_dlpack(ndpy_wrap_loan(loan))
    if isinstance(result, library.array_types) or library.also_makes(result):
        return result
    raise TypeError(
        f"the from_dlpack of {library.title} returned "
        f"{'None' if result is None else type_name(result)}, expected one of its own arrays, "
        f"such as {library.array_types[0].__qualname__}")


cdef int mark_registered_written(x) except -1:
    (<object>framework_of(x).hooks).mark_written(x)
    return 0


ctypedef int (*write_marker)(object) except -1

# How a write to an NDArray was marked before any registered framework asked to hear of one.
cdef write_marker mark_other_source


cdef int mark_source_written(array) except -1:
    cdef const ndp_owner *owner = &(<NDArray>array).array.storage.owner
    if owner.release == <ndp_deleter>release_source:
        return mark_registered_written(<object>owner.context)
    return mark_other_source(array)


cdef uint32_t accepted_by(description) except? 0:
    if description.from_dlpack is None:
        return NDPY_ACCEPTS_ALL  # its operator results are NDArrays
    return (NDPY_ACCEPTS_PACKED
            | (NDPY_ACCEPTS_READONLY if description.accepts_readonly else 0)
            | (NDPY_ACCEPTS_NEGATIVE_STRIDES if description.accepts_negative_strides else 0)
            | (NDPY_ACCEPTS_GAPS if description.accepts_gaps else 0)
            | (NDPY_ACCEPTS_DEVICES if description.accepts_devices else 0)
            | (NDPY_ACCEPTS_PINNED if description.accepts_managed else 0))


def _add_framework(description):
    global mark_other_source
    cdef const DLPackExchangeAPI *table = find_table(description.array_types[0])
    cdef registered_library *made = <registered_library *>calloc(1, sizeof(registered_library))
    if not made:
        raise MemoryError
    cdef ndpy_framework *framework = &made.framework
    Py_INCREF(description)
    framework.hooks = <PyObject *>description
    framework.title = PyUnicode_AsUTF8AndSize(description.title, NULL)
    framework.claims = registered_claims
    framework.axes = axes_from_hooks
    framework.check_columns = check_registered_columns
    framework.accepts = accepted_by(description)
    made.reader = ndpy_reader(framework, read_registered, 0, 0)
    made.on_table_stream = ndpy_reader(
        framework, read_registered, NDPY_ON_CURRENT_STREAM | NDPY_IGNORES_STREAM, 0)
    if table:
        ndpy_use_table(framework, table)
        framework.write = NULL
    if description.from_dlpack is not None:
        framework.write = write_registered
        framework.check_dtype = check_registered_dtype
        framework.alignment = framework.device_alignment = description.alignment
        framework.row_major = not (description.accepts_transposed or description.accepts_gaps)
        framework.may_copy = True
        framework.immutable = description.writable is False
    if description.only_device is not None:
        framework.device_type = parse_device(description.only_device).device_type
    if description.mark_written is not None:
        framework.mark_written = mark_registered_written
        previous = ndpy_own_framework.mark_written
        if previous != mark_source_written:
            mark_other_source = previous
            ndpy_own_framework.mark_written = mark_source_written
    if description.name is None:
        ndpy_add_framework(framework)
    else:
        add_framework(framework, description.name)


def _framework_names():
    """Each framework's name, and whether convert() can make its arrays."""
    cdef ndpy_framework *each = ndpy_frameworks
    names = {}
    while each:
        if each.name:
            names[<object>each.name] = is_target(each)
        each = each.next
    return names


def _framework_of(cls):
    """The name and the hooks of a type's framework. Either may be None."""
    if not isinstance(cls, type):
        raise TypeError(f"expected a class, got {type_name(cls)}")
    cdef ndpy_framework *framework = ndpy_reader_of(<PyTypeObject *>cls).framework
    return (<object>framework.name if framework.name else None,
            <object>framework.hooks if framework.claims == registered_claims else None)


def _detached(x):
    """An NDArray on the memory of `x`, even if that requires grad."""
    cdef ndp_loan loan
    read_in_place(x, "x", NDPY_INTERFACES | NDPY_ALLOW_GRAD | NDPY_IMPORTING, &loan)
    try:
        return ndpy_wrap_loan(&loan)
    finally:
        ndpy_loan_end(&loan)


def _wait_for(NDArray x not None):
    """Returns once the data of an array on a CUDA device is ready on every stream."""
    cdef ndp_loan loan
    cdef ndp_error error
    describe(x, &loan)
    with nogil:
        status = ndp_stream_wait(loan.array.tensor.device, loan.stream, &error)
    check(status, &error)
