# Streams as Python names them, and the one that a producer is asked for.

from cpython.pythread cimport PyThread_get_thread_ident

# Arrays remember handles, and the driver may crash on one that was destroyed. CuPy destroys a
# stream with its object, so the objects that we are given are kept.
cdef dict stream_objects = {}


cdef int64_t stream_number(value, DLDevice device) except? -2:
    if PyIndex_Check(value) and type(value) is not bool:
        return parse_integer(value, "stream")
    protocol = getattr(value, "__cuda_stream__", None)
    if protocol is not None:
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        handle = getattr(value, "cuda_stream", None)
        if handle is None and "Stream" in type(value).__name__:
            handle = getattr(value, "ptr", None)
    if type(handle) is not int or handle < 0:
        raise TypeError(
            f"stream is {value!r}, expected an integer, a torch or CuPy stream, or an object with "
            "__cuda_stream__")
    stream_objects.setdefault((handle, type(value)), value)
    return parse_integer(handle or int(ndp_is_cuda(device)), "stream")


cdef public int ndpy_parse_stream(value, DLDevice device, void **out) except -1:
    cdef ndp_error error
    if value is None:
        out[0] = NDP_DEFAULT_STREAM
        return 0
    return check(ndp_stream_from_number(device, stream_number(value, device), out, &error), &error)


cdef public int ndpy_torch_stream(int32_t index, void **out) except -1:
    out[0] = <void *><uintptr_t>torch_module().cuda.current_stream(index).cuda_stream
    return 0


cdef public int ndpy_ask_producer(producer, stream) except -1:
    try:
        producer.__dlpack__(stream=stream, max_version=OUR_VERSION)
    except TypeError:
        producer.__dlpack__(stream=stream)
    return 0


cdef object jax_has_gpu = None


cdef dict producer_keywords(x, PyObject *stream):
    """The keywords, beside max_version, for the __dlpack__ of `x`. `stream` is the caller's.

    Without one, it is the producer's own current stream if that is known, as nothing need be
    ordered then; else this thread's.
    """
    global jax_has_gpu
    cdef ndpy_kind kind
    cdef void *wanted = NULL
    ndpy_kind_of(Py_TYPE(x), &kind)
    cdef bint from_jax = kind.family == NDPY_FAMILY_JAX
    if from_jax and jax_has_gpu is None:
        jax_has_gpu = sys.modules["jax"].default_backend() == "gpu"
    if stream == NULL:
        if kind.family == NDPY_FAMILY_TORCH:
            return {}
        if not from_jax:
            ndpy_interface_stream(x, &wanted)
        # Asked for no stream, JAX waits on the host; others take it for the default stream.
        if wanted == NULL and not (ndp_stream_any_chosen() or from_jax and jax_has_gpu):
            return {}
    locate = getattr(x, "__dlpack_device__", None)
    if locate is None:
        return {} if stream == NULL else {"stream": <object>stream}
    cdef DLDevice device = parse_device(locate())
    if not ndp_has_streams(device):
        if stream == NULL:
            return {}
        ndpy_device_check_stream(device, <object>stream)
        return {"stream": <object>stream}
    if stream != NULL:
        ndpy_parse_stream(<object>stream, device, &wanted)
    elif not ndp_is_cuda(device):
        wanted = NULL
    # JAX would take -1 for a handle.
    if wanted == NULL and (stream == NULL or from_jax):
        wanted = ndp_stream_current(device)
    return {"stream": ndp_stream_number(device, wanted)}


@cython.final
cdef class use_stream:
    """use_stream(stream, device)
--

A context in which `stream` is this thread's current stream for a CUDA or ROCm `device`.

    Imports are ordered onto it, new arrays and copies use it, operators whose first tensor is an
    NDArray launch on it, and the exchange table reports it. stream is a number as in __dlpack__
    (but not -1), a torch or CuPy stream, or an object with __cuda_stream__. A stream given as a
    number must outlive the arrays that are ready on it.
    """

    cdef DLDevice device
    cdef object stream
    cdef dict earlier  # for each thread, the streams to restore

    def __cinit__(self, stream, device):
        cdef void *parsed
        self.device = parse_device(device)
        if not ndp_has_streams(self.device):
            raise ValueError(
                f"device is {device_name(self.device)}, expected a CUDA or ROCm device")
        ndpy_parse_stream(stream, self.device, &parsed)
        if parsed == NULL:
            raise ValueError("stream is -1, which means no ordering and is not a stream")
        # As a number, since 2 is another stream on each thread that enters.
        self.stream = ndp_stream_number(self.device, parsed)
        self.earlier = {}

    def __enter__(self):
        cdef void *stream
        cdef ndp_error error
        ndpy_parse_stream(self.stream, self.device, &stream)
        check(ndp_stream_swap(self.device, &stream, &error), &error)
        self.earlier.setdefault(PyThread_get_thread_ident(), []).append(<uintptr_t>stream)

    def __exit__(self, exc_type, exc_value, traceback, /):
        thread = PyThread_get_thread_ident()
        stack = self.earlier.get(thread)
        if not stack:
            raise RuntimeError("use_stream must be left on the thread that entered it")
        cdef void *stream = <void *><uintptr_t>stack.pop()
        ndp_stream_swap(self.device, &stream, NULL)
        if not stack:
            del self.earlier[thread]
