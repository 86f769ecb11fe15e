# ndport's C API for Cython. Build with ndport.get_include() on the include path, and see
# <ndport/ndport.h> and <ndport/extension.h> for what each function does.
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "ndport/extension.h" nogil:
    ctypedef enum DLDeviceType:
        kDLCPU, kDLCUDA, kDLCUDAHost, kDLROCM, kDLROCMHost, kDLCUDAManaged
    enum:
        kDLInt, kDLUInt, kDLFloat, kDLBfloat, kDLComplex, kDLBool
        DLPACK_FLAG_BITMASK_READ_ONLY, DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED
        NDP_MAX_DIMS, NDP_COPY_SATURATE
    enum:
        NDP_OK, NDP_VALUE_ERROR, NDP_TYPE_ERROR, NDP_BUFFER_ERROR, NDP_MEMORY_ERROR
        NDP_OVERFLOW_ERROR, NDP_INDEX_ERROR, NDP_NOT_IMPLEMENTED_ERROR, NDP_RUNTIME_ERROR

    ctypedef struct DLDevice:
        DLDeviceType device_type
        int32_t device_id
    ctypedef struct DLDataType:
        uint8_t code
        uint8_t bits
        uint16_t lanes
    ctypedef struct DLTensor:
        void *data
        DLDevice device
        int32_t ndim
        DLDataType dtype
        int64_t *shape
        int64_t *strides
        uint64_t byte_offset
    ctypedef struct DLPackVersion:
        uint32_t major
        uint32_t minor
    ctypedef struct DLManagedTensor:
        DLTensor dl_tensor
        void *manager_ctx
        void (*deleter)(DLManagedTensor *self) noexcept nogil
    ctypedef struct DLManagedTensorVersioned:
        DLPackVersion version
        void *manager_ctx
        void (*deleter)(DLManagedTensorVersioned *self) noexcept nogil
        uint64_t flags
        DLTensor dl_tensor

    ctypedef int ndp_status
    ctypedef struct ndp_error:
        ndp_status status
        char message[1020]
    ctypedef struct ndp_array:
        pass
    ctypedef void (*ndp_deleter)(void *context, void *data) noexcept nogil
    ctypedef struct ndp_allocator:
        void *(*allocate)(void *context, size_t nbytes, size_t alignment) noexcept nogil
        ndp_deleter release
        void *context
    ctypedef struct ndp_requirements:
        size_t alignment
        int contiguous


cdef extern from "ndport/extension.h":
    ctypedef struct ndp_api:
        uint32_t version
        ndp_array *(*from_object)(object x) except NULL
        object (*to_object)(ndp_array *array, PyObject *like)
        object (*set_error)(const ndp_error *error)
        ndp_status (*empty)(int32_t ndim, const int64_t *shape, DLDataType dtype, DLDevice device,
                            const ndp_allocator *allocator, ndp_array **out,
                            ndp_error *error) noexcept nogil
        ndp_status (*wrap)(const DLTensor *tensor, uint64_t flags, ndp_deleter deleter,
                           void *context, ndp_array **out, ndp_error *error) noexcept nogil
        ndp_array *(*retain)(ndp_array *array) noexcept nogil
        void (*release)(ndp_array *array) noexcept nogil
        int64_t (*use_count)(const ndp_array *array) noexcept nogil
        const DLTensor *(*tensor)(const ndp_array *array) noexcept nogil
        uint64_t (*flags)(const ndp_array *array) noexcept nogil
        int64_t (*size)(const ndp_array *array) noexcept nogil
        int64_t (*nbytes)(const ndp_array *array) noexcept nogil
        int (*is_contiguous)(const ndp_array *array, char order) noexcept nogil
        int (*is_aligned)(const ndp_array *array, size_t alignment) noexcept nogil
        ndp_status (*from_dlpack)(DLManagedTensorVersioned *managed,
                                  const ndp_requirements *requirements, ndp_array **out,
                                  ndp_error *error) noexcept nogil
        ndp_status (*from_dlpack_legacy)(DLManagedTensor *managed,
                                         const ndp_requirements *requirements, ndp_array **out,
                                         ndp_error *error) noexcept nogil
        ndp_status (*to_dlpack)(const ndp_array *array, DLManagedTensorVersioned **out,
                                ndp_error *error) noexcept nogil
        ndp_status (*to_dlpack_legacy)(const ndp_array *array, DLManagedTensor **out,
                                       ndp_error *error) noexcept nogil
        ndp_status (*copy)(ndp_array *destination, const ndp_array *source, uint32_t options,
                           ndp_error *error) noexcept nogil

    const ndp_api *ndp_import_api() except NULL
