/* Reading torch tensors through symbols found at run time. Everything here needs the GIL. */
#ifndef NDP_BINDING_FRAMEWORKS_TORCH_READER_H
#define NDP_BINDING_FRAMEWORKS_TORCH_READER_H

#include "binding/frameworks/torch/symbols.h"

/* The fast route alone, into a loan that has just been started. It answers only for plain tensors:
   NDPY_NOT_ARRAY leaves the rest, and every error message, to the safe route. */
ndpy_outcome ndpy_read_torch_quickly(PyObject *x, unsigned mode, ndp_loan *loan);

/* The reader: the fast route if it is on and can answer, and else the safe one, in reader.pxi. */
int ndpy_read_torch(PyObject *x, ndp_loan *loan, unsigned mode, PyObject *stream,
                    const ndpy_reader *self);
int ndpy_read_torch_safely(PyObject *x, unsigned mode, ndp_loan *loan);

/* Whether a tensor's elements lie within a storage of `nbytes` that starts at `base`. */
bool ndpy_fits_storage(const ndp_array *array, uintptr_t base, int64_t nbytes);

/* False also if it cannot tell. Needs the fast route. */
bool ndpy_torch_same_shape(PyObject *a, PyObject *b);

#endif
