/* NumPy, through its array struct and its table of C functions. Everything here needs the GIL. */
#ifndef NDP_BINDING_NUMPY_ARRAYS_H
#define NDP_BINDING_NUMPY_ARRAYS_H

#include "binding/reader.h"

/* Takes NumPy's function table. Returns false if its ABI is not the one that we declare. */
bool ndpy_numpy_init(void **api);

/* The numpy.dtype for `dtype`, borrowed. Fails with BufferError if there is none. */
PyObject *ndpy_numpy_dtype(DLDataType dtype);

/* An ndarray on a loan that NumPy can share. The caller still ends the loan. */
PyObject *ndpy_write_numpy(ndp_loan *loan);

/* Written in Cython: the two directions of the dtype mapping, before they are cached. */
int ndpy_dtype_from_numpy(PyObject *descriptor, DLDataType *out);
PyObject *ndpy_dtype_to_numpy(DLDataType dtype);

#endif
