/* Streams: how they are named, which one is current, and how one waits for another.

   A stream is kept as a `void *`. NULL is none: no work is known to be pending. NDP_DEFAULT_STREAM
   is the device's default stream, CUDA's per-thread stream is tagged with its thread, and anything
   else is the driver's handle. Two values are equal only if they are the same stream.

   Every function may be called on any thread, with or without the GIL. */
#ifndef NDP_CUDA_STREAM_H
#define NDP_CUDA_STREAM_H

#include "core/array.h"

#define NDP_DEFAULT_STREAM ((void *)1)

/* An owner flag: the memory is not reused before the work queued on its stream has run, so it may
   be released as soon as that work is queued. True of a framework's own current stream. */
enum { NDP_OWNER_STREAM_ORDERED = 1 << 7 };

/* Another: the owner may want to reuse the memory as soon as a call returns, and fails if it is
   still held. So a launch that uses it waits on the host. */
enum { NDP_OWNER_DUE_ON_RETURN = 1 << 6 };

/* Device or managed memory: what CUDA streams order. */
static inline bool ndp_is_cuda(DLDevice device) {
    return device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged;
}

/* Whether the array API standard numbers this device's streams. */
static inline bool ndp_has_streams(DLDevice device) {
    return ndp_is_cuda(device) || device.device_type == kDLROCM;
}

/* From the standard's number for a device that has streams; -1 gives NULL. Fails with
   NDP_VALUE_ERROR on a number that the standard refuses. */
ndp_status ndp_stream_from_number(DLDevice device, int64_t number, void **out, ndp_error *error);

/* The reverse. Another thread's per-thread stream has no number here, and gives the legacy default
   stream, which waits for it. */
int64_t ndp_stream_number(DLDevice device, void *stream);

/* From a native handle, as an exchange table reports it: NULL is the default stream. Gives NULL on
   a device without streams. */
void *ndp_stream_from_handle(DLDevice device, void *handle);

/* The native handle on which to launch: NULL for the default stream. */
void *ndp_stream_handle(DLDevice device, void *stream);

/* The stream that this thread chose for `device`, or NULL. */
void *ndp_stream_chosen(DLDevice device);

/* Whether it has chosen one for any device. */
bool ndp_stream_any_chosen(void);

/* The chosen stream, or else the default one. NULL on a device without streams. */
void *ndp_stream_current(DLDevice device);

/* Chooses `*stream` (NULL for none) and leaves the earlier choice there. Fails with NDP_VALUE_ERROR
   on a device without streams. */
ndp_status ndp_stream_swap(DLDevice device, void **stream, ndp_error *error);

/* Makes later work on `consumer` wait for the work queued so far on `producer`, without waiting on
   the host. It needs no driver if the two are the same or either is NULL. Nothing is ordered when
   only the consumer is being captured, as a graph cannot depend on work outside it.
   Fails with NDP_BUFFER_ERROR on a device other than CUDA, and as the driver does. */
ndp_status ndp_stream_order(DLDevice from, void *producer, DLDevice to, void *consumer,
                            ndp_error *error);

/* Blocks until the work queued on a CUDA stream has run, so release the GIL first. On a machine
   with no driver there is none. For pinned memory, a default stream is that of ndp_cuda_context.
   Fails with NDP_RUNTIME_ERROR if the stream is being captured. */
ndp_status ndp_stream_wait(DLDevice device, void *stream, ndp_error *error);

#endif
