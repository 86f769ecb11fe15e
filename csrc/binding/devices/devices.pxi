# What the Cython side of an exchange asks about other devices.

cdef extern from "cuda/stream.h":
    void *NDP_DEFAULT_STREAM
    bint ndp_is_cuda(DLDevice device)
    bint ndp_has_streams(DLDevice device)
    ndp_status ndp_stream_from_number(DLDevice device, int64_t number, void **out, ndp_error *error)
    int64_t ndp_stream_number(DLDevice device, void *stream)
    void *ndp_stream_current(DLDevice device)
    bint ndp_stream_any_chosen()
    ndp_status ndp_stream_swap(DLDevice device, void **stream, ndp_error *error)
    ndp_status ndp_stream_wait(DLDevice device, void *stream, ndp_error *error) nogil

cdef extern from "cuda/driver.h":
    ndp_status ndp_cuda_locate(const void *address, DLDevice *out, ndp_error *error)

cdef extern from "binding/devices/devices.h":
    int ndpy_device_check_stream(DLDevice device, object stream) except -1
    int ndpy_device_adopt(ndp_loan *loan, object stream) except -1

include "devices/streams.pxi"
include "devices/cuda_interface.pxi"
