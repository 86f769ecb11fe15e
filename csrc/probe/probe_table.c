/* Calls the five functions of an exchange table. Each call returns (status, output, exception),
   uninterpreted: a status that disagrees with the exception is one of the things looked for. */
#include "probe.h"

#include <ndport/dlpack.h>

enum { VIEW_MAX_RANK = 64 };

/* `View` in _check/abi.py. */
typedef struct {
    DLTensor tensor;
    int64_t shape[VIEW_MAX_RANK], strides[VIEW_MAX_RANK];
} view;

typedef struct {
    int calls;
    char text[512];
} error_log;

static PyObject *outcome(int status, void *output) {
    PyObject *exception = ndp_probe_take_exception();
    return Py_BuildValue("iNN", status, PyLong_FromVoidPtr(output), exception);
}

static void log_error(void *context, const char *kind, const char *message) {
    error_log *log = context;
    log->calls++;
    snprintf(log->text, sizeof log->text, "%s: %s", kind ? kind : "(NULL)",
             message ? message : "(NULL)");
}

static PyObject *table_allocate(PyObject *Py_UNUSED(module), PyObject *args) {
    DLPackExchangeAPI *table;
    DLTensor *prototype;
    int hold_gil;
    if (!PyArg_ParseTuple(args, "O&O&p", ndp_probe_address, &table, ndp_probe_address, &prototype,
                          &hold_gil))
        return NULL;
    DLManagedTensorVersioned *managed = NULL;
    error_log log = {0};
    PyThreadState *state = hold_gil ? NULL : PyEval_SaveThread();
    const int status = table->managed_tensor_allocator(prototype, &managed, &log, log_error);
    if (state) PyEval_RestoreThread(state);
    PyObject *result = outcome(status, managed);
    return result ? Py_BuildValue("Niy", result, log.calls, log.text) : NULL;
}

static PyObject *table_export(PyObject *Py_UNUSED(module), PyObject *args) {
    DLPackExchangeAPI *table;
    PyObject *array;
    if (!PyArg_ParseTuple(args, "O&O", ndp_probe_address, &table, &array)) return NULL;
    DLManagedTensorVersioned *managed = NULL;
    const int status = table->managed_tensor_from_py_object_no_sync(array, &managed);
    return outcome(status, managed);
}

static PyObject *table_import(PyObject *Py_UNUSED(module), PyObject *args) {
    DLPackExchangeAPI *table;
    DLManagedTensorVersioned *managed;
    if (!PyArg_ParseTuple(args, "O&O&", ndp_probe_address, &table, ndp_probe_address, &managed))
        return NULL;
    void *array = NULL;
    const int status = table->managed_tensor_to_py_object_no_sync(managed, &array);
    PyObject *exception = ndp_probe_take_exception();
    return Py_BuildValue("iNN", status, status == 0 && array ? array : Py_NewRef(Py_None),
                         exception);
}

static PyObject *table_view(PyObject *Py_UNUSED(module), PyObject *args) {
    DLPackExchangeAPI *table;
    PyObject *array;
    view *out;
    if (!PyArg_ParseTuple(args, "O&OO&", ndp_probe_address, &table, &array, ndp_probe_address,
                          &out))
        return NULL;
    DLTensor *tensor = &out->tensor;
    const int status = table->dltensor_from_py_object_no_sync(array, tensor);
    /* The shape and strides are lent only until Python code runs again. */
    if (status == 0 && tensor->ndim > 0 && tensor->ndim <= VIEW_MAX_RANK) {
        const size_t size = (size_t)tensor->ndim * sizeof(int64_t);
        if (tensor->shape) tensor->shape = memcpy(out->shape, tensor->shape, size);
        if (tensor->strides) tensor->strides = memcpy(out->strides, tensor->strides, size);
    }
    return outcome(status, out);
}

static PyObject *table_stream(PyObject *Py_UNUSED(module), PyObject *args) {
    DLPackExchangeAPI *table;
    int device_type;
    void *stream;
    if (!PyArg_ParseTuple(args, "O&iO&", ndp_probe_address, &table, &device_type, ndp_probe_address,
                          &stream))
        return NULL;
    const int status = table->current_work_stream((DLDeviceType)device_type, 0, &stream);
    return outcome(status, stream);
}

PyMethodDef ndp_probe_table_methods[] = {
    {"table_allocate", table_allocate, METH_VARARGS,
     "(table, prototype, hold_gil) -> (outcome, calls of SetError, its last text)"},
    {"table_export", table_export, METH_VARARGS, "(table, array) -> outcome"},
    {"table_import", table_import, METH_VARARGS, "(table, managed) -> outcome"},
    {"table_view", table_view, METH_VARARGS, "(table, array, view) -> outcome"},
    {"table_stream", table_stream, METH_VARARGS, "(table, device type, initial value) -> outcome"},
    {NULL, NULL, 0, NULL},
};
