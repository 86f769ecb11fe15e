/* Making arrays from a description, and resizing them. */
#ifndef NDP_CORE_FACTORY_H
#define NDP_CORE_FACTORY_H

#include "core/array.h"

/* Zero-initialise, then set at least the dtype and device. */
typedef struct ndp_spec {
    int32_t ndim;
    const int64_t *shape;
    DLDataType dtype;
    DLDevice device;
    const int64_t *strides;   /* NULL: dense */
    const uint8_t *dim_order; /* NULL: inferred from the strides, or C order */
    uint32_t flags;           /* among NDP_F_INHERITED */
    ndp_dynamism dynamism;
    size_t alignment; /* of new memory; at least 64 is given */
    int64_t capacity; /* of new memory, in elements, if that is more than the shape has */
    bool zeroed;      /* new memory is filled with zero bytes */
} ndp_spec;

/* Starts a loan that has the spec's layout and no memory: `data` is NULL. Fails with
   NDP_VALUE_ERROR on a bad shape or dtype, or strides that contradict the dim order. */
ndp_status ndp_spec_describe(const ndp_spec *spec, ndp_loan *loan, ndp_error *error);

/* Completes such a loan with memory at `data`, which the caller has made `loan->owner` hold.
   The hold passes to the array on success only. */
ndp_status ndp_spec_wrap(const ndp_spec *spec, ndp_loan *loan, void *data, ndp_array **out,
                         ndp_error *error);

/* A dense array on new memory, or a placeholder if the flags say so. `spec->strides` is NULL.
   Without an allocator the device must be the CPU. */
ndp_status ndp_spec_allocate(const ndp_spec *spec, const ndp_allocator *allocator, ndp_array **out,
                             ndp_error *error);

/* Changes the shape in place, as the dynamism allows, or fails and changes nothing. The caller
   keeps other threads from reading `array` meanwhile. */
ndp_status ndp_resize(ndp_array *array, int32_t ndim, const int64_t *shape, ndp_error *error);

#endif
