#include "cuda/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "core/layout.h"
#include "cuda/allocate.h"
#include "cuda/launch.h"
#include "cuda/reaper.h"

static cu_address address_of(const ndp_array *array) { return (uintptr_t)array->tensor.data; }

void *ndp_transfer_stream(const ndp_array *array) {
    void *stream = ndp_stream_chosen(array->tensor.device);
    if (!stream) stream = ndp_array_stream(array);
    return stream ? stream : ndp_stream_current(array->tensor.device);
}

static ndp_status enqueue(const ndp_array *destination, const ndp_array *source, cu_stream stream,
                          ndp_error *error) {
    const DLDevice to = destination->tensor.device, from = source->tensor.device;
    const size_t nbytes = (size_t)ndp_nbytes(destination);
    if (to.device_type != kDLCUDA || from.device_type != kDLCUDA || to.device_id == from.device_id)
        return NDP_CU(error, cuMemcpyAsync, address_of(destination), address_of(source), nbytes,
                      stream);
    /* Pooled and mapped memory is copied between GPUs without peer access only by this call. */
    cu_context to_context, from_context;
    NDP_TRY(ndp_cuda_primary(to, &to_context, error));
    NDP_TRY(ndp_cuda_primary(from, &from_context, error));
    return NDP_CU(error, cuMemcpyPeerAsync, address_of(destination), to_context, address_of(source),
                  from_context, nbytes, stream);
}

typedef struct kept_array {
    ndp_chore chore;
    ndp_array *array;
} kept_array;

static void drop_kept(ndp_chore *chore) {
    ndp_release(((kept_array *)chore)->array);
    free(chore);
}

/* torch calls its pinned tensors "cpu", so the driver is asked. */
static ndp_status give_to_graph(ndp_array *host, const ndp_cuda_queue *queue, ndp_error *error) {
    DLDevice found;
    const ndp_status located = ndp_cuda_locate(host->tensor.data, &found, error);
    if (located == NDP_BUFFER_ERROR)
        return ndp_set_error(error, NDP_RUNTIME_ERROR,
                             "a copy that is captured into a CUDA graph needs dense, pinned host "
                             "memory of the same dtype; allocate it with device=\"cuda_host\"");
    NDP_TRY(located);
    kept_array *kept = calloc(1, sizeof *kept);
    if (!kept) return ndp_out_of_memory(error);
    kept->chore.run = drop_kept;
    ndp_status status = ndp_array_hold(host, &kept->array, error);
    if (status == NDP_OK) status = ndp_reaper_submit_after(&kept->chore, queue, error);
    if (status != NDP_OK) drop_kept(&kept->chore);
    return status;
}

static ndp_status copy_with_host(const ndp_launch *launch, ndp_array *destination,
                                 ndp_array *source, ndp_array *host, ndp_error *error) {
    ndp_cuda_queue queue;
    NDP_TRY(ndp_cuda_open(&queue, launch->device, launch->stream, error));
    ndp_status status =
        queue.graph ? give_to_graph(host, &queue, error) : ndp_cuda_check_usable(&queue, error);
    if (status == NDP_OK) status = enqueue(destination, source, queue.handle, error);
    ndp_cuda_close(&queue);
    return status;
}

static ndp_status copy_on_device(ndp_launch *launch, const ndp_array *destination,
                                 const ndp_array *source, ndp_error *error) {
    const cu_stream stream = ndp_stream_handle(launch->device, launch->stream);
    if (!ndp_spans_overlap(destination, source)) return enqueue(destination, source, stream, error);
    const int64_t nbytes = ndp_nbytes(source);
    const ndp_spec spec = {
        .ndim = 1, .shape = &nbytes, .dtype = {kDLUInt, 8, 1}, .device = launch->device};
    ndp_array *between;
    NDP_TRY(ndp_device_allocate(&spec, launch->stream, &between, error));
    ndp_status status = ndp_launch_use(launch, between, true, error);
    if (status == NDP_OK) status = enqueue(between, source, stream, error);
    if (status == NDP_OK) status = enqueue(destination, between, stream, error);
    ndp_release(between);
    return status;
}

/* A launch tolerates a machine with no driver, which a transfer cannot. */
static ndp_status begin(ndp_launch *launch, const ndp_array *leader, ndp_error *error) {
    NDP_TRY(ndp_cuda_load(error));
    return ndp_launch_begin(launch, leader->tensor.device, ndp_transfer_stream(leader), error);
}

ndp_status ndp_cuda_transfer(ndp_array *destination, ndp_array *source, ndp_error *error) {
    if (!destination->size || address_of(destination) == address_of(source)) return NDP_OK;
    ndp_array *host = !ndp_is_cuda(destination->tensor.device) ? destination
                      : !ndp_is_cuda(source->tensor.device)    ? source
                                                               : NULL;
    ndp_launch launch;
    NDP_TRY(begin(&launch, host == destination ? source : destination, error));
    ndp_status status = ndp_launch_use(&launch, source, false, error);
    if (status == NDP_OK) status = ndp_launch_use(&launch, destination, true, error);
    if (status == NDP_OK)
        status = host ? copy_with_host(&launch, destination, source, host, error)
                      : copy_on_device(&launch, destination, source, error);
    launch.waits |= destination->tensor.device.device_type != kDLCUDA ||
                    source->tensor.device.device_type != kDLCUDA;
    return ndp_launch_end(&launch, status, error);
}

size_t ndp_cuda_fill_width(const void *address, const void *element, size_t size) {
    for (size_t width = 1; width <= sizeof(uint32_t); width *= 2)
        if (size % width == 0 && (uintptr_t)address % width == 0 &&
            !memcmp(element, (const char *)element + width, size - width))
            return width;
    return 0;
}

static ndp_status set(const ndp_array *array, const void *element, size_t width, cu_stream stream,
                      ndp_error *error) {
    const size_t count = (size_t)ndp_nbytes(array) / width;
    union {
        uint8_t byte;
        uint16_t half;
        uint32_t word;
    } value;
    memcpy(&value, element, width);
    switch (width) {
    case 1: return NDP_CU(error, cuMemsetD8Async, address_of(array), value.byte, count, stream);
    case 2: return NDP_CU(error, cuMemsetD16Async, address_of(array), value.half, count, stream);
    default: return NDP_CU(error, cuMemsetD32Async, address_of(array), value.word, count, stream);
    }
}

ndp_status ndp_cuda_fill(ndp_array *destination, const void *element, size_t width,
                         ndp_error *error) {
    if (!destination->size) return NDP_OK;
    ndp_launch launch;
    NDP_TRY(begin(&launch, destination, error));
    ndp_status status = ndp_launch_use(&launch, destination, true, error);
    if (status == NDP_OK)
        status = set(destination, element, width, ndp_stream_handle(launch.device, launch.stream),
                     error);
    return ndp_launch_end(&launch, status, error);
}
