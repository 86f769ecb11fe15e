#include "binding/devices/call.h"

#include "binding/devices/origin.h"
#include "cuda/allocate.h"
#include "dispatch/environment.h"

/* A result must not remember a framework's stream, which may be destroyed before it is. */
static ndp_status allocate_ours(ndp_device_call *call, const ndp_spec *spec, ndp_array **out,
                                ndp_error *error) {
    ndp_array *array;
    NDP_TRY(ndp_device_allocate(spec, call->launch.stream, &array, error));
    array->storage->stream = call->home;
    const ndp_status status = ndp_launch_use(&call->launch, array, true, error);
    if (status == NDP_OK)
        *out = array;
    else
        ndp_release(array);
    return status;
}

/* On the calling thread, with or without the GIL. */
static ndp_status allocate(void *context, const DLTensor *prototype, ndp_array **out,
                           ndp_error *error) {
    ndp_device_call *call = context;
    const ndp_spec spec = {.ndim = prototype->ndim,
                           .shape = prototype->shape,
                           .dtype = prototype->dtype,
                           .device = prototype->device};
    return call->table ? ndp_table_allocate(call->table, &spec, call->launch.stream, out, error)
                       : allocate_ours(call, &spec, out, error);
}

/* A reader leaves in a foreign loan the current stream of its framework, where that is known. */
static int follow_first(ndp_device_call *call, PyObject *first, const ndp_loan *loan,
                        void **stream) {
    ndpy_kind kind = {.family = NDPY_FAMILY_NDPORT};
    if (first && ndpy_kind_of(Py_TYPE(first), &kind) < 0) return -1;
    if (kind.family != NDPY_FAMILY_NDPORT) {
        const DLPackExchangeAPI *table = ndpy_table_of(kind);
        if (table && table->managed_tensor_allocator) call->table = table;
        if (loan && loan->stream) *stream = loan->stream;
        return 0;
    }
    /* A layer or a Python kernel passes on NDArrays, and the outer call's framework still rules. */
    const ndp_environment *outer = ndp_environment_for(call->environment.device);
    if (outer && outer->allocate == allocate) {
        const ndp_device_call *outer_call = outer->context;
        if (outer_call->launch.stream != *stream) return 0;
        call->table = outer_call->table;
        call->home = outer_call->home;
    }
    return 0;
}

int ndp_device_call_begin(ndp_device_call *call, DLDevice device, PyObject *first, int count,
                          PyObject *const *objects, ndp_loan *const *loans, const bool *written) {
    void *stream = ndp_stream_current(device);
    *call = (ndp_device_call){.environment = {device, NULL, allocate, call}, .home = stream};
    if (follow_first(call, first, count && objects[0] == first ? loans[0] : NULL, &stream) < 0)
        return -1;
    call->environment.stream = ndp_stream_handle(device, stream);

    ndp_error error;
    ndp_status status = ndp_launch_begin(&call->launch, device, stream, &error);
    if (status != NDP_OK) return ndpy_raise(&error);
    for (int i = 0; i < count && status == NDP_OK; i++) {
        status = ndp_launch_use(&call->launch, &loans[i]->array, written[i], &error);
        if (status == NDP_OK && written[i]) ndpy_origin_forget(&loans[i]->array);
    }
    if (status != NDP_OK) {
        ndp_launch_end(&call->launch, status, NULL);
        return ndpy_raise(&error);
    }
    call->chosen_before = stream;
    ndp_stream_swap(device, &call->chosen_before, NULL); /* does nothing where there are none */
    return 0;
}

int ndp_device_call_end(ndp_device_call *call, bool ok) {
    ndp_error error;
    ndp_stream_swap(call->launch.device, &call->chosen_before, NULL);
    return ndp_launch_end(&call->launch, NDP_OK, &error) && ok ? ndpy_raise(&error) : 0;
}
