/* Reading torch tensors through symbols found at run time. Everything here needs the GIL. */
#ifndef NDP_BINDING_FRAMEWORKS_TORCH_READER_H
#define NDP_BINDING_FRAMEWORKS_TORCH_READER_H

#include "binding/base/framework.h"

/* Finds the symbols in the loaded library at `path`. `get_storage` is Tensor.untyped_storage, and
   `gpu` the device type of what torch calls "cuda". Returns the name of a missing symbol, or NULL.
   Called once, before any of the functions below. */
const char *ndpy_torch_link(const char *path, PyObject *get_storage, PyObject *storage_type,
                            int gpu);

/* The pointer that the fast route takes to be the tensor's TensorImpl. */
void *ndpy_torch_impl(PyObject *tensor);

/* Learns from a probe where a TensorImpl keeps its StorageImpl, and where that keeps its object. */
void ndpy_torch_find_storage(PyObject *tensor, PyObject *storage, void *storage_impl);

/* The fast route alone. It answers only for plain tensors: NDPY_NOT_ARRAY leaves the rest, and
   every error message, to the safe route. */
ndpy_outcome ndpy_read_torch_quickly(PyObject *x, unsigned mode, ndp_loan *loan);

/* Turns the fast route on, once it has passed its check. Takes the globals of torch's forward_ad.
 */
int ndpy_torch_trust(PyObject *forward_ad);

/* Whether a dual_level() is open, outside which no tensor has a tangent. Needs the fast route. */
bool ndpy_torch_may_have_duals(void);

/* The dlopen handle of torch's library if the fast route is on, else NULL. */
void *ndpy_torch_library(void);

/* The reader: the fast route if it is on and can answer, and else the safe one, in reader.pxi. */
int ndpy_read_torch(PyObject *x, ndp_loan *loan, unsigned mode, PyObject *stream,
                    const ndpy_reader *self);
int ndpy_read_torch_safely(PyObject *x, unsigned mode, ndp_loan *loan);

/* Whether a tensor's elements lie within a storage of `nbytes` that starts at `base`. */
bool ndpy_fits_storage(const ndp_array *array, uintptr_t base, int64_t nbytes);

#endif
