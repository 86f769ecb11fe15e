/* An operator call on a device: its stream, its allocator, and the ordering of its arguments.
   Everything here needs the GIL. */
#ifndef NDP_BINDING_DEVICES_CALL_H
#define NDP_BINDING_DEVICES_CALL_H

#include "binding/reader.h"
#include "cuda/launch.h"
#include "ndport/ops.h"

typedef struct ndp_device_call {
    ndp_environment environment; /* for the caller to install; the struct must not move */
    ndp_launch launch;
    const DLPackExchangeAPI *table; /* whose allocator makes the results, or NULL for ours */
    void *home;                     /* the stream on which results from ours are left ready */
    void *chosen_before;
} ndp_device_call;

/* For a call on a device that is not host memory. `first` is its first tensor argument, or NULL;
   `loans[i]` was read from `objects[i]`. Until the end the call's stream is the thread's current
   one. Returns -1 with an exception on failure, and then there is nothing to end. */
int ndp_device_call_begin(ndp_device_call *call, DLDevice device, PyObject *first, int count,
                          PyObject *const *objects, ndp_loan *const *loans, const bool *written);

/* After the kernel, before the results go back. Can fail, returning -1, only if `ok`. */
int ndp_device_call_end(ndp_device_call *call, bool ok);

#endif
