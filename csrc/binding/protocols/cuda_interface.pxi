# The CUDA Array Interface, version 3, in and out.

cdef object interface_typestr(DLDataType dtype):
    cdef DLDataType named
    for kind in "biufc" if dtype.bits >= 64 else "biuf":  # NumPy has no complex32
        if ndpy_dtype_of_kind(ord(kind), dtype.bits // 8, &named) and ndp_dtype_equal(named, dtype):
            order = "|" if dtype.bits == 8 else "<" if sys.byteorder == "little" else ">"
            return f"{order}{kind}{dtype.bits // 8}"


cdef object cuda_interface(array):
    # Consumers probe with hasattr(), so whatever cannot be described is an AttributeError.
    cdef ndp_loan loan
    ndpy_snapshot(array, &loan)
    ndpy_loan_end(&loan)
    cdef const DLTensor *tensor = &loan.array.tensor
    if not ndp_is_cuda(tensor.device):
        raise AttributeError(f"an array on {device_name(tensor.device)} has no {CUDA_INTERFACE}")
    if loan.array.flags & NDP_F_PLACEHOLDER:
        raise AttributeError(f"a placeholder has no memory, and so no {CUDA_INTERFACE}")
    typestr = interface_typestr(tensor.dtype)
    if typestr is None:
        raise AttributeError(
            f"{CUDA_INTERFACE} cannot name {dtype_name(tensor.dtype)}; use DLPack, or view()")
    strides = [<object>loan.strides[i] * (tensor.dtype.bits // 8) for i in range(tensor.ndim)]
    return {
        "version": 3,
        "shape": tuple([loan.shape[i] for i in range(tensor.ndim)]),
        "strides": None if ndp_is_contiguous(&loan.array, ord("C")) else tuple(strides),
        "typestr": typestr,
        "descr": [("", typestr)],
        "data": (<uintptr_t>tensor.data, loan.array.flags & NDP_F_READONLY != 0),
        "stream": ndp_stream_number(tensor.device, loan.stream) if loan.stream else None,
    }


cdef int read_cuda_interface(x, interface, ndp_loan *loan) except -1:
    cdef DLDevice device = FIRST_GPU
    cdef ndp_error error
    cdef void *address
    if not isinstance(interface, dict):
        raise BufferError(f"{CUDA_INTERFACE} is {type_name(interface)}, expected a dict")
    version, data = interface.get("version"), interface.get("data")
    try:
        if type(version) is not int or not 0 <= version <= 3:
            raise ValueError(f"version is {version!r}, expected 0 to 3")
        if not (isinstance(data, (tuple, list)) and len(data) == 2):
            raise ValueError(f"data is {data!r}, expected (address, read-only)")
        address = parse_address(data[0] or 0, "data")
        parse_interface_stream(interface, &loan.stream)
    except (TypeError, ValueError) as problem:
        raise BufferError(f"{CUDA_INTERFACE} is malformed: {problem}") from None
    hold(loan, (x, interface))
    describe_interface(interface, CUDA_INTERFACE, address, device, data[1], loan)
    # Earlier versions say nothing of streams, and their producers mostly use the default one.
    if version < 3 and loan.stream == NULL:
        loan.stream = NDP_DEFAULT_STREAM
    if loan.array.size:
        check(ndp_cuda_locate(address, &device, &error), &error)
    if device.device_type == kDLCUDAHost:
        # Pinned memory is the host's to read at any time from now on.
        with nogil:
            status = ndp_stream_wait(device, loan.stream, &error)
        check(status, &error)
        loan.stream = NULL
        device.device_id = 0
    loan.array.tensor.device = device
    return NDPY_READ
