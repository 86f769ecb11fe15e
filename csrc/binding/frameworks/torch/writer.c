#include "binding/frameworks/torch/writer.h"

#include "binding/protocols/table.h"

int ndpy_check_torch_dtype(const ndpy_framework *Py_UNUSED(self), DLDataType dtype) {
    static atomic_bool found[NDP_DTYPE_COUNT];
    if (dtype.lanes != 1) return ndpy_find_torch_dtype(dtype);
    atomic_bool *known = &found[ndp_dtype_id(dtype)];
    if (NDP_LIKELY(*known)) return 0;
    if (ndpy_find_torch_dtype(dtype) < 0) return -1;
    *known = true;
    return 0;
}

PyObject *ndpy_write_torch(const ndpy_framework *self, ndp_loan *loan) {
    if (!self->table) return ndpy_write_torch_capsule(loan);
    /* Despite what its header says, it never calls the deleter of a tensor that it refuses. */
    PyObject *tensor = ndpy_write_table(self->table, loan, NDP_OFFER_DROPPED);
    if (NDP_LIKELY(tensor) || !PyErr_ExceptionMatches(PyExc_RuntimeError)) return tensor;
    PyObject *error = ndpy_take_exception();
    tensor = ndpy_torch_refused(error, loan->array.tensor.device);
    Py_DECREF(error);
    return tensor;
}
