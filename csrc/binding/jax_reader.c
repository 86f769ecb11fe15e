/* Reading JAX arrays on the CPU through the buffer protocol, which is several times faster than
   their __dlpack__. Like an export, a buffer keeps JAX from donating the memory. */
#include "binding/reader.h"

/* jaxlib keeps all that it needs for the release in `internal`, so the view need not be stored. */
static void release_buffer(void *exporter, void *internal) {
    Py_buffer view = {.obj = exporter, .internal = internal};
    PyBuffer_Release(&view);
}

ndpy_outcome ndpy_read_jax(PyObject *x, PyObject *stream, ndp_loan *loan) {
    Py_buffer view;
    if (NDP_UNLIKELY(PyObject_GetBuffer(x, &view, PyBUF_RECORDS_RO) < 0)) {
        /* Another device, or a dtype with no format. A real fault shows again on that route. */
        if (!PyErr_ExceptionMatches(PyExc_Exception)) return NDPY_FAILED;
        PyErr_Clear();
        return ndpy_read_general(x, NDPY_ROUTE_JAX, 0, stream, loan);
    }
    loan->owner = (ndp_owner){release_buffer, view.obj, view.internal};
    loan->owner_flags = NDP_OWNER_NEEDS_HOST;
    loan->array.flags |= NDP_F_READONLY | NDP_F_LEGACY_OK;
    return ndpy_describe_buffer(loan, &view);
}
