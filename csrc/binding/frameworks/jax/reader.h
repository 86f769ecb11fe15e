/* Reading JAX arrays on the CPU through the buffer protocol, which is several times faster than
   their __dlpack__. Like an export, a buffer keeps JAX from donating the memory. Needs the GIL. */
#ifndef NDP_BINDING_FRAMEWORKS_JAX_READER_H
#define NDP_BINDING_FRAMEWORKS_JAX_READER_H

#include "binding/base/framework.h"

int ndpy_read_jax(PyObject *x, ndp_loan *loan, unsigned mode, PyObject *stream,
                  const ndpy_reader *self);

/* In jax.pxi: the route for the rest. */
int ndpy_read_jax_export(PyObject *x, unsigned mode, PyObject *stream, ndp_loan *loan);

#endif
