/* Letting go of memory later, on a thread of our own that starts at first need.

   Freeing CUDA memory waits for the device, and is forbidden inside the driver's callbacks, which
   is where a consumer may drop its last reference. So no releasing thread calls the driver. */
#ifndef NDP_CUDA_REAPER_H
#define NDP_CUDA_REAPER_H

#include "cuda/order.h"

/* The first member of the caller's own struct. */
typedef struct ndp_chore {
    void (*run)(struct ndp_chore *self); /* once; it may call the driver, and frees the struct */
    cu_context context;                  /* current meanwhile */
    cu_event after;                      /* waited for first and destroyed, unless it is NULL */
    struct ndp_chore *next;
} ndp_chore;

/* Starts the thread if it is not running. Fails with NDP_RUNTIME_ERROR. */
ndp_status ndp_reaper_start(ndp_error *error);

/* Hands a chore to the started thread. Never blocks, fails or calls the driver. In a forked child
   the chore is dropped, as its memory is the parent's. */
void ndp_reaper_submit(ndp_chore *chore);

/* Submits `chore` to run once the work now on `queue` has; under capture, once the graph and all
   that was made from it are destroyed. After a failure it will never run. */
ndp_status ndp_reaper_submit_after(ndp_chore *chore, const ndp_cuda_queue *queue, ndp_error *error);

/* Blocks until the chores submitted so far have run, and those that they submit. */
void ndp_reaper_drain(void);

#endif
