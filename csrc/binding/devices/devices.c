#include "binding/devices/devices.h"

static int refuse_stream(const ndp_loan *loan, PyObject *stream) {
    if (!stream || stream == Py_None) return 0;
    PyErr_Format(PyExc_ValueError, "stream is %R, expected None for an array on %s", stream,
                 ndp_device_text(loan->array.tensor.device).text);
    return -1;
}

int ndpy_device_imported(PyObject *x, ndpy_kind kind, unsigned mode, PyObject *stream,
                         ndp_loan *loan) {
    (void)x, (void)kind, (void)mode;
    return refuse_stream(loan, stream);
}

int ndpy_device_exporting(ndp_loan *loan, PyObject *stream) { return refuse_stream(loan, stream); }

int ndpy_device_hand_over(ndp_loan *loan, ndpy_kind target) {
    (void)target;
    return ndpy_host_access(&loan->array, "x");
}

int ndpy_device_table_export(const ndp_array *array) {
    (void)array;
    return 0;
}

int ndpy_device_table_import(ndp_loan *loan) {
    (void)loan;
    return 0;
}

int ndpy_host_access(const ndp_array *array, const char *name) {
    ndp_error error;
    return ndp_check_host_readable(array, name, &error) ? ndpy_raise(&error) : 0;
}

int ndpy_device_copy(ndp_array *destination, const ndp_array *source, uint32_t options) {
    ndp_error error;
    return ndp_copy(destination, source, options, &error) ? ndpy_raise(&error) : 0;
}

ndp_status ndpy_device_allocate(const ndp_spec *spec, ndp_array **out, ndp_error *error) {
    (void)out;
    return ndp_set_error(error, NDP_BUFFER_ERROR, "ndport cannot allocate on %s",
                         ndp_device_text(spec->device).text);
}

void *ndpy_device_current_stream(DLDevice device) {
    (void)device;
    return NULL;
}
