#include "binding/frameworks/jax/xla_handler.h"

#include "binding/frameworks/jax/xla_arguments.h"
#include "copy/copy.h"
#include "cuda/stream.h"
#include "dispatch/call.h"
#include "dispatch/environment.h"

/* ---- Names ---- */

typedef struct published {
    const struct published *next;
    const ndp_op *op;
    size_t length;
    char name[];
} published;

static _Atomic(const published *) buckets[256];

/* A name ends in a digest, so its last two characters spread well. */
static _Atomic(const published *) *bucket_of(const char *name, size_t length) {
    return &buckets[length < 2 ? 0 : (uint8_t)(name[length - 2] * 23 + name[length - 1])];
}

ndp_status ndp_xla_publish(const char *name, const ndp_op *op, ndp_error *error) {
    const size_t length = strlen(name);
    published *entry = malloc(sizeof *entry + length);
    if (!entry) return ndp_out_of_memory(error);
    _Atomic(const published *) *bucket = bucket_of(name, length);
    *entry = (published){atomic_load(bucket), op, length};
    memcpy(entry->name, name, length);
    while (!atomic_compare_exchange_weak(bucket, &entry->next, entry)) continue;
    return NDP_OK;
}

static const ndp_op *find(const ndp_xla_bytes *name) {
    const published *entry = atomic_load(bucket_of(name->data, name->length));
    while (entry &&
           (entry->length != name->length || memcmp(entry->name, name->data, name->length)))
        entry = entry->next;
    return entry ? entry->op : NULL;
}

ndp_keyset ndp_xla_missed_layers(const ndp_op *op) {
    ndp_keyset layers = ndp_with_thread_keys(0) & NDP_LAYER_KEYS & ~NDP_KEY_BIT(NDP_KEY_PROFILE);
    for (ndp_key key = NDP_KEY_FIRST_LAYER; layers >> key; key++) {
        const ndp_registration *chosen = ndp_kernel_for(op, key);
        if (!chosen || !chosen->kernel.boxed) layers &= ~NDP_KEY_BIT(key);
    }
    return layers;
}

/* ---- Buffers ---- */

static int dtype_row(int theirs) {
    switch (theirs) {
#define ROW(name, xla_name, value)                                                                 \
    case value: return NDP_ID_##name;
        NDP_XLA_DTYPES(ROW)
#undef ROW
    default: return -1;
    }
}

static ndp_status borrow(const ndp_xla_buffers *buffers, int type, uint32_t flags, DLDevice device,
                         ndp_loan *loans, ndp_error *error) {
    for (int64_t i = 0; i < buffers->count; i++) {
        const ndp_xla_buffer *buffer = buffers->items[i];
        const int row = buffers->types[i] == type ? dtype_row(buffer->dtype) : -1;
        if (row < 0 || buffer->ndim > NDP_MAX_DIMS)
            return ndp_set_error(error, NDP_TYPE_ERROR,
                                 "XLA passed a buffer whose dtype or rank has no DLPack form");
        const DLTensor tensor = {.data = buffer->data,
                                 .device = device,
                                 .ndim = (int32_t)buffer->ndim,
                                 .dtype = ndp_dtypes[row].dtype,
                                 .shape = buffer->shape};
        NDP_TRY(ndp_loan_describe(&loans[i], &tensor, flags, error));
        if (device.device_type != kDLCPU)
            loans[i].stream = ndp_stream_from_handle(device, ndp_environment_stream(device));
    }
    return NDP_OK;
}

/* ---- A call ---- */

static const ndp_xla_bytes *attribute(const ndp_xla_frame *frame, const char *name) {
    const ndp_xla_attributes *all = &frame->attributes;
    for (int64_t i = 0; i < all->count; i++)
        if (all->types[i] == NDP_XLA_STRING && all->names[i]->length == strlen(name) &&
            !memcmp(all->names[i]->data, name, strlen(name)))
            return all->values[i];
    return NULL;
}

/* XLA has put a written argument's values in its result's buffer, which then stands for it. A
   Python kernel gets a copy, which goes to `*copy` for the caller to release. */
static ndp_status make_writable(ndp_value *arg, ndp_array *result, bool in_python, ndp_array **copy,
                                ndp_error *error) {
    if (arg->tag != NDP_TENSOR || !(arg->as.tensor->flags & NDP_F_READONLY)) return NDP_OK;
    if (result->size && result->tensor.data != arg->as.tensor->tensor.data)
        return ndp_set_error(error, NDP_VALUE_ERROR, "the program's call is malformed");
    arg->as.tensor = result;
    if (!in_python) return NDP_OK;
    const DLTensor *like = &result->tensor;
    const ndp_spec spec = {
        .ndim = like->ndim, .shape = like->shape, .dtype = like->dtype, .device = NDP_CPU};
    NDP_TRY(ndp_spec_allocate(&spec, NULL, copy, error));
    arg->as.tensor = *copy;
    return ndp_copy(*copy, result, 0, error);
}

static ndp_status dispatch(const ndp_op *op, ndp_key backend, bool in_python, ndp_value *args,
                           ndp_loan *results, ndp_error *error) {
    const ndp_signature *signature = &op->schema->signature;
    ndp_array *outputs[NDP_MAX_ARGS], *copies[NDP_MAX_ARGS];
    ndp_status status = NDP_OK;
    for (int32_t i = 0; i < signature->result_count; i++) {
        const ndp_param *result = &signature->results[i];
        outputs[i] = &results[i].array;
        copies[i] = NULL;
        if (status == NDP_OK && (result->flags & NDP_PARAM_ALIAS))
            status = make_writable(&args[result->source], outputs[i], in_python, &copies[i], error);
    }
    status = status == NDP_OK ? ndp_dispatch_into(op, backend, args, outputs, error)
                              : ndp_prefix_error(op, status, error);
    for (int32_t i = 0; i < signature->result_count; i++)
        if (copies[i]) ndp_release(copies[i]);
    return status;
}

/* `loans` are started, one for each operand and then each result. */
static ndp_status run(const ndp_xla_frame *frame, const ndp_op *op, DLDevice device,
                      ndp_loan *loans, ndp_value *args, size_t records, ndp_error *error) {
    const ndp_signature *signature = &op->schema->signature;
    const ndp_key backend = (ndp_key)device.device_type;
    const size_t operands = (size_t)frame->operands.count;
    const ndp_registration *kernel = ndp_kernel_for(op, backend);
    const bool in_python = kernel && kernel->hosted;
    if (in_python && backend != kDLCPU)
        return ndp_set_error(error, NDP_NOT_IMPLEMENTED_ERROR,
                             "%s: under a JAX transform, a Python kernel runs only on the CPU",
                             signature->name);
    ndp_status status =
        borrow(&frame->operands, NDP_XLA_BUFFER_ARG, NDP_F_READONLY, device, loans, error);
    if (status == NDP_OK)
        status = borrow(&frame->results, NDP_XLA_BUFFER_RESULT, 0, device, loans + operands, error);
    /* Python may keep an argument without meaning to, as a traceback does. */
    for (size_t i = 0; in_python && i < operands; i++) loans[i].owner_flags |= NDPY_OWNER_TRANSIENT;
    if (status == NDP_OK &&
        (frame->results.count != signature->result_count ||
         !ndp_xla_link_arguments(args, records, (size_t)signature->arg_count, loans, operands)))
        status = ndp_set_error(error, NDP_VALUE_ERROR, "the program's call is malformed");
    if (status != NDP_OK) return ndp_prefix_error(op, status, error);

    NDP_TRY(dispatch(op, backend, in_python, args, loans + operands, error));
    for (size_t i = 0; i < operands + (size_t)signature->result_count; i++)
        if (NDP_UNLIKELY(loans[i].array.storage) && ndp_use_count(&loans[i].array) > 1)
            return ndp_set_error(error, NDP_BUFFER_ERROR,
                                 "%s: the kernel kept a tensor past its call, but XLA reuses that "
                                 "memory; keep a copy instead",
                                 signature->name);
    return NDP_OK;
}

static ndp_status execute(const ndp_xla_frame *frame, DLDevice device, ndp_error *error) {
    const ndp_xla_bytes *name = attribute(frame, "operator");
    const ndp_xla_bytes *packed = attribute(frame, "arguments");
    if (!name || !packed)
        return ndp_set_error(error, NDP_VALUE_ERROR, "ndport: the program's call is malformed");
    const ndp_op *op = find(name);
    if (!op)
        return ndp_set_error(error, NDP_NOT_IMPLEMENTED_ERROR,
                             "%.*s is not an operator that this process has traced; load its "
                             "library, and call its register_jax()",
                             (int)(name->length < 200 ? name->length : 200), name->data);

    /* XLA's threads have small stacks, so only the usual call goes on ours. */
    struct {
        ndp_loan loans[8];
        ndp_value args[32];
    } usual;
    const size_t count = (size_t)(frame->operands.count + frame->results.count);
    const size_t records = packed->length / sizeof(ndp_value);
    const size_t size = count * sizeof(ndp_loan) + records * sizeof(ndp_value);
    ndp_loan *loans = size <= sizeof usual ? (ndp_loan *)&usual : malloc(size);
    if (!loans) return ndp_out_of_memory(error);
    ndp_value *args = memcpy(loans + count, packed->data, records * sizeof(ndp_value));
    for (size_t i = 0; i < count; i++) ndp_loan_init(&loans[i]);
    const ndp_status status = run(frame, op, device, loans, args, records, error);
    for (size_t i = 0; i < count; i++) ndp_loan_end(&loans[i]);
    if (size > sizeof usual) free(loans);
    return status;
}

/* ---- Entry points ---- */

NDP_COLD static ndp_xla_error *fail(const ndp_xla_frame *frame, ndp_status status,
                                    const char *message) {
    ndp_xla_error_request request = {{sizeof request, NULL}, message, NDP_XLA_INVALID_ARGUMENT};
    if (status == NDP_MEMORY_ERROR) request.code = NDP_XLA_RESOURCE_EXHAUSTED;
    if (status == NDP_INDEX_ERROR) request.code = NDP_XLA_OUT_OF_RANGE;
    if (status == NDP_NOT_IMPLEMENTED_ERROR) request.code = NDP_XLA_UNIMPLEMENTED;
    if (status == NDP_RUNTIME_ERROR) request.code = NDP_XLA_INTERNAL;
    return frame->api->make_error(&request);
}

/* XLA calls a handler once, when it is registered, only to ask about it. */
static bool asks_to_run(const ndp_xla_frame *frame) {
    ndp_xla_extension *extension = frame->head.extensions;
    while (extension && extension->type != NDP_XLA_METADATA) extension = extension->next;
    if (!extension) return frame->stage == NDP_XLA_EXECUTE;
    ndp_xla_metadata *metadata = ((ndp_xla_metadata_request *)extension)->metadata;
    metadata->version =
        (ndp_xla_version){{sizeof metadata->version, NULL}, NDP_XLA_MAJOR, NDP_XLA_MINOR};
    metadata->traits = 0;
    return false;
}

static ndp_xla_error *handle(const ndp_xla_frame *frame, DLDevice device) {
    ndp_error error;
    const ndp_status status = execute(frame, device, &error);
    return status == NDP_OK ? NULL : fail(frame, status, error.message);
}

ndp_xla_error *ndp_xla_cpu_handler(ndp_xla_frame *frame) {
    return asks_to_run(frame) ? handle(frame, NDP_CPU) : NULL;
}

ndp_xla_error *ndp_xla_cuda_handler(ndp_xla_frame *frame) {
    if (!asks_to_run(frame)) return NULL;
    if (frame->api->head.size < sizeof *frame->api)
        return fail(frame, NDP_NOT_IMPLEMENTED_ERROR,
                    "ndport: this jaxlib does not say which GPU a call is on; upgrade it");
    ndp_xla_stream_request stream = {{sizeof stream, NULL}, frame->context, NULL};
    ndp_xla_device_request gpu = {{sizeof gpu, NULL}, frame->context, 0};
    ndp_xla_error *error = frame->api->get_stream(&stream);
    if (error || (error = frame->api->get_device(&gpu))) return error;
    const ndp_environment environment = {{kDLCUDA, gpu.ordinal}, stream.stream, NULL, NULL};
    const ndp_environment *outer = ndp_environment_swap(&environment);
    error = handle(frame, environment.device);
    ndp_environment_swap(outer);
    return error;
}
