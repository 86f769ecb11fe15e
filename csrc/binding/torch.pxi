# torch: the safe reader, the proof of the fast one in torch_reader.c, and dtypes and devices.

cdef object torch_lock = _thread.allocate_lock()
cdef object torch_reader_state = None


cdef object torch_module():
    import torch
    return torch


cdef int torch_gpu_type(torch) except -1:
    return kDLROCM if getattr(torch.version, "hip", None) else kDLCUDA


cdef bint torch_dtype_value(dtype, DLDataType *out) except -1:
    # torch has dtypes called int4 and uint4, but they take a byte and have no defined contents.
    return (dtype_named(str(dtype).removeprefix("torch."), out)
            and out.bits * out.lanes == 8 * dtype.itemsize)


cdef dict TORCH_DEVICE_NAMES = {"mps": "metal", "xpu": "oneapi", "xla": "tpu"}


cdef DLDevice torch_device_value(device) except *:
    cdef DLDevice value
    torch = torch_module()
    name = TORCH_DEVICE_NAMES.get(device.type, device.type)
    if name == "cuda" and torch_gpu_type(torch) == kDLROCM:
        name = "rocm"
    elif not ndp_device_parse(name.encode(), len(name.encode()), &value):
        name = "ext_dev"
    index = device.index
    if index is None and device.type == "cuda" and torch.cuda.is_initialized():
        index = torch.cuda.current_device()
    return parse_device(f"{name}:{index or 0}")


cdef object torch_axes(x):
    if x.is_quantized:
        storage_type = str(x.dtype).removeprefix("torch.q").partition("x")[0]
        scheme = str(x.qscheme()).removeprefix("torch.")
        return TensorAxes(storage_type, x.device, scheme, False)
    nested = x.is_nested and x.layout is torch_module().strided
    return TensorAxes(x.dtype, x.device, "nested" if nested else x.layout, x.requires_grad)


cdef bint torch_has[NDP_DTYPE_COUNT]


cdef public int ndpy_check_torch_dtype(DLDataType dtype) except -1:
    cdef DLDataType theirs
    if dtype.lanes == 1 and torch_has[ndp_dtype_id(dtype)]:
        return 0
    torch = torch_module()
    found = getattr(torch, dtype_name(dtype), None)
    if not (isinstance(found, torch.dtype) and torch_dtype_value(found, &theirs)):
        refuse_dtype("torch", dtype)
    if dtype.lanes == 1:
        torch_has[ndp_dtype_id(dtype)] = True
    return 0


cdef public object ndpy_write_torch_capsule(ndp_loan *loan):
    """For a torch that has no exchange table."""
    array = ndpy_wrap_loan(loan)
    return torch_module().from_dlpack(ndpy_export_capsule((<NDArray>array).array, False, False))


cdef object increment_version = None


cdef int increment_torch_version(x) except -1:
    global increment_version
    if increment_version is None:
        increment_version = torch_module()._C._increment_version
    increment_version((x,))
    return 0


cdef bint classify_torch(cls, ndpy_kind *kind) except -1:
    tensor = loaded("torch", "Tensor")
    if not derives(cls, tensor):
        return False
    settle_torch_reader()
    kind.family = NDPY_FAMILY_TORCH
    kind.route = NDPY_ROUTE_TORCH
    if overrides(cls, tensor, "__dlpack__") or has_own_dispatch(cls):
        kind.route = NDPY_ROUTE_TORCH_SUBCLASS
    return True


cdef bint has_own_dispatch(cls) except -1:
    """Such a subclass decides what its values are, whatever its storage holds."""
    return cls.__torch_dispatch__ is not torch_module().Tensor.__torch_dispatch__


cdef tuple torch_unresolved(x):
    tensor = torch_module().Tensor
    if tensor.is_neg(x):
        return b"it is a negative view, whose sign is not stored", "x.resolve_neg()", tensor.clone
    if tensor.is_conj(x):
        return b"it is a conjugate view, whose sign is not stored", "x.resolve_conj()", tensor.clone
    return b"it is a zero tensor, which has no memory", "x.clone()", tensor.clone


cdef int screen_torch(x, unsigned mode) except -1:
    """What can be told without the storage."""
    torch = torch_module()
    cdef DLDataType dtype
    if not mode & NDPY_ALLOW_GRAD and x.requires_grad and torch.is_grad_enabled():
        return NDPY_REQUIRES_GRAD
    if mode & NDPY_REFUSE_DUALS and torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
        raise BufferError(
            "the tensor has a forward-mode tangent, which would be lost without a word; pass "
            "x.detach()")
    if x.is_nested:
        raise BufferError("a nested tensor cannot be exchanged; unbind() gives its parts")
    if x.layout is not torch.strided:
        raise BufferError(f"a tensor with layout {x.layout} cannot be exchanged; call to_dense()")
    if x.is_quantized:
        raise BufferError("a quantized tensor cannot be exchanged; call dequantize() or int_repr()")
    if not torch_dtype_value(x.dtype, &dtype):
        raise BufferError(f"{x.dtype} has no DLPack form; view(torch.uint8) gives its bytes")
    if x.is_meta:
        raise BufferError("a meta tensor has no data; ndport.placeholder() describes such a tensor")
    if torch.Tensor.is_neg(x) or torch.Tensor.is_conj(x) or torch.Tensor._is_zerotensor(x):
        return NDPY_UNRESOLVED
    return NDPY_READ


cdef object storage_of(x):
    """The tensor's storage, or None if it only wraps another tensor."""
    torch = torch_module()
    with torch._C.DisableTorchFunction():
        try:
            storage = torch.Tensor.untyped_storage(x)
            if storage.data_ptr() or not storage.nbytes():
                return storage
        except RuntimeError:
            pass


cdef int hold_storage(ndp_loan *loan, storage) except -1:
    """Swaps the loan's hold on the tensor for one on the storage, which set_() cannot take away."""
    ndpy_loan_end(loan)
    loan.array.storage = NULL
    hold(loan, storage)
    return NDPY_READ


cdef public int ndpy_read_torch_safely(x, unsigned mode, ndp_loan *loan) except -1:
    cdef ndpy_kind kind
    torch = torch_module()
    ndp_loan_init(loan)
    with torch._C.DisableTorchFunction():
        outcome = screen_torch(x, mode)
        if outcome != NDPY_READ:
            return outcome
        storage = storage_of(x)
        if storage is None:
            return NDPY_TRACED
        # Read as plain integers: under torch.jit.trace, shape gives traced tensors.
        reach = sum([(int(n) - 1) * step for n, step in zip(x.shape, x.stride())])
        needed = (x.storage_offset() + reach + 1) * x.dtype.itemsize if int(x.numel()) else 0
        if needed > storage.nbytes():
            raise BufferError(
                f"the tensor needs {needed} bytes, but its storage has been shrunk to "
                f"{storage.nbytes()}; resize the storage back first")
        ndpy_kind_of(<PyTypeObject *>torch.Tensor, &kind)
        if kind.table:
            ndpy_read_table(x, ndpy_table_of(kind), loan)
        else:
            ndpy_read_capsule(torch.utils.dlpack.to_dlpack(x.detach()), False, loan)
            loan.array.flags &= ~(NDP_F_READONLY | NDP_F_LEGACY_OK)
    return hold_storage(loan, storage)


cdef int read_torch_subclass(x, unsigned mode, PyObject *stream, ndp_loan *loan) except -1:
    tensor = torch_module().Tensor
    if not overrides(type(x), tensor, "__dlpack__"):
        return NDPY_TRACED
    outcome = screen_torch(x, mode)
    if outcome != NDPY_READ:
        return outcome
    read_dlpack(x, stream, loan)
    # The override may only have called torch's own export, which checks none of this.
    storage = storage_of(x)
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


cdef object doubt_about_fast_reader():
    """Why the fast route cannot be trusted with this torch, or None."""
    torch = torch_module()
    library = "libtorch_cpu.dylib" if sys.platform == "darwin" else "libtorch_cpu.so"
    path = os.fsencode(os.path.join(os.path.dirname(torch.__file__), "lib", library))
    cdef const char *missing = ndpy_torch_link(
        path, torch._C.TensorBase.untyped_storage, torch.UntypedStorage, torch_gpu_type(torch))
    if missing:
        return f"{missing.decode()} was not found"
    # The first tensor may arrive under any mode or transform, and the probes must be plain.
    with (torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(),
          torch._C._DisableFuncTorch(), torch.inference_mode(False), torch.enable_grad()):
        real = torch.zeros(4, 5, 6, dtype=torch.float32, device="cpu")
        if <uintptr_t>ndpy_torch_impl(real) != real._cdata:
            return "its tensor object has an unknown layout"
        storage = real.untyped_storage()
        ndpy_torch_find_storage(real, storage, <void *><uintptr_t>storage._cdata)
        pairs = torch.view_as_complex(real.view(60, 2))
        probes = [
            real, real[1:, ::2].permute(2, 0, 1), real[1, 2, 3], real.view(torch.bfloat16), pairs,
            real.view(torch.uint8), pairs.conj(), pairs.conj().imag, real.clone().requires_grad_(),
            torch._efficientzerotensor(3, device="cpu"),
        ]
        for probe in probes:
            if not same_reading(probe):
                return "it disagreed with the safe route on a probe tensor"
        with torch.no_grad():
            if not same_reading(probes[-2]):
                return "it disagreed with the safe route about grad mode"


cdef str settle_torch_reader():
    """Proves the fast route, once. Until that is done, every thread uses the safe one."""
    global torch_reader_state
    if not torch_lock.acquire(False):
        return torch_reader_state or "safe (the fast route is being checked)"
    if wants_safe_readers():
        doubt = "NDPORT_SAFE_READERS is set"
    else:
        try:
            doubt = doubt_about_fast_reader()
        except Exception as error:
            doubt = f"checking the fast route raised {error!r}"
    if doubt is None:
        ndpy_torch_trust(vars(torch_module().autograd.forward_ad))
    torch_reader_state = "fast (torch's C shim)" if doubt is None else f"safe ({doubt})"
    return torch_reader_state
