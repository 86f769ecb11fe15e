/* The ndport array, for C and C++.

   A plain program compiles ndport's sources in and calls these functions. A Python extension calls
   the same functions through the table in <ndport/extension.h>.

   Every function may be called on any thread, with or without the GIL. One that returns a status
   leaves `*out` untouched on failure, and fails with NDP_VALUE_ERROR on a NULL argument and with
   NDP_MEMORY_ERROR when memory runs out. Each `*out` is a new reference that the caller owns. */
#ifndef NDPORT_NDPORT_H
#define NDPORT_NDPORT_H

#include "base.h"
#include "ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Gives memory back. Runs exactly once, on the thread that drops the last reference. */
typedef void (*ndp_deleter)(void *context, void *data);

/* `allocate` returns memory with the given alignment, or NULL. It is never asked for 0 bytes. */
typedef struct ndp_allocator {
    void *(*allocate)(void *context, size_t nbytes, size_t alignment);
    ndp_deleter release;
    void *context;
} ndp_allocator;

/* What an import asks of a tensor. Zero asks nothing. */
typedef struct ndp_requirements {
    size_t alignment; /* of the first element, in bytes: 0 or a power of two */
    int contiguous;   /* in C order */
} ndp_requirements;

/* Makes an uninitialised array in C order. With a NULL `allocator` the device must be the CPU;
   otherwise `*allocator` is copied. Fails with NDP_VALUE_ERROR on a bad shape or dtype. */
ndp_status ndp_empty(int32_t ndim, const int64_t *shape, DLDataType dtype, DLDevice device,
                     const ndp_allocator *allocator, ndp_array **out, ndp_error *error);

/* Describes the caller's memory; shape and strides are copied. `flags` are DLPack's. On success
   only, `deleter(context, tensor->data)` runs after the last reference, unless it is NULL.
   Fails with NDP_VALUE_ERROR if a field is malformed. */
ndp_status ndp_wrap(const DLTensor *tensor, uint64_t flags, ndp_deleter deleter, void *context,
                    ndp_array **out, ndp_error *error);

/* Adds a reference and returns `array`. NULL is passed through. */
ndp_array *ndp_retain(ndp_array *array);

/* Drops a reference, and never waits for the GIL. NULL is ignored. */
void ndp_release(ndp_array *array);

/* The references, views and live exports that hold the memory. For diagnostics. */
int64_t ndp_use_count(const ndp_array *array);

/* Borrowed from `array`. Strides are never NULL. Data is NULL when there is no element, and
   byte_offset is 0 on devices with plain addresses. This and the queries below give 0 for NULL. */
const DLTensor *ndp_tensor(const ndp_array *array);

/* DLPack's read-only and padded bits. */
uint64_t ndp_flags(const ndp_array *array);

/* The number of elements, and the bytes that they take when dense. */
int64_t ndp_size(const ndp_array *array);
int64_t ndp_nbytes(const ndp_array *array);

/* `order` is 'C' or 'F'. Axes of size 1 may have any stride; an empty array is contiguous. */
int ndp_is_contiguous(const ndp_array *array, char order);

/* Whether the first element's address is a multiple of `alignment`. */
int ndp_is_aligned(const ndp_array *array, size_t alignment);

/* Take ownership of `managed` on success only. A legacy tensor has no flags, so it is read-only.
   Fail with NDP_BUFFER_ERROR if a field is malformed, and with NDP_VALUE_ERROR if `requirements`
   (which may be NULL) are not met. */
ndp_status ndp_from_dlpack(DLManagedTensorVersioned *managed, const ndp_requirements *requirements,
                           ndp_array **out, ndp_error *error);
ndp_status ndp_from_dlpack_legacy(DLManagedTensor *managed, const ndp_requirements *requirements,
                                  ndp_array **out, ndp_error *error);

/* Export `array`, which the caller still owns. Whoever owns `*out` calls its deleter once, on any
   thread. Fail with NDP_BUFFER_ERROR for a placeholder, and for what the legacy form cannot say:
   padded data, and read-only memory that did not itself arrive in that form. */
ndp_status ndp_to_dlpack(const ndp_array *array, DLManagedTensorVersioned **out, ndp_error *error);
ndp_status ndp_to_dlpack_legacy(const ndp_array *array, DLManagedTensor **out, ndp_error *error);

/* An option of ndp_copy: values, integers and infinities included, are first clipped to the
   destination's finite range. */
#define NDP_COPY_SATURATE 1u

/* Copies `source` into `destination`, broadcasting and casting as needed; the two may overlap.
   Nothing is written on failure: NDP_VALUE_ERROR for shapes that do not broadcast or a destination
   that is read-only or overlaps itself, NDP_TYPE_ERROR for dtypes with no cast between them, and
   NDP_BUFFER_ERROR for memory that the host cannot reach. */
ndp_status ndp_copy(ndp_array *destination, const ndp_array *source, uint32_t options,
                    ndp_error *error);

#ifdef __cplusplus
}
#endif

#endif
