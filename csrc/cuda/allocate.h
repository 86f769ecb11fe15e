/* New arrays in device, managed and pinned memory. Any thread, with or without the GIL. */
#ifndef NDP_CUDA_ALLOCATE_H
#define NDP_CUDA_ALLOCATE_H

#include "core/factory.h"

/* As ndp_spec_allocate, on any device. The array is ready on `stream`, or on the thread's current
   stream if that is NULL. Memory allocated while that stream is captured lives as long as the
   graph. Fails with NDP_BUFFER_ERROR on a device that is neither the CPU nor CUDA's. */
ndp_status ndp_device_allocate(const ndp_spec *spec, void *stream, ndp_array **out,
                               ndp_error *error);

/* An uninitialised array in C order from another framework's allocator, whose current stream is
   `stream`. Fails with NDP_MEMORY_ERROR in the allocator's words, or with NDP_BUFFER_ERROR if it
   gives something else than was asked for. */
ndp_status ndp_table_allocate(const DLPackExchangeAPI *table, const ndp_spec *spec, void *stream,
                              ndp_array **out, ndp_error *error);

/* If `array` is in a block from ndp_device_allocate, keeps that until `*out` is released. The
   array's use count stays as it is. */
bool ndp_hold_block(const ndp_array *array, ndp_owner *out);

/* Whether `array` is all of a block from ndp_device_allocate, so its last byte is its own. */
bool ndp_is_whole_allocation(const ndp_array *array);

#endif
