/* The buffer protocol of an NDArray. */
#ifndef NDP_BINDING_BUFFER_H
#define NDP_BINDING_BUFFER_H

#include "binding/object.h"

int ndpy_get_buffer(PyObject *self, Py_buffer *view, int flags);
void ndpy_release_buffer(Py_buffer *view);

#endif
