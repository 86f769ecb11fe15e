# cython: language_level=3, freethreading_compatible=True
"""The same extension in Cython. Build it with ndport.get_include() on the include path."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from ndport cimport (
    NDP_OK, DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, kDLCPU, kDLFloat,
    ndp_allocator, ndp_api, ndp_array, ndp_error, ndp_import_api, ndp_status,
)

cdef extern from "<stdlib.h>" nogil:
    void *aligned_alloc(size_t alignment, size_t size)

cdef const ndp_api *ndp = ndp_import_api()


cdef void *allocate(void *context, size_t nbytes, size_t alignment) noexcept nogil:
    return aligned_alloc(alignment, (nbytes + alignment - 1) // alignment * alignment)


cdef void release(void *context, void *data) noexcept nogil:
    free(data)


cdef int check(ndp_status status, ndp_error *error) except -1:
    if status != NDP_OK:
        ndp.set_error(error)
    return 0


cdef ndp_array *new_float32(int ndim, const int64_t *shape) except NULL:
    cdef ndp_allocator allocator = ndp_allocator(allocate, release, NULL)
    cdef ndp_array *array
    cdef ndp_error error
    check(ndp.empty(ndim, shape, DLDataType(kDLFloat, 32, 1), DLDevice(kDLCPU, 0), &allocator,
                    &array, &error), &error)
    return array


def as_float32(x):
    """A float32 copy of any framework's array, from our allocator, in x's framework."""
    cdef ndp_array *source = ndp.from_object(x)
    cdef ndp_array *copy = NULL
    cdef ndp_error error
    cdef ndp_status status
    try:
        copy = new_float32(ndp.tensor(source).ndim, ndp.tensor(source).shape)
        with nogil:
            status = ndp.copy(copy, source, 0, &error)
        check(status, &error)
        return ndp.to_object(copy, <PyObject *>x)
    finally:
        ndp.release(copy)
        ndp.release(source)


def use_counts(legacy):
    """The use count before an export, while its import lives, and after."""
    cdef int64_t length = 4
    cdef ndp_array *array = new_float32(1, &length)
    cdef ndp_array *imported
    cdef DLManagedTensor *old
    cdef DLManagedTensorVersioned *current
    cdef ndp_error error
    cdef ndp_status status
    try:
        before = ndp.use_count(array)
        # An import takes ownership only when it succeeds.
        if legacy:
            check(ndp.to_dlpack_legacy(array, &old, &error), &error)
            status = ndp.from_dlpack_legacy(old, NULL, &imported, &error)
            if status != NDP_OK:
                old.deleter(old)
        else:
            check(ndp.to_dlpack(array, &current, &error), &error)
            status = ndp.from_dlpack(current, NULL, &imported, &error)
            if status != NDP_OK:
                current.deleter(current)
        check(status, &error)
        during = ndp.use_count(array)
        ndp.release(imported)
        return before, during, ndp.use_count(array)
    finally:
        ndp.release(array)
