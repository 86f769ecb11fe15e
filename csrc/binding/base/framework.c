#include "binding/base/framework.h"

_Atomic(ndpy_framework *) ndpy_frameworks;

static int read_own(PyObject *x, ndp_loan *loan, unsigned Py_UNUSED(mode),
                    PyObject *Py_UNUSED(stream), const ndpy_reader *Py_UNUSED(self)) {
    ndpy_snapshot(x, loan);
    return NDPY_READ;
}

static int claims_own(const ndpy_framework *Py_UNUSED(self), PyObject *type, ndpy_reader **out) {
    if (type == (PyObject *)ndpy_array_type) *out = &ndpy_own_reader;
    return 0;
}

ndpy_reader ndpy_own_reader = {.framework = &ndpy_own_framework, .read = read_own};
ndpy_framework ndpy_own_framework = {
    .title = "ndport", .claims = claims_own, .accepts = NDPY_ACCEPTS_ALL};

ndpy_framework *ndpy_framework_named(PyObject *name) {
    for (ndpy_framework *each = ndpy_frameworks; each; each = each->next)
        if (each->name == name) return each;
    for (ndpy_framework *each = ndpy_frameworks; each; each = each->next)
        if (each->name && PyUnicode_Compare(each->name, name) == 0) return each;
    return NULL;
}
