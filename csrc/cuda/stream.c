#include "cuda/stream.h"

#include <inttypes.h>

#include "cuda/order.h"

enum { LEGACY_NUMBER = 1, PER_THREAD_NUMBER = 2 };

/* Handles are user-space addresses, so the top bit is free to mark a thread's serial number. */
#define PER_THREAD_TAG ((uintptr_t)1 << 63)

static _Thread_local void *chosen[2][NDP_MAX_GPUS];
static _Thread_local int chosen_count;

static void *this_threads_stream(void) {
    static atomic_uintptr_t threads;
    static _Thread_local uintptr_t serial;
    if (!serial) serial = atomic_fetch_add_explicit(&threads, 1, memory_order_relaxed) + 1;
    return (void *)(PER_THREAD_TAG | serial);
}

ndp_status ndp_stream_from_number(DLDevice device, int64_t number, void **out, ndp_error *error) {
    const bool cuda = ndp_is_cuda(device);
    if (cuda && (number == 0 || number < -1))
        return ndp_set_error(error, NDP_VALUE_ERROR,
                             "stream is %" PRId64 ", but on CUDA it must be 1 (the legacy default "
                             "stream), 2 (the per-thread one), a handle, or -1 (no ordering)",
                             number);
    if (!cuda && (number == LEGACY_NUMBER || number == PER_THREAD_NUMBER || number < -1))
        return ndp_set_error(error, NDP_VALUE_ERROR,
                             "stream is %" PRId64 ", but on ROCm it must be 0 (the default "
                             "stream), a handle, or -1 (no ordering)",
                             number);
    *out = number == -1 ? NULL : ndp_stream_from_handle(device, (void *)(intptr_t)number);
    return NDP_OK;
}

int64_t ndp_stream_number(DLDevice device, void *stream) {
    if (!stream) return -1;
    if (!ndp_is_cuda(device)) return stream == NDP_DEFAULT_STREAM ? 0 : (intptr_t)stream;
    if (!((uintptr_t)stream & PER_THREAD_TAG)) return (intptr_t)stream;
    return stream == this_threads_stream() ? PER_THREAD_NUMBER : LEGACY_NUMBER;
}

void *ndp_stream_from_handle(DLDevice device, void *handle) {
    if (!ndp_has_streams(device)) return NULL;
    if (!handle) return NDP_DEFAULT_STREAM;
    return ndp_is_cuda(device) && (intptr_t)handle == PER_THREAD_NUMBER ? this_threads_stream()
                                                                        : handle;
}

void *ndp_stream_handle(DLDevice device, void *stream) {
    const int64_t number = ndp_stream_number(device, stream);
    return number > LEGACY_NUMBER ? (void *)(intptr_t)number : NULL;
}

static void **choice_for(DLDevice device) {
    if (!ndp_has_streams(device) || (uint32_t)device.device_id >= NDP_MAX_GPUS) return NULL;
    return &chosen[ndp_is_cuda(device)][device.device_id];
}

void *ndp_stream_chosen(DLDevice device) {
    void **choice = choice_for(device);
    return choice ? *choice : NULL;
}

bool ndp_stream_any_chosen(void) { return chosen_count; }

void *ndp_stream_current(DLDevice device) {
    void *stream = ndp_stream_chosen(device);
    return stream || !ndp_has_streams(device) ? stream : NDP_DEFAULT_STREAM;
}

ndp_status ndp_stream_swap(DLDevice device, void **stream, ndp_error *error) {
    void **choice = choice_for(device);
    if (!choice)
        return ndp_set_error(error, NDP_VALUE_ERROR,
                             "device is %s, expected a CUDA or ROCm device with an index below %d",
                             ndp_device_text(device).text, NDP_MAX_GPUS);
    void *earlier = *choice;
    chosen_count += (*stream != NULL) - (earlier != NULL);
    *choice = *stream;
    *stream = earlier;
    return NDP_OK;
}

/* A handle belongs to one GPU, but each GPU has its own default streams. */
static bool is_same(DLDevice from, void *producer, DLDevice to, void *consumer) {
    return producer == consumer && (from.device_id == to.device_id ||
                                    ndp_stream_number(from, producer) > PER_THREAD_NUMBER);
}

ndp_status ndp_stream_order(DLDevice from, void *producer, DLDevice to, void *consumer,
                            ndp_error *error) {
    if (!producer || !consumer || is_same(from, producer, to, consumer)) return NDP_OK;
    if (ndp_is_cuda(from) && ndp_is_cuda(to))
        return ndp_cuda_order(from, producer, to, consumer, error);
    return ndp_set_error(error, NDP_BUFFER_ERROR,
                         "the data on %s is ready on stream %" PRId64 " and is wanted on stream "
                         "%" PRId64 ", but ndport can order only CUDA streams; import it for that "
                         "stream with from_dlpack(x, stream=...), or order the two yourself and "
                         "pass stream=-1",
                         ndp_device_text(from).text, ndp_stream_number(from, producer),
                         ndp_stream_number(to, consumer));
}

ndp_status ndp_stream_wait(DLDevice device, void *stream, ndp_error *error) {
    if (!stream || ndp_cuda_is_absent()) return NDP_OK;
    ndp_cuda_queue queue;
    NDP_TRY(ndp_cuda_open(&queue, device, stream, error));
    const ndp_status status = ndp_cuda_wait(&queue, error);
    ndp_cuda_close(&queue);
    return status;
}
