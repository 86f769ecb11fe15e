/* Events and waits on the driver's streams. */
#ifndef NDP_CUDA_ORDER_H
#define NDP_CUDA_ORDER_H

#include "cuda/driver.h"

/* A stream, as the driver sees it now. Its context is current from open to close. */
typedef struct ndp_cuda_queue {
    cu_stream handle;
    cu_context context;
    cu_graph graph; /* that it is being captured into, or NULL */
    bool barred;    /* the default stream, while a blocking one is being captured */
    bool pushed;
} ndp_cuda_queue;

/* Loads the driver. After a failure there is nothing to close. */
ndp_status ndp_cuda_open(ndp_cuda_queue *queue, DLDevice device, void *stream, ndp_error *error);
void ndp_cuda_close(ndp_cuda_queue *queue);

/* Before anything is queued. Fails with NDP_RUNTIME_ERROR on a barred stream, where the driver
   would spoil the capture. */
ndp_status ndp_cuda_check_usable(const ndp_cuda_queue *queue, ndp_error *error);

/* A new event, which the caller destroys, behind the work queued so far. */
ndp_status ndp_cuda_record(const ndp_cuda_queue *queue, unsigned flags, cu_event *out,
                           ndp_error *error);

/* ndp_stream_wait and ndp_stream_order, once they are known to need the driver. */
ndp_status ndp_cuda_wait(const ndp_cuda_queue *queue, ndp_error *error);
ndp_status ndp_cuda_order(DLDevice from, void *producer, DLDevice to, void *consumer,
                          ndp_error *error);

#endif
