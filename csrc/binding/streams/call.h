/* An operator call on a device: its stream, its allocator, and the ordering of its arguments.
   Everything here needs the GIL. */
#ifndef NDP_BINDING_STREAMS_CALL_H
#define NDP_BINDING_STREAMS_CALL_H

#include "binding/base/framework.h"
#include "cuda/launch.h"
#include "ndport/ops.h"

typedef struct ndp_device_call {
    ndp_environment environment; /* for the caller to install; the struct must not move */
    ndp_launch launch;
    const ndpy_framework *allocator; /* whose allocator makes the results, or NULL for ours */
    void *home;                      /* the stream on which results from ours are left ready */
    void *chosen_before;
} ndp_device_call;

/* For a call on a device that is not host memory, with these tensors, of which there may be none.
   Until the end the call's stream is the thread's current one. After a failure there is nothing to
   end. */
int ndp_device_call_begin(ndp_device_call *call, DLDevice device, ndpy_slot *slots);

/* After the kernel, before the results go back. Can fail, returning -1, only if `ok`. */
int ndp_device_call_end(ndp_device_call *call, bool ok);

#endif
