# JAX: what its buffer protocol cannot read, and the way back.

cdef bint classify_jax(cls, ndpy_kind *kind) except -1:
    if derives(cls, loaded("jax.core", "Tracer")):
        kind.route = NDPY_ROUTE_JAX_TRACER
    elif (cls is loaded("jax", "Array")
          or cls.__name__ == "ArrayImpl" and cls.__module__.startswith("jaxlib.")):
        kind.route = NDPY_ROUTE_JAX
    else:
        return False
    kind.family = NDPY_FAMILY_JAX
    return True


cdef DLDevice jax_device_value(device) except *:
    if device.platform == "cpu":
        return NDP_CPU
    name = device.platform
    if name == "gpu":
        name = "rocm" if "rocm" in device.client.platform_version.lower() else "cuda"
    return parse_device(f"{name}:{device.local_hardware_id or 0}")


cdef object jax_array_device(x):
    """A tracer is on no device yet, so it gets the default one."""
    import jax
    devices = jax.devices() if isinstance(x, jax.core.Tracer) else x.devices()
    return min([(device.id, device) for device in devices])[1]


cdef int read_jax_export(x, PyObject *stream, ndp_loan *loan) except -1:
    cdef DLDataType dtype
    if x.is_deleted():
        raise BufferError("this JAX array has been deleted or donated, so it has no data")
    if not descriptor_value(x.dtype, &dtype):
        raise BufferError(f"JAX's dtype {x.dtype} has no DLPack form; use astype() first")
    if dtype.bits < 8 and dtype.code <= kDLUInt:
        return NDPY_UNRESOLVED
    read_dlpack(x, stream, loan)
    loan.array.flags |= NDP_F_READONLY | NDP_F_LEGACY_OK
    return NDPY_READ


cdef public int ndpy_check_jax_dtype(DLDataType dtype) except -1:
    cdef int kind = ndp_dtype_kind(dtype)
    if (dtype.lanes > 1 or dtype.bits == 6 or kind == NDP_KIND_OPAQUE
            or kind == NDP_KIND_COMPLEX and dtype.bits < 64):
        refuse_dtype("JAX", dtype)
    if dtype.bits == (128 if kind == NDP_KIND_COMPLEX else 64):
        import jax
        if not jax.config.jax_enable_x64:
            narrow = dtype_name(DLDataType(dtype.code, dtype.bits // 2, 1))
            raise TypeError(
                f"JAX would narrow {dtype_name(dtype)} to {narrow} without a word; pass "
                f"dtype='{narrow}', or turn on x64: jax.config.update('jax_enable_x64', True)")
    return 0


# jaxlib's own import, which takes a fraction of the time of the public function around it. It is
# private, so it must first agree with that function on a probe. None: untried. False: unusable.
cdef object jax_importer = None


cdef object import_with_jaxlib(tuple importer, NDArray array):
    # The backend is asked for each time, as it can be replaced.
    function, get_backend = importer
    device = get_backend("cpu").device_from_local_hardware_id(0)
    return function(ndpy_export_capsule(array.array, False, False), device, None, None)


cdef tuple jax_array_traits(x):
    return type(x), x.aval, x.sharding, x.committed, x.unsafe_buffer_pointer()


cdef bint has_jax_importer(jax) except -1:
    global jax_importer
    if jax_importer is None:
        try:
            importer = (jax._src.lib._jax.dlpack_managed_tensor_to_buffer,
                        jax._src.xla_bridge.get_backend)
            probe = zeros((2, 3))
            with jax.ensure_compile_time_eval():
                agrees = (jax_array_traits(import_with_jaxlib(importer, probe))
                          == jax_array_traits(jax.dlpack.from_dlpack(probe)))
        except Exception:
            agrees = False
        jax_importer = importer if agrees and not wants_safe_readers() else False
    return jax_importer is not False


cdef public object ndpy_write_jax(ndp_loan *loan):
    import jax
    if loan.array.tensor.dtype.bits < 8:
        # JAX imports no sub-byte dtype through DLPack, but packs ml_dtypes' arrays itself.
        padded = ndpy_write(loan, ndpy_kind(NDPY_ROUTE_NUMPY, NDPY_FAMILY_NUMPY, 0))
        with jax.ensure_compile_time_eval():
            return jax.device_put(padded, jax.local_devices(backend="cpu")[0])
    # JAX asks for a legacy capsule, and never writes.
    loan.array.flags |= NDP_F_LEGACY_OK
    cdef NDArray array = ndpy_wrap_loan(loan)
    if not ndp_device_equal(loan.array.tensor.device, NDP_CPU) or not has_jax_importer(jax):
        return jax.dlpack.from_dlpack(array)
    return import_with_jaxlib(jax_importer, array)
