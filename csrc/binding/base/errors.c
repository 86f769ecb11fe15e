#include "binding/base/errors.h"

PyObject *ndpy_copy_required_error;

static PyObject *classes[NDP_RUNTIME_ERROR + 1];

int ndpy_errors_init(PyObject *copy_required_error) {
    for (ndp_status status = NDP_OK; status <= NDP_RUNTIME_ERROR; status++) {
        classes[status] = PyMapping_GetItemString(PyEval_GetBuiltins(), ndp_status_name(status));
        if (!classes[status]) return -1;
    }
    ndpy_copy_required_error = Py_NewRef(copy_required_error);
    return 0;
}

int ndpy_raise(const ndp_error *error) {
    const bool known = (unsigned)error->status <= NDP_RUNTIME_ERROR;
    /* Unlike PyErr_SetString, this accepts a message that was cut inside a character. */
    PyErr_Format(classes[known ? error->status : NDP_RUNTIME_ERROR], "%s", error->message);
    return -1;
}

ndp_status ndpy_status_of(PyObject *exception) {
    ndp_status status = NDP_VALUE_ERROR;
    while (status < NDP_RUNTIME_ERROR && !PyErr_GivenExceptionMatches(exception, classes[status]))
        status++;
    return status;
}

PyObject *ndpy_take_exception(void) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback) PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

void ndpy_raise_again(PyObject *exception) {
    PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
}
