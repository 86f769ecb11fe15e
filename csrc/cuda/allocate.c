#include "cuda/allocate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/managed.h"
#include "core/memory.h"
#include "cuda/reaper.h"
#include "cuda/stream.h"

/* What the driver promises of device memory. */
enum { DEVICE_ALIGNMENT = 256 };

/* Held by its storage, and by our queued or captured work on it: the driver does not promise to
   wait for that before it frees. */
typedef struct block {
    ndp_chore freeing, unpinning;
    _Atomic uint32_t holds;
    DLDeviceType type;
    void *base;
} block;

static void free_block(ndp_chore *chore) {
    block *self = (block *)chore;
    if (self->type == kDLCUDAHost)
        ndp_cu.cuMemFreeHost(self->base);
    else
        ndp_cu.cuMemFree((uintptr_t)self->base);
    free(self);
}

static void release_block(void *context, void *data) {
    (void)data;
    block *self = context;
    if (ndp_count_down(&self->holds)) ndp_reaper_submit(&self->freeing);
}

static void unpin_block(ndp_chore *chore) {
    release_block((char *)chore - offsetof(block, unpinning), NULL);
}

static ndp_status ask_driver(block *self, size_t nbytes, ndp_error *error) {
    if (self->type == kDLCUDAHost)
        return NDP_CU(error, cuMemHostAlloc, &self->base, nbytes, NDP_CU_HOST_PORTABLE);
    cu_address address;
    NDP_TRY(self->type == kDLCUDA
                ? NDP_CU(error, cuMemAlloc, &address, nbytes)
                : NDP_CU(error, cuMemAllocManaged, &address, nbytes, NDP_CU_ATTACH_GLOBAL));
    self->base = (void *)(uintptr_t)address;
    return NDP_OK;
}

/* Any context can pin memory, and a new one would take hundreds of megabytes of its GPU. */
static ndp_status context_for(DLDevice device, cu_context *out, ndp_error *error) {
    if (device.device_type == kDLCUDAHost && !device.device_id)
        device.device_id = ndp_cuda_gpu_in_use();
    return ndp_cuda_context(device, out, error);
}

static ndp_status obtain(block *self, DLDevice device, size_t nbytes, ndp_error *error) {
    bool pushed;
    NDP_TRY(context_for(device, &self->freeing.context, error));
    NDP_TRY(ndp_reaper_start(error));
    NDP_TRY(ndp_cuda_enter_context(self->freeing.context, &pushed, error));
    cu_enum mode;
    ndp_status status = ndp_cuda_relax(&mode, error);
    if (status == NDP_OK) {
        status = ask_driver(self, nbytes, error);
        if (status == NDP_MEMORY_ERROR) {
            ndp_reaper_drain();
            status = ask_driver(self, nbytes, error);
        }
        ndp_cuda_unrelax(mode);
    }
    ndp_cuda_leave(pushed);
    if (status != NDP_MEMORY_ERROR) return status;
    return ndp_set_error(error, NDP_MEMORY_ERROR, "cannot allocate %zu bytes on %s", nbytes,
                         ndp_device_text(device).text);
}

static ndp_status new_block(const ndp_spec *spec, size_t nbytes, ndp_owner *owner,
                            ndp_error *error) {
    const size_t alignment =
        spec->alignment > NDP_DEFAULT_ALIGNMENT ? spec->alignment : NDP_DEFAULT_ALIGNMENT;
    const bool aligned = ndp_is_cuda(spec->device) && alignment <= DEVICE_ALIGNMENT;
    block *self = malloc(sizeof *self);
    if (!self) return ndp_out_of_memory(error);
    *self = (block){.freeing.run = free_block,
                    .unpinning.run = unpin_block,
                    .holds = 1,
                    .type = spec->device.device_type};
    const ndp_status status =
        obtain(self, spec->device, nbytes + (aligned ? 0 : alignment - 1), error);
    if (status == NDP_OK)
        *owner = (ndp_owner){release_block, self, ndp_align_up(self->base, alignment)};
    else
        free(self);
    return status;
}

static ndp_status hold_for(block *self, const ndp_cuda_queue *queue, ndp_error *error) {
    self->holds = 2;
    const ndp_status status = ndp_reaper_submit_after(&self->unpinning, queue, error);
    if (status != NDP_OK) self->holds = 1;
    return status;
}

static ndp_status set_to_zero(const ndp_loan *loan, size_t nbytes, const ndp_cuda_queue *queue,
                              ndp_error *error) {
    NDP_TRY(ndp_cuda_check_usable(queue, error));
    NDP_TRY(NDP_CU(error, cuMemsetD8Async, (uintptr_t)loan->owner.data, 0, nbytes, queue->handle));
    const ndp_status status = queue->graph ? NDP_OK : hold_for(loan->owner.context, queue, error);
    if (status != NDP_OK) ndp_cuda_wait(queue, NULL);
    return status;
}

/* A replay uses the addresses that were captured, long after an intermediate result was dropped. */
static ndp_status prepare(const ndp_loan *loan, size_t zeroed_bytes, ndp_error *error) {
    ndp_cuda_queue queue;
    NDP_TRY(ndp_cuda_open(&queue, loan->array.tensor.device, loan->stream, error));
    ndp_status status = queue.graph ? hold_for(loan->owner.context, &queue, error) : NDP_OK;
    if (status == NDP_OK && zeroed_bytes) status = set_to_zero(loan, zeroed_bytes, &queue, error);
    ndp_cuda_close(&queue);
    return status;
}

static ndp_status fill_loan(const ndp_spec *spec, ndp_loan *loan, ndp_error *error) {
    const size_t nbytes = (size_t)ndp_nbytes(&loan->array);
    cu_context unused;
    if (!nbytes) return context_for(spec->device, &unused, error);
    NDP_TRY(new_block(spec, nbytes, &loan->owner, error));
    if (ndp_is_cuda(spec->device)) return prepare(loan, spec->zeroed ? nbytes : 0, error);
    if (spec->zeroed) memset(loan->owner.data, 0, nbytes);
    return NDP_OK;
}

ndp_status ndp_device_allocate(const ndp_spec *spec, void *stream, ndp_array **out,
                               ndp_error *error) {
    const DLDevice device = spec->device;
    if (device.device_type == kDLCPU || (spec->flags & NDP_F_PLACEHOLDER))
        return ndp_spec_allocate(spec, NULL, out, error);
    if (!ndp_is_cuda(device) && device.device_type != kDLCUDAHost)
        return ndp_set_error(error, NDP_BUFFER_ERROR,
                             "ndport cannot allocate on %s, only on cpu, cuda, cuda_host and "
                             "cuda_managed; make the array with a framework for that device",
                             ndp_device_text(device).text);
    ndp_loan loan;
    NDP_TRY(ndp_spec_describe(spec, &loan, error));
    if (spec->alignment && !ndp_is_power_of_two(spec->alignment))
        return ndp_set_error(error, NDP_VALUE_ERROR, "align is %zu, expected a power of two",
                             spec->alignment);
    if (ndp_is_cuda(device)) loan.stream = stream ? stream : ndp_stream_current(device);
    loan.owner.data = NULL;
    ndp_status status = fill_loan(spec, &loan, error);
    if (status == NDP_OK) status = ndp_spec_wrap(spec, &loan, loan.owner.data, out, error);
    ndp_loan_end(&loan);
    return status;
}

bool ndp_hold_block(const ndp_array *array, ndp_owner *out) {
    if (!array->storage || array->storage->owner.release != release_block) return false;
    *out = array->storage->owner;
    ndp_count_up(&((block *)out->context)->holds);
    return true;
}

bool ndp_is_whole_allocation(const ndp_array *array) {
    const ndp_storage *storage = array->storage;
    if (!storage || storage->owner.release != release_block) return false;
    const ndp_array *root = (const ndp_array *)(storage + 1);
    return array->tensor.data == storage->base &&
           array->size * ndp_array_bits(array) == root->size * ndp_array_bits(root);
}

static void take_message(void *error, const char *kind, const char *message) {
    (void)kind;
    ndp_error_format(error, NDP_MEMORY_ERROR, "%s", message ? message : "out of memory");
}

static bool is_as_asked(const ndp_array *array, const DLTensor *asked) {
    const DLTensor *given = &array->tensor;
    return ndp_device_equal(given->device, asked->device) && given->ndim == asked->ndim &&
           ndp_dtype_equal(given->dtype, asked->dtype) &&
           !memcmp(given->shape, asked->shape, (size_t)asked->ndim * sizeof(int64_t)) &&
           !ndp_flags(array) && ndp_is_contiguous(array, 'C');
}

ndp_status ndp_table_allocate(const DLPackExchangeAPI *table, const ndp_spec *spec, void *stream,
                              ndp_array **out, ndp_error *error) {
    ndp_loan asked, given;
    NDP_TRY(ndp_spec_describe(spec, &asked, error));
    DLManagedTensorVersioned *managed = NULL;
    ndp_error reported;
    reported.status = NDP_OK;
    if (table->managed_tensor_allocator(&asked.array.tensor, &managed, &reported, take_message) ||
        !managed)
        return ndp_set_error(error, NDP_MEMORY_ERROR,
                             "the framework could not allocate %" PRId64 " bytes on %s: %s",
                             ndp_nbytes(&asked.array), ndp_device_text(spec->device).text,
                             reported.status == NDP_OK ? "it gave no reason" : reported.message);
    ndp_loan_init(&given);
    ndp_status status = ndp_managed_describe(&given, managed, true, error);
    ndp_managed_take(&given, managed, true);
    if (status == NDP_OK && !is_as_asked(&given.array, &asked.array.tensor))
        status = ndp_set_error(error, NDP_BUFFER_ERROR,
                               "the framework's allocator did not give a writable, contiguous %s "
                               "array of shape %s on %s",
                               ndp_dtype_text(spec->dtype).text,
                               ndp_shape_text(spec->ndim, spec->shape).text,
                               ndp_device_text(spec->device).text);
    given.stream = stream;
    given.owner_flags |= NDP_OWNER_STREAM_ORDERED;
    if (status == NDP_OK) status = ndp_array_from_loan(&given, out, error);
    ndp_loan_end(&given);
    return status;
}
