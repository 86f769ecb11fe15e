/* Making torch tensors. Everything here needs the GIL. */
#ifndef NDP_BINDING_FRAMEWORKS_TORCH_WRITER_H
#define NDP_BINDING_FRAMEWORKS_TORCH_WRITER_H

#include "binding/base/framework.h"

/* The framework's functions. */
PyObject *ndpy_write_torch(const ndpy_framework *self, ndp_loan *loan);
int ndpy_check_torch_dtype(const ndpy_framework *self, DLDataType dtype);

/* In torch.pxi. The check before it is cached; the writer for a torch that has no exchange table;
   and what replaces the RuntimeError of that table. */
int ndpy_find_torch_dtype(DLDataType dtype);
PyObject *ndpy_write_torch_capsule(ndp_loan *loan);
PyObject *ndpy_torch_refused(PyObject *error, DLDevice device);

#endif
