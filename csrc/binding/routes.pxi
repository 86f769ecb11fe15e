# Which reader a type gets, the general DLPack route, and the errors for what cannot be read.

cdef tuple TABLE_ATTRIBUTES = ("__dlpack_c_exchange_api__", "__c_dlpack_exchange_api__")
cdef tuple OUR_VERSION = (DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION)


cdef object loaded(str module, str name):
    """An attribute of a module that something else has imported, or None."""
    return getattr(sys.modules.get(module), name, None)


cdef bint wants_safe_readers() except -1:
    return os.environ.get("NDPORT_SAFE_READERS", "0") not in ("", "0")


cdef bint derives(cls, base) except -1:
    # Some metaclasses, such as jax.Array's, claim more than their real subclasses.
    return base is not None and base in cls.__mro__


cdef object definer(cls, str name):
    for base in cls.__mro__:
        if name in vars(base):
            return base


cdef bint overrides(cls, base, str name) except -1:
    """Whether `cls` gets the attribute from a class that comes before `base`."""
    found = definer(cls, name)
    return found is not None and cls.__mro__.index(found) < cls.__mro__.index(base)


cdef int find_table(cls) except -1:
    """The index of the type's exchange table, or 0 if it has none that we can use."""
    cdef void *header
    cdef ndpy_kind kind
    for name in TABLE_ATTRIBUTES:
        value = getattr(cls, name, None)
        header = NULL
        if PyCapsule_IsValid(value, "dlpack_exchange_api"):
            header = PyCapsule_GetPointer(value, "dlpack_exchange_api")
        elif type(value) is int and 4096 <= value < 1 << 63 and name is TABLE_ATTRIBUTES[1]:
            header = <void *><uintptr_t>value
        kind.table = ndpy_table_index(<DLPackExchangeAPIHeader *>header)
        if kind.table and ndpy_table_of(kind).managed_tensor_from_py_object_no_sync:
            return kind.table
    return 0


cdef public int ndpy_classify(cls, ndpy_kind *kind) except -1:
    kind[0] = ndpy_kind(NDPY_ROUTE_INSTANCE, NDPY_FAMILY_OTHER, find_table(cls))
    if cls is NDArray:
        kind.route, kind.family = NDPY_ROUTE_NDPORT, NDPY_FAMILY_NDPORT
    elif cls is type(NDArray.__dlpack_c_exchange_api__):
        kind.route = NDPY_ROUTE_CAPSULE
    elif classify_numpy(cls, kind) or classify_torch(cls, kind) or classify_jax(cls, kind):
        pass
    elif kind.table:
        if ndpy_table_of(kind[0]).managed_tensor_to_py_object_no_sync:
            kind.family = NDPY_FAMILY_TABLE
        owner = definer(cls, TABLE_ATTRIBUTES[0]) or definer(cls, TABLE_ATTRIBUTES[1]) or cls
        kind.route = NDPY_ROUTE_DLPACK if overrides(cls, owner, "__dlpack__") else NDPY_ROUTE_TABLE
    elif getattr(cls, "__dlpack__", None) is not None:
        from_arrow = (derives(cls, loaded("pyarrow", "Array"))
                      or derives(cls, loaded("pyarrow", "Tensor")))
        kind.route = NDPY_ROUTE_ARROW if from_arrow else NDPY_ROUTE_DLPACK
    return 0


cdef int read_exported(x, capsule, ndp_loan *loan) except -1:
    if not PyCapsule_CheckExact(capsule):
        raise TypeError(
            f"{type_name(x)}.__dlpack__() returned {type_name(capsule)}, expected a capsule")
    return ndpy_read_capsule(capsule, False, loan)


cdef int read_dlpack(x, PyObject *stream, ndp_loan *loan) except -1:
    """The route for any producer: its __dlpack__, asked first for a versioned capsule."""
    keywords = producer_keywords(x, stream)
    try:
        capsule = x.__dlpack__(max_version=OUR_VERSION, **keywords)
    except TypeError as error:
        if type_name(error) == "pyarrow.lib.ArrowTypeError":
            raise BufferError(
                f"this Arrow array cannot be shared: {error} Use fill_null(), drop_null() or "
                "cast() first") from None
        capsule = x.__dlpack__(**keywords)
    try:
        return read_exported(x, capsule, loan)
    finally:
        # Its destructor may clear the exception in flight, which here is put aside.
        capsule = None


cdef int refuse_masked() except -1:
    raise BufferError(
        "a masked array cannot be exchanged, as its mask would be lost; pass filled(value), or "
        ".data and .mask apart")


cdef public int ndpy_read_general(x, int route, unsigned mode, PyObject *stream,
                                  ndp_loan *loan) except -1:
    if route == NDPY_ROUTE_JAX:
        return read_jax_export(x, stream, loan)
    if route == NDPY_ROUTE_TORCH_SUBCLASS:
        return read_torch_subclass(x, mode, stream, loan)
    if route == NDPY_ROUTE_JAX_TRACER:
        return NDPY_TRACED
    if route == NDPY_ROUTE_NUMPY_MASKED:
        refuse_masked()
    if route == NDPY_ROUTE_NUMPY_SCALAR:
        return NDPY_UNRESOLVED if mode & NDPY_INTERFACES else NDPY_NOT_ARRAY
    if route == NDPY_ROUTE_INSTANCE and (
            getattr(x, "__dlpack__", None) is None or isinstance(x, type)):
        return read_interfaces(x, loan) if mode & NDPY_INTERFACES else NDPY_NOT_ARRAY
    read_dlpack(x, stream, loan)
    if route == NDPY_ROUTE_ARROW:
        loan.array.flags |= NDP_F_READONLY
    return NDPY_READ


cdef tuple unresolved(x):
    """Why the values of `x` are not in memory, the way out, and a function that takes it."""
    cdef ndpy_kind kind
    ndpy_kind_of(Py_TYPE(x), &kind)
    if kind.family == NDPY_FAMILY_TORCH:
        return torch_unresolved(x)
    if kind.family == NDPY_FAMILY_JAX:
        return (b"JAX cannot export 4-bit integers", "numpy.array(x)", numpy_module().array)
    return (b"a NumPy scalar has no memory to share", "numpy.array(x)", numpy_module().array)


cdef public int ndpy_refuse(int outcome, x, const char *name) except -1:
    cdef str argument = name.decode()
    if outcome == NDPY_REQUIRES_GRAD:
        raise BufferError(
            f"{argument} requires grad, and its gradients would be lost without a word; pass "
            f"{argument}.detach(), or call under torch.no_grad()")
    if outcome == NDPY_UNRESOLVED:
        reason, way_out, _ = unresolved(x)
        raise BufferError(f"{argument} cannot be used in place: {reason.decode()}; pass {way_out}")
    if outcome == NDPY_TRACED:
        raise BufferError(
            f"{argument} is a {type_name(x)} with no memory of its own, as tracers, wrapper "
            "subclasses and tensors inside a transform are; pass a plain tensor, outside the trace")
    raise TypeError(
        f"{argument}: expected an array (DLPack, a buffer or an array interface), "
        f"got {type_name(x)}")


cdef public int ndpy_mark_written(x, ndpy_kind kind) except -1:
    if kind.family == NDPY_FAMILY_TORCH:
        increment_torch_version(x)
    return 0
