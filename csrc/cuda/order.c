#include "cuda/order.h"

#include "cuda/stream.h"

#define PER_THREAD_HANDLE ((cu_stream)2)

static ndp_status find_capture(ndp_cuda_queue *queue, ndp_error *error) {
    cu_enum capture;
    const cu_result result =
        ndp_cu.cuStreamGetCaptureInfo(queue->handle, &capture, NULL, &queue->graph, NULL, NULL);
    queue->barred = result == NDP_CU_CAPTURE_IMPLICIT; /* asking has done no harm */
    if (queue->barred)
        capture = NDP_CU_NOT_CAPTURING;
    else
        NDP_TRY(ndp_cuda_check(result, "cuStreamGetCaptureInfo", error));
    if (capture == NDP_CU_CAPTURING) return NDP_OK;
    queue->graph = NULL;
    if (capture == NDP_CU_NOT_CAPTURING) return NDP_OK;
    return ndp_set_error(error, NDP_RUNTIME_ERROR,
                         "an earlier error spoiled the CUDA graph capture on stream %p; end the "
                         "capture first",
                         (void *)queue->handle);
}

ndp_status ndp_cuda_open(ndp_cuda_queue *queue, DLDevice device, void *stream, ndp_error *error) {
    /* We call no entry point of the per-thread kind, so NULL is the legacy default stream. */
    queue->handle = ndp_stream_handle((DLDevice){kDLCUDA, 0}, stream);
    if (!queue->handle || queue->handle == PER_THREAD_HANDLE) {
        NDP_TRY(ndp_cuda_context(device, &queue->context, error));
    } else {
        /* An event must be of its stream's context, which need not be the device's primary one. */
        NDP_TRY(ndp_cuda_load(error));
        NDP_TRY(NDP_CU(error, cuStreamGetCtx, queue->handle, &queue->context));
    }
    NDP_TRY(ndp_cuda_enter_context(queue->context, &queue->pushed, error));
    const ndp_status status = find_capture(queue, error);
    if (status != NDP_OK) ndp_cuda_close(queue);
    return status;
}

void ndp_cuda_close(ndp_cuda_queue *queue) { ndp_cuda_leave(queue->pushed); }

ndp_status ndp_cuda_check_usable(const ndp_cuda_queue *queue, ndp_error *error) {
    if (!queue->barred) return NDP_OK;
    return ndp_set_error(error, NDP_RUNTIME_ERROR,
                         "the default stream cannot be used while a blocking stream is being "
                         "captured into a CUDA graph; work inside ndport.use_stream(that stream, "
                         "device)");
}

ndp_status ndp_cuda_record(const ndp_cuda_queue *queue, unsigned flags, cu_event *out,
                           ndp_error *error) {
    NDP_TRY(ndp_cuda_check_usable(queue, error));
    cu_event event;
    NDP_TRY(NDP_CU(error, cuEventCreate, &event, flags | NDP_CU_EVENT_DISABLE_TIMING));
    const ndp_status status = NDP_CU(error, cuEventRecord, event, queue->handle);
    if (status == NDP_OK)
        *out = event;
    else
        ndp_cu.cuEventDestroy(event);
    return status;
}

ndp_status ndp_cuda_wait(const ndp_cuda_queue *queue, ndp_error *error) {
    if (queue->graph)
        return ndp_set_error(error, NDP_RUNTIME_ERROR,
                             "the host cannot wait for stream %p while it is captured into a CUDA "
                             "graph; read the data after the graph has run",
                             (void *)queue->handle);
    NDP_TRY(ndp_cuda_check_usable(queue, error));
    cu_enum mode;
    NDP_TRY(ndp_cuda_relax(&mode, error));
    const ndp_status status = NDP_CU(error, cuStreamSynchronize, queue->handle);
    ndp_cuda_unrelax(mode);
    return status;
}

static ndp_status wait_for(const ndp_cuda_queue *consumer, DLDevice from, void *stream,
                           ndp_error *error) {
    NDP_TRY(ndp_cuda_check_usable(consumer, error));
    ndp_cuda_queue producer;
    NDP_TRY(ndp_cuda_open(&producer, from, stream, error));
    cu_event event = NULL;
    ndp_status status = NDP_OK;
    /* The driver would refuse these two waits, and spoil the capture in doing so. */
    if (producer.graph && !consumer->handle)
        status = ndp_set_error(error, NDP_RUNTIME_ERROR,
                               "the data is ready on stream %p, which is being captured into a "
                               "CUDA graph that the default stream cannot join; work inside "
                               "ndport.use_stream(that stream, device)",
                               (void *)producer.handle);
    else if (producer.graph || !consumer->graph)
        status = ndp_cuda_record(&producer, 0, &event, error);
    ndp_cuda_close(&producer);
    if (!event) return status;
    status = NDP_CU(error, cuStreamWaitEvent, consumer->handle, event, 0);
    ndp_cu.cuEventDestroy(event); /* the wait outlives it */
    return status;
}

ndp_status ndp_cuda_order(DLDevice from, void *producer, DLDevice to, void *consumer,
                          ndp_error *error) {
    ndp_cuda_queue queue;
    NDP_TRY(ndp_cuda_open(&queue, to, consumer, error));
    const ndp_status status = wait_for(&queue, from, producer, error);
    ndp_cuda_close(&queue);
    return status;
}
