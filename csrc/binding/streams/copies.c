/* Copies in which either side is not the CPU's. The device only ever moves dense bytes: strides,
   broadcasts and casts are done on the host, or refused. */
#include "binding/streams/copies.h"

#include "core/layout.h"
#include "core/view.h"
#include "cuda/allocate.h"
#include "cuda/transfer.h"

#define WAY_OUT                                                                                    \
    "; do that with the array's own framework (torch's contiguous() or to(), say), or on the host"

typedef enum method { ON_HOST, DIRECT, STAGED_UPLOAD, STAGED_DOWNLOAD } method;

static bool on_device(const ndp_array *array) {
    return !ndp_device_has(array->tensor.device, NDP_HOST_READABLE);
}

static ndp_status wait_for_host(const ndp_array *array, ndp_error *error) {
    const DLDevice device = array->tensor.device;
    return ndp_is_cuda(device) ? ndp_stream_wait(device, ndp_array_stream(array), error) : NDP_OK;
}

int ndpy_host_access(const ndp_array *array, const char *name) {
    ndp_error error;
    ndp_status status = ndp_check_host_readable(array, name, &error);
    if (status == NDP_OK && ndp_is_cuda(array->tensor.device)) {
        PyThreadState *state = PyEval_SaveThread();
        status = wait_for_host(array, &error);
        PyEval_RestoreThread(state);
    }
    return status ? ndpy_raise(&error) : 0;
}

static ndp_status check_reachable(const ndp_array *array, const char *name, ndp_error *error) {
    return ndp_is_cuda(array->tensor.device) ? ndp_check_has_storage(array, name, error)
                                             : ndp_check_host_readable(array, name, error);
}

/* As NumPy does, it drops leading axes of size 1 that the destination lacks. */
static ndp_status broadcast(const ndp_array *source, const ndp_array *destination, ndp_loan *view,
                            ndp_error *error) {
    ndp_loan_borrow(view, source);
    int32_t spare = 0;
    while (source->tensor.ndim - spare > destination->tensor.ndim && view->shape[spare] == 1)
        spare++;
    view->array.tensor.ndim -= spare;
    ndp_copy_dims(view->array.tensor.ndim, view->shape, view->strides, source->tensor.shape + spare,
                  source->tensor.strides + spare);
    return ndp_view_broadcast(view, destination->tensor.ndim, destination->tensor.shape, error);
}

static bool same_elements(const ndp_array *a, const ndp_array *b) {
    return ndp_dtype_equal(a->tensor.dtype, b->tensor.dtype) &&
           !((a->flags ^ b->flags) & NDP_F_PADDED) && !((a->flags | b->flags) & NDP_F_RAW);
}

static bool same_dense_layout(const ndp_array *a, const ndp_array *b) {
    for (int32_t axis = 0; axis < a->tensor.ndim; axis++)
        if (a->tensor.shape[axis] != 1 && a->tensor.strides[axis] != b->tensor.strides[axis])
            return false;
    return ndp_is_dense(a);
}

static bool owns_last_byte(const ndp_array *array) {
    return array->size % 8 * ndp_array_bits(array) % 8 == 0 || ndp_is_whole_allocation(array);
}

static ndp_status check_dense(const ndp_array *array, const char *name, ndp_error *error) {
    if (!on_device(array) || (!(array->flags & NDP_F_RAW) && ndp_is_dense(array))) return NDP_OK;
    return ndp_set_error(error, NDP_BUFFER_ERROR,
                         "the %s on %s has shape %s and strides %s, and ndport copies only dense "
                         "data there; make it contiguous with its own framework first",
                         name, ndp_device_text(array->tensor.device).text,
                         ndp_shape_text(array->tensor.ndim, array->tensor.shape).text,
                         ndp_shape_text(array->tensor.ndim, array->tensor.strides).text);
}

static ndp_status refuse_on_device(const ndp_array *destination, const ndp_array *source,
                                   ndp_error *error) {
    const ndp_text device = ndp_device_text(destination->tensor.device);
    if (!ndp_dtype_equal(destination->tensor.dtype, source->tensor.dtype))
        return ndp_set_error(error, NDP_BUFFER_ERROR, "ndport cannot cast %s to %s on %s" WAY_OUT,
                             ndp_dtype_text(source->tensor.dtype).text,
                             ndp_dtype_text(destination->tensor.dtype).text, device.text);
    return ndp_set_error(error, NDP_BUFFER_ERROR, "ndport cannot %s data on %s" WAY_OUT,
                         !same_elements(destination, source) ? "pack or unpack"
                         : source->size != destination->size ? "broadcast"
                                                             : "change the strides of",
                         device.text);
}

static ndp_status choose(const ndp_array *destination, const ndp_array *source, method *out,
                         ndp_error *error) {
    *out = ON_HOST;
    NDP_TRY(check_reachable(destination, "the destination", error));
    NDP_TRY(check_reachable(source, "the source", error));
    if (!on_device(destination) && !on_device(source)) return NDP_OK;
    NDP_TRY(ndp_check_writable(destination, "the destination", error));
    ndp_loan spread;
    NDP_TRY(broadcast(source, destination, &spread, error));
    *out = DIRECT;
    if (!destination->size) return NDP_OK;
    NDP_TRY(check_dense(destination, "destination", error));
    NDP_TRY(check_dense(source, "source", error));
    if (on_device(destination) && !owns_last_byte(destination))
        return ndp_set_error(error, NDP_BUFFER_ERROR,
                             "the destination on %s ends inside a byte that may hold other %s "
                             "elements; copy a whole number of bytes",
                             ndp_device_text(destination->tensor.device).text,
                             ndp_dtype_text(destination->tensor.dtype).text);
    if (same_elements(destination, source) && same_dense_layout(destination, &spread.array) &&
        owns_last_byte(destination))
        return NDP_OK;
    *out = on_device(source) ? STAGED_DOWNLOAD : STAGED_UPLOAD;
    return on_device(source) && on_device(destination)
               ? refuse_on_device(destination, source, error)
               : NDP_OK;
}

/* Host memory laid out as the dense array `model`, or as one element of it. */
static ndp_status stage(const ndp_array *model, bool one_element, ndp_array **out,
                        ndp_error *error) {
    uint8_t order[NDP_MAX_DIMS];
    ndp_dim_order(model, order);
    const ndp_spec spec = {.ndim = one_element ? 0 : model->tensor.ndim,
                           .shape = model->tensor.shape,
                           .dtype = model->tensor.dtype,
                           .device = NDP_CPU,
                           .dim_order = order,
                           .flags = model->flags & NDP_F_PADDED,
                           .zeroed = model->tensor.dtype.bits < 8};
    return ndp_spec_allocate(&spec, NULL, out, error);
}

/* Sets `*filled` unless the driver has no way to repeat this element. */
static ndp_status fill(ndp_array *destination, const ndp_array *source, uint32_t options,
                       bool *filled, ndp_error *error) {
    ndp_array *element;
    NDP_TRY(stage(destination, true, &element, error));
    ndp_status status = ndp_copy(element, source, options, error);
    const void *bytes = element->tensor.data;
    const size_t width =
        status ? 0
               : ndp_cuda_fill_width(destination->tensor.data, bytes, (size_t)ndp_nbytes(element));
    if (width) status = ndp_cuda_fill(destination, bytes, width, error);
    *filled = width;
    ndp_release(element);
    return status;
}

static ndp_status upload(ndp_array *destination, const ndp_array *source, uint32_t options,
                         ndp_error *error) {
    NDP_TRY(wait_for_host(source, error));
    bool filled = false;
    if (source->size == 1 && ndp_array_bits(destination) % 8 == 0)
        NDP_TRY(fill(destination, source, options, &filled, error));
    if (filled) return NDP_OK;
    ndp_array *staged;
    NDP_TRY(stage(destination, false, &staged, error));
    ndp_status status = ndp_copy(staged, source, options, error);
    if (status == NDP_OK) status = ndp_cuda_transfer(destination, staged, error);
    ndp_release(staged);
    return status;
}

static ndp_status download(ndp_array *destination, ndp_array *source, uint32_t options,
                           ndp_error *error) {
    NDP_TRY(wait_for_host(destination, error));
    ndp_array *staged;
    NDP_TRY(stage(source, false, &staged, error));
    ndp_status status = ndp_cuda_transfer(staged, source, error);
    if (status == NDP_OK) status = ndp_copy(destination, staged, options, error);
    ndp_release(staged);
    return status;
}

static ndp_status run(method how, ndp_array *destination, ndp_array *source, uint32_t options,
                      ndp_error *error) {
    switch (how) {
    case DIRECT: return ndp_cuda_transfer(destination, source, error);
    case STAGED_UPLOAD: return upload(destination, source, options, error);
    case STAGED_DOWNLOAD: return download(destination, source, options, error);
    default:
        NDP_TRY(wait_for_host(source, error));
        NDP_TRY(wait_for_host(destination, error));
        return ndp_copy(destination, source, options, error);
    }
}

int ndpy_device_copy(ndp_array *destination, const ndp_array *source, uint32_t options,
                     void (*commit)(ndp_loan *source)) {
    ndp_error error;
    method how;
    if (choose(destination, source, &how, &error)) return ndpy_raise(&error);
    /* The device may read on after we return, so the source is held: a loan's hold moves to new
       storage, and a capsule can no longer be given back. */
    ndp_array *held = (ndp_array *)source;
    if ((how == DIRECT || ndp_is_cuda(source->tensor.device)) && (source->flags & NDP_F_LOAN))
        commit((ndp_loan *)held);
    PyThreadState *state = PyEval_SaveThread();
    const ndp_status status = run(how, destination, held, options, &error);
    PyEval_RestoreThread(state);
    return status ? ndpy_raise(&error) : 0;
}
