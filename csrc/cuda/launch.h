/* A launch: work queued on one stream that uses arrays which may be ready on others.

   The stream waits for each array's own stream before the work, and that stream waits for the work
   afterwards. So an array stays ready on its stream, and nothing there overwrites it too soon.
   One thread makes the three calls, with or without the GIL. */
#ifndef NDP_CUDA_LAUNCH_H
#define NDP_CUDA_LAUNCH_H

#include "cuda/stream.h"

typedef struct ndp_launch {
    DLDevice device;
    void *stream;
    bool driven; /* on CUDA, with a driver */
    bool pushed; /* the device's context was not the current one */
    bool waits;  /* it ends by waiting for the work, unless that is captured; a caller may set it */
    struct ndp_uses *uses;
} ndp_launch;

/* Makes a CUDA device's primary context current. A NULL `stream` is the thread's current one.
   Accepts any device, and a machine with no driver. After a failure there is nothing to end. */
ndp_status ndp_launch_begin(ndp_launch *launch, DLDevice device, void *stream, ndp_error *error);

/* Orders the launch behind `array`, which may be a loan, and keeps its memory until the work has
   run. Fails as ndp_stream_order does; the launch must still be ended. */
ndp_status ndp_launch_use(ndp_launch *launch, ndp_array *array, bool written, ndp_error *error);

/* Ends the launch and restores the context. Blocks if it `waits`, or on a failure. Returns
   `status`, the work's own, unless that is NDP_OK and ending fails. */
ndp_status ndp_launch_end(ndp_launch *launch, ndp_status status, ndp_error *error);

#endif
