# The safe reader, which asks torch in Python, and the check of the fast one in reader.c.

cdef extern from "binding/frameworks/torch/reader.h":
    const char *ndpy_torch_link(const char *path, object get_storage, object storage_type, int gpu)
    void *ndpy_torch_impl(object tensor)
    void ndpy_torch_find_storage(object tensor, object storage, void *storage_impl)
    int ndpy_read_torch_quickly(object x, unsigned mode, ndp_loan *loan) except -1
    int ndpy_read_torch(object, ndp_loan *, unsigned, PyObject *, const ndpy_reader *) except -1
    int ndpy_torch_trust(dict forward_ad) except -1
    bint ndpy_fits_storage(const ndp_array *array, uintptr_t base, int64_t nbytes)

cdef object torch_lock = _thread.allocate_lock()
cdef object torch_reader_state = None


cdef int check_torch_tensor(x, unsigned mode) except -1:
    """What can be told without the storage."""
    if not mode & NDPY_ALLOW_GRAD and x.requires_grad and torch_module().is_grad_enabled():
        return NDPY_REQUIRES_GRAD
    torch_hooks().check_readable(x, mode & NDPY_REFUSE_DUALS != 0)
    return NDPY_UNRESOLVED if torch_hooks().why_unresolved(x) else NDPY_READ


cdef int hold_storage(ndp_loan *loan, storage) except -1:
    """Swaps the loan's hold on the tensor for one on the storage, which set_() cannot take away."""
    ndpy_loan_end(loan)
    loan.array.storage = NULL
    hold(loan, storage)
    loan.owner_flags |= NDPY_OWNER_IS_MEMORY
    return NDPY_READ


cdef public int ndpy_read_torch_safely(x, unsigned mode, ndp_loan *loan) except -1:
    torch = torch_module()
    ndp_loan_init(loan)
    with torch._C.DisableTorchFunction():
        outcome = check_torch_tensor(x, mode)
        if outcome != NDPY_READ:
            return outcome
        storage = torch_hooks().storage_of(x)
        if storage is None:
            return NDPY_TRACED
        torch_hooks().check_fits_storage(x, storage)
        if torch_framework.table:
            ndpy_read_table(x, loan, mode, NULL, &tensor_reader)
        else:
            ndpy_read_capsule(torch.utils.dlpack.to_dlpack(x.detach()), False, loan)
            loan.array.flags &= ~(NDP_F_READONLY | NDP_F_LEGACY_OK)
    return hold_storage(loan, storage)


cdef int read_torch_subclass(x, ndp_loan *loan, unsigned mode, PyObject *stream,
                             const ndpy_reader *reader) except -1:
    tensor = torch_module().Tensor
    if not overrides(type(x), tensor, "__dlpack__"):
        return NDPY_TRACED
    outcome = check_torch_tensor(x, mode)
    if outcome != NDPY_READ:
        return outcome
    read_dlpack(x, x.__dlpack__, stream_keywords(x, stream, NULL) if stream else {}, loan)
    # The override may only have called torch's own export, which checks none of this.
    storage = torch_hooks().storage_of(x)
    cdef uintptr_t base = 0 if storage is None else storage.data_ptr()
    if (loan.array.size and <uintptr_t>loan.array.tensor.data
            == base + tensor.storage_offset(x) * x.dtype.itemsize):
        if storage is None:
            return NDPY_TRACED
        if not ndpy_fits_storage(&loan.array, base, storage.nbytes()):
            raise BufferError("the tensor's storage has been shrunk; resize it back first")
        return hold_storage(loan, storage)
    return NDPY_READ


cdef bint same_reading(probe) except -1:
    """Whether the fast route reads the probe as the safe one does, or leaves it to that one."""
    cdef ndp_loan fast, safe
    cdef size_t dims
    ndp_loan_init(&fast)
    ndp_loan_init(&safe)
    try:
        expected = ndpy_read_torch_safely(probe, 0, &safe)
        outcome = ndpy_read_torch_quickly(probe, 0, &fast)
        if expected != NDPY_READ or outcome != NDPY_READ:
            return outcome == (NDPY_NOT_ARRAY if expected == NDPY_UNRESOLVED else expected)
        dims = safe.array.tensor.ndim * sizeof(int64_t)
        return (fast.array.tensor.data == safe.array.tensor.data
                and fast.owner.context == safe.owner.context
                and fast.array.tensor.ndim == safe.array.tensor.ndim
                and ndp_dtype_equal(fast.array.tensor.dtype, safe.array.tensor.dtype)
                and ndp_device_equal(fast.array.tensor.device, safe.array.tensor.device)
                and memcmp(fast.shape, safe.shape, dims) == 0
                and memcmp(fast.strides, safe.strides, dims) == 0)
    finally:
        ndpy_loan_end(&fast)
        ndpy_loan_end(&safe)


cdef object link_fast_reader(bytes path, probe):
    """Why the fast route cannot be tried, or None. `probe` is a plain tensor."""
    torch = torch_module()
    cdef const char *missing = ndpy_torch_link(
        path, torch._C.TensorBase.untyped_storage, torch.UntypedStorage,
        kDLROCM if getattr(torch.version, "hip", None) else kDLCUDA)
    if missing:
        return f"{missing.decode()} was not found"
    if <uintptr_t>ndpy_torch_impl(probe) != probe._cdata:
        return "its tensor object has an unknown layout"
    storage = probe.untyped_storage()
    ndpy_torch_find_storage(probe, storage, <void *><uintptr_t>storage._cdata)


cdef object settle_torch_reader():
    """Checks the fast route, once. Until that is done, every thread uses the safe one."""
    global torch_reader_state
    if not torch_lock.acquire(False):
        return torch_reader_state or "safe (the fast route is being checked)"
    if _wants_safe_readers():
        mismatch = "NDPORT_SAFE_READERS is set"
    else:
        try:
            mismatch = torch_hooks().fast_reader_mismatch(link_fast_reader, same_reading)
        except Exception as error:
            mismatch = f"checking the fast route raised {error!r}"
    if mismatch is None:
        ndpy_torch_trust(vars(torch_module().autograd.forward_ad))
    torch_reader_state = "fast (torch's C shim)" if mismatch is None else f"safe ({mismatch})"
    return torch_reader_state
