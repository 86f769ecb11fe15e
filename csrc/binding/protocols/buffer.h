/* Python's buffer protocol, in and out. Everything here needs the GIL. */
#ifndef NDP_BINDING_PROTOCOLS_BUFFER_H
#define NDP_BINDING_PROTOCOLS_BUFFER_H

#include "binding/base/object.h"

/* Describes a buffer in a started loan, and takes no hold on it. */
ndpy_outcome ndpy_describe_buffer(ndp_loan *loan, const Py_buffer *view);

/* The dtype of an array interface's kind character ('f') and an item size. */
bool ndpy_dtype_of_kind(char kind, Py_ssize_t itemsize, DLDataType *out);

/* NDArray's two slots. */
int ndpy_get_buffer(PyObject *self, Py_buffer *view, int flags);
void ndpy_release_buffer(Py_buffer *view);

#endif
