#include "binding/exchange.h"

#include "binding/capsule.h"
#include "binding/devices/devices.h"
#include "binding/numpy_arrays.h"
#include "copy/copy.h"
#include "core/layout.h"
#include "core/managed.h"
#include "core/memory.h"
#include "cuda/driver.h"
#include "cuda/stream.h"

/* Below this many elements, dropping the GIL costs more than other threads gain. */
enum { GIL_FREE_SIZE = 1 << 14 };

void (*_Atomic ndpy_copy_observer)(const ndp_array *copy, const char *reason);

int ndpy_permit_copy(const ndpy_needs *needs, const char *reason) {
    if (needs->copy != NDPY_COPY_NEVER) return 0;
    PyErr_Format(ndpy_copy_required_error,
                 "copy=False, but a copy is needed: %s; copy=None allows it", reason);
    return -1;
}

void ndpy_report_copy(const ndp_array *copy, const char *reason) {
    void (*observer)(const ndp_array *, const char *) = ndpy_copy_observer;
    if (observer) observer(copy, reason);
}

int ndpy_check_implicit_cast(DLDataType from, DLDataType to) {
    const ndp_kind source = ndp_dtype_kind(from), target = ndp_dtype_kind(to);
    const bool integers = target == NDP_KIND_UINT && source == NDP_KIND_INT;
    if (target >= source || integers) return 0;
    PyErr_Format(PyExc_TypeError,
                 "dtype=%s would lose what kind of number a %s is; astype() casts regardless",
                 ndp_dtype_text(to).text, ndp_dtype_text(from).text);
    return -1;
}

int ndpy_allocate(const ndp_spec *spec, ndp_array **out) {
    ndp_error error;
    const bool on_host = spec->device.device_type == kDLCPU || (spec->flags & NDP_F_PLACEHOLDER);
    if (NDP_LIKELY(on_host))
        return ndp_spec_allocate(spec, NULL, out, &error) ? ndpy_raise(&error) : 0;
    PyThreadState *state = PyEval_SaveThread();
    const ndp_status status = ndpy_device_allocate(spec, out, &error);
    PyEval_RestoreThread(state);
    return status ? ndpy_raise(&error) : 0;
}

int ndpy_copy(ndp_array *destination, const ndp_array *source, uint32_t options) {
    if (NDP_UNLIKELY(destination->tensor.device.device_type != kDLCPU ||
                     source->tensor.device.device_type != kDLCPU))
        return ndpy_device_copy(destination, source, options);
    ndp_error error;
    PyThreadState *state = destination->size >= GIL_FREE_SIZE ? PyEval_SaveThread() : NULL;
    const ndp_status status = ndp_copy(destination, source, options, &error);
    if (state) PyEval_RestoreThread(state);
    return status ? ndpy_raise(&error) : 0;
}

int ndpy_duplicate(const ndp_array *source, ndp_spec *spec, uint32_t options, ndp_array **out) {
    spec->ndim = source->tensor.ndim;
    spec->shape = source->tensor.shape;
    spec->flags |= source->flags & NDP_F_PLACEHOLDER;
    /* The engine leaves the spare bits of a last byte alone, and pickles should not vary. */
    spec->zeroed = spec->dtype.bits < 8 && !(spec->flags & NDP_F_PADDED) &&
                   (source->size % 8 * spec->dtype.bits * spec->dtype.lanes) % 8 != 0;
    if (ndpy_allocate(spec, out) < 0) return -1;
    if ((source->flags & NDP_F_PLACEHOLDER) || ndpy_copy(*out, source, options) == 0) return 0;
    ndp_release(*out);
    return -1;
}

void ndpy_copy_order(const ndp_array *source, char order, uint8_t *dim_order) {
    const int32_t ndim = source->tensor.ndim;
    if (!order && !ndp_is_dense_in(source, NULL) && ndp_is_dense(source)) {
        ndp_dim_order(source, dim_order);
        return;
    }
    for (int32_t i = 0; i < ndim; i++) dim_order[i] = (uint8_t)(order == 'F' ? ndim - 1 - i : i);
}

DLDevice ndpy_copy_device(const ndp_array *source) {
    if (source->tensor.device.device_type == kDLCUDAManaged && !ndp_cuda_is_absent())
        return source->tensor.device;
    return ndp_device_has(source->tensor.device, NDP_HOST_READABLE) ? NDP_CPU
                                                                    : source->tensor.device;
}

static bool is_packed(const ndp_array *array) {
    return array->tensor.dtype.bits < 8 && !(array->flags & NDP_F_PADDED);
}

static const char *target_obstacle(const ndp_array *array, ndpy_family family) {
    const bool on_host = ndp_device_has(array->tensor.device, NDP_HOST_READABLE);
    switch (family) {
    case NDPY_FAMILY_NUMPY:
        return is_packed(array) ? "the data is packed, and NumPy gives each element a byte" : NULL;
    case NDPY_FAMILY_JAX:
        if (array->tensor.dtype.bits < 8) return "JAX cannot share data of fewer than 8 bits";
        if (!ndp_is_dense(array)) return "JAX cannot share strides with gaps, repeats or reversals";
        if (!ndp_is_aligned(array, on_host ? NDP_DEFAULT_ALIGNMENT : 16))
            return "the data is not aligned as JAX needs (64 bytes on the host)";
        return NULL;
    case NDPY_FAMILY_TORCH:
    case NDPY_FAMILY_TABLE: /* nothing shows that another library is more careful than torch */
        if (array->flags & NDP_F_READONLY)
            return "the memory is read-only, and the target would make it writable "
                   "(assume_writable=True shares it)";
        if (ndp_has_negative_stride(array)) return "the target cannot take a negative stride";
        if (!ndp_is_aligned(array, ndp_dtype_alignment(array->tensor.dtype)))
            return "the data is not aligned to its item size";
        return array->flags & NDP_F_PADDED ? "the data is padded, and the target packs it" : NULL;
    default: return NULL;
    }
}

const char *ndpy_obstacle(const ndp_loan *loan, const ndpy_needs *needs) {
    const ndp_array *array = &loan->array;
    if (needs->dtype.lanes && !ndp_dtype_equal(needs->dtype, array->tensor.dtype))
        return "the dtype differs";
    if (needs->has_device && !ndp_device_equal(needs->device, array->tensor.device))
        return "the device differs";
    if (needs->packed && (array->flags & NDP_F_PADDED)) return "the data is padded";
    if (NDP_UNLIKELY(array->flags & NDP_F_RAW))
        return array->flags & NDP_F_SWAPPED ? "the byte order is not this machine's"
                                            : "a byte stride is not a multiple of the item size";
    if (needs->order && !ndp_is_contiguous(array, needs->order))
        return "the data is not contiguous in the order asked for";
    if (needs->alignment && !ndp_is_aligned(array, needs->alignment))
        return "the data is not aligned as asked for";
    const char *reason = array->size ? target_obstacle(array, needs->target.family) : NULL;
    if (reason || needs->copy != NDPY_COPY_ALWAYS) return reason;
    const bool own_copy = (array->flags & (NDP_F_COPIED | NDP_F_READONLY)) == NDP_F_COPIED &&
                          ndp_is_aligned(array, NDP_DEFAULT_ALIGNMENT);
    return own_copy ? NULL : "copy=True";
}

static int check_target(const ndp_array *array, const ndpy_needs *needs) {
    const DLDataType dtype = needs->dtype.lanes ? needs->dtype : array->tensor.dtype;
    ndp_error error;
    if (needs->target.family <= NDPY_FAMILY_NDPORT) return 0;
    if (NDP_UNLIKELY(array->flags & NDP_F_PLACEHOLDER) && ndp_check_has_storage(array, "x", &error))
        return ndpy_raise(&error);
    switch (needs->target.family) {
    case NDPY_FAMILY_NUMPY:
        if (!ndpy_numpy_dtype(dtype)) return -1;
        return array->tensor.device.device_type == kDLCPU ? 0 : ndpy_host_access(array, "x");
    case NDPY_FAMILY_TORCH: return ndpy_check_torch_dtype(dtype);
    case NDPY_FAMILY_JAX: return ndpy_check_jax_dtype(dtype);
    default: return 0;
    }
}

/* ml_dtypes pads, and JAX is reached through it. Otherwise a copy is padded only if its source is.
 */
static bool copy_is_padded(const ndp_array *source, const ndpy_needs *needs, DLDataType dtype) {
    const ndpy_family family = needs->target.family;
    if (family == NDPY_FAMILY_NUMPY || family == NDPY_FAMILY_JAX) return true;
    return family <= NDPY_FAMILY_NDPORT && !needs->packed && (source->flags & NDP_F_PADDED) &&
           ndp_dtype_equal(dtype, source->tensor.dtype);
}

int ndpy_replace_with_copy(ndp_loan *loan, const ndpy_needs *needs, const char *reason) {
    const ndp_array *source = &loan->array;
    uint8_t dim_order[NDP_MAX_DIMS];
    ndp_spec spec = {.dtype = needs->dtype.lanes ? needs->dtype : source->tensor.dtype,
                     .device = needs->has_device ? needs->device : ndpy_copy_device(source),
                     .dim_order = dim_order,
                     .alignment = needs->alignment};
    if (ndpy_check_implicit_cast(source->tensor.dtype, spec.dtype) < 0 ||
        ndpy_permit_copy(needs, reason) < 0)
        return -1;
    if (ndp_is_cuda(spec.device) && ndp_cuda_is_absent()) {
        /* The array API has an exchange fail with BufferError, whatever the obstacle. */
        PyErr_Format(PyExc_BufferError, "cannot copy to %s, as the CUDA driver could not be loaded",
                     ndp_device_text(spec.device).text);
        return -1;
    }
    spec.flags = copy_is_padded(source, needs, spec.dtype) ? NDP_F_PADDED : 0;
    ndpy_copy_order(source, needs->order, dim_order);
    ndp_array *copy;
    if (ndpy_duplicate(source, &spec, NDP_COPY_CHECK_RANGE, &copy) < 0) return -1;
    ndpy_report_copy(copy, reason);
    ndpy_capsule_commit(loan);
    ndpy_loan_end(loan);
    ndp_loan_borrow(loan, copy);
    ndp_loan_pin(loan);
    ndp_release(copy);
    loan->array.flags |= NDP_F_COPIED;
    return 0;
}

int ndpy_satisfy(ndp_loan *loan, const ndpy_needs *needs) {
    ndp_array *array = &loan->array;
    if (check_target(array, needs) < 0) return -1;
    if (NDP_UNLIKELY(array->flags & NDP_F_COPIED) &&
        ndpy_permit_copy(needs, "the producer can only export a copy") < 0)
        return -1;
    if (needs->assume_writable) array->flags &= (uint16_t)~(NDP_F_READONLY | NDP_F_LEGACY_OK);
    /* Pinned and managed memory can pass for the CPU's, once the device has finished with it. */
    if (NDP_UNLIKELY(array->tensor.device.device_type != kDLCPU) &&
        ndp_device_has(array->tensor.device, NDP_HOST_READABLE) &&
        (needs->has_device ? ndp_device_equal(needs->device, NDP_CPU)
                           : needs->target.family == NDPY_FAMILY_TORCH ||
                                 needs->target.family == NDPY_FAMILY_JAX)) {
        if (ndpy_host_access(array, "x") < 0) return -1;
        array->tensor.device = NDP_CPU;
    }
    const char *reason = ndpy_obstacle(loan, needs);
    if (NDP_UNLIKELY(reason)) return ndpy_replace_with_copy(loan, needs, reason);
    ndpy_capsule_commit(loan);
    return 0;
}

/* A stride that is never stepped along may be anything, but torch aborts on a negative one. */
static void tame_unused_strides(ndp_loan *loan) {
    const int32_t ndim = loan->array.tensor.ndim;
    if (loan->array.size == 0) ndp_dense_strides(ndim, loan->shape, NULL, loan->strides);
    for (int32_t axis = 0; axis < ndim; axis++)
        if (NDP_UNLIKELY(loan->strides[axis] < 0)) loan->strides[axis] = 1;
}

/* torch's message ends in a C++ stack trace, of which the first line is the reason. */
NDP_COLD static void shorten_torch_error(DLDevice device) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *message = value ? PyObject_Str(value) : NULL;
    const char *text = message ? PyUnicode_AsUTF8(message) : NULL;
    ndp_error error;
    ndp_error_format(&error, NDP_BUFFER_ERROR, "torch refused this tensor on %s: %.*s",
                     ndp_device_text(device).text, text ? (int)strcspn(text, "\n") : 0,
                     text ? text : "");
    Py_XDECREF(message);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    ndpy_raise(&error);
}

static PyObject *write_table(ndp_loan *loan, const DLPackExchangeAPI *table, bool is_torch) {
    ndp_array *array;
    ndp_error error;
    void *managed, *object = NULL;
    ndp_status status = ndp_array_from_loan(loan, &array, &error);
    if (status == NDP_OK) {
        status = ndp_managed_export_stealing(array, &managed, &error);
    }
    if (status != NDP_OK) {
        ndpy_raise(&error);
        return NULL;
    }
    ndp_managed_offer(managed);
    const bool accepted =
        table->managed_tensor_to_py_object_no_sync(managed, &object) == 0 && object;
    ndp_managed_settle(managed, accepted   ? NDP_OFFER_ACCEPTED
                                : is_torch ? NDP_OFFER_DROPPED /* despite what its header says */
                                           : NDP_OFFER_REFUSED);
    if (accepted) return object;
    if (is_torch && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_RuntimeError))
        shorten_torch_error(loan->array.tensor.device);
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_BufferError, "the target's exchange table refused the tensor");
    return NULL;
}

PyObject *ndpy_write(ndp_loan *loan, ndpy_kind target) {
    if (target.family <= NDPY_FAMILY_NDPORT) return ndpy_wrap_loan(loan);
    if (target.family == NDPY_FAMILY_NUMPY) return ndpy_write_numpy(loan);
    if (NDP_UNLIKELY(loan->array.tensor.device.device_type != kDLCPU) &&
        ndpy_device_hand_over(loan, target) < 0)
        return NULL;
    tame_unused_strides(loan);
    if (target.family == NDPY_FAMILY_JAX) return ndpy_write_jax(loan);
    const DLPackExchangeAPI *table = ndpy_table_of(target);
    return table ? write_table(loan, table, target.family == NDPY_FAMILY_TORCH)
                 : ndpy_write_torch_capsule(loan);
}

PyObject *ndpy_deliver(ndp_array *array, ndpy_kind target) {
    if (target.family <= NDPY_FAMILY_NDPORT) return ndpy_wrap(array);
    const ndpy_needs needs = {.target = target};
    ndp_loan loan;
    ndp_loan_borrow(&loan, array);
    PyObject *result = ndpy_satisfy(&loan, &needs) < 0 ? NULL : ndpy_write(&loan, target);
    ndpy_loan_end(&loan);
    ndp_release(array);
    return result;
}
