/* NDArray's DLPack exchange table. */
#include "binding/protocols/capsule.h"
#include "binding/protocols/table.h"
#include "binding/streams/ordering.h"
#include "cuda/allocate.h"

/* Any thread, no GIL. */
static int allocate(DLTensor *prototype, DLManagedTensorVersioned **out, void *error_context,
                    void (*set_error)(void *context, const char *kind, const char *message)) {
    ndp_error error;
    ndp_array *array = NULL;
    ndp_status status;
    if (prototype && out) {
        const ndp_spec spec = {.ndim = prototype->ndim,
                               .shape = prototype->shape,
                               .dtype = prototype->dtype,
                               .device = prototype->device};
        *out = NULL;
        status = ndp_device_allocate(&spec, NULL, &array, &error);
    } else {
        status = ndp_set_error(&error, NDP_VALUE_ERROR, "%s is NULL", out ? "prototype" : "out");
    }
    if (status == NDP_OK) {
        status = ndp_to_dlpack(array, out, &error);
        ndp_release(array);
    }
    if (status != NDP_OK && set_error)
        set_error(error_context, ndp_status_name(status), error.message);
    return status == NDP_OK ? 0 : -1;
}

static int check_arguments(PyObject *object, void *out) {
    if (object && out && Py_TYPE(object) == ndpy_array_type) return 0;
    if (out)
        PyErr_Format(PyExc_TypeError, "ndport's exchange table expected an NDArray, got %s",
                     object ? Py_TYPE(object)->tp_name : "NULL");
    else
        PyErr_SetString(PyExc_ValueError, "out is NULL");
    return -1;
}

static int export_owned(void *object, DLManagedTensorVersioned **out) {
    if (check_arguments(object, out) < 0) return -1;
    ndp_loan loan;
    ndp_error error;
    ndpy_snapshot(object, &loan);
    int result = ndpy_device_table_export(&loan.array);
    if (result == 0 && ndp_to_dlpack(&loan.array, out, &error)) result = ndpy_raise(&error);
    ndpy_loan_end(&loan);
    return result;
}

/* Owns `managed` whatever happens, as the specification says. */
static int import_owned(DLManagedTensorVersioned *managed, void **out) {
    ndp_loan loan;
    ndp_loan_init(&loan);
    PyObject *object = NULL;
    if (!managed || ndpy_read_managed(managed, true, &loan) == NDPY_READ) {
        if (!managed || !out)
            PyErr_Format(PyExc_ValueError, "%s is NULL", out ? "tensor" : "out");
        else if (ndpy_device_adopt(&loan, NULL) == 0)
            object = ndpy_wrap_loan(&loan);
    }
    ndpy_loan_end(&loan);
    if (object) *out = object;
    return object ? 0 : -1;
}

static int lend(void *object, DLTensor *out) {
    if (check_arguments(object, out) < 0) return -1;
    const ndp_array *array = ((ndpy_object *)object)->array;
    ndp_error error;
    if (ndp_check_has_storage(array, "the array", &error)) return ndpy_raise(&error);
    if (array->flags & (NDP_F_READONLY | NDP_F_PADDED)) {
        PyErr_Format(PyExc_BufferError,
                     "the array is %s, which a borrowed DLTensor cannot say; use the owning export",
                     array->flags & NDP_F_READONLY ? "read-only" : "padded");
        return -1;
    }
    if (ndpy_device_table_export(array) < 0) return -1;
    Py_BEGIN_CRITICAL_SECTION((PyObject *)object);
    *out = array->tensor;
    Py_END_CRITICAL_SECTION();
    return 0;
}

static int current_stream(DLDeviceType type, int32_t index, void **out) {
    if (!out) {
        PyErr_SetString(PyExc_ValueError, "out_current_stream is NULL");
        return -1;
    }
    const DLDevice device = {type, index};
    *out = ndp_stream_handle(device, ndp_stream_current(device));
    return 0;
}

const DLPackExchangeAPI ndpy_exchange_table = {
    .header = {{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, NULL},
    .managed_tensor_allocator = allocate,
    .managed_tensor_from_py_object_no_sync = export_owned,
    .managed_tensor_to_py_object_no_sync = import_owned,
    .dltensor_from_py_object_no_sync = lend,
    .current_work_stream = current_stream,
};
