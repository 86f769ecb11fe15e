/* The NDArray object. Everything here needs the GIL. */
#ifndef NDP_BINDING_BASE_OBJECT_H
#define NDP_BINDING_BASE_OBJECT_H

#include "binding/base/loan.h"

#if PY_VERSION_HEX < 0x030D0000
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

/* The layout of the Cython class. An ndp_array has at most one object, which guards its resizes. */
typedef struct ndpy_object {
    PyObject ob_base;
    ndp_array *array;
    PyObject *weak_references;
} ndpy_object;

extern PyTypeObject *ndpy_array_type;

/* Takes over the allocation of the class's objects. */
int ndpy_object_init(PyObject *array_type);

/* The object for an array that nothing else refers to. Steals `array`, even on failure. */
PyObject *ndpy_wrap_new(ndp_array *array);

/* The same for any heap array: one that is shared gets a view, so that resizes stay private. */
PyObject *ndpy_wrap(ndp_array *array);

/* An NDArray on the loan's memory. The caller still ends the loan. */
PyObject *ndpy_wrap_loan(ndp_loan *loan);

/* Starts a loan of an NDArray, which must outlast it. A later resize leaves the loan valid. */
static inline void ndpy_snapshot(PyObject *object, ndp_loan *loan) {
    const ndp_array *array = ((ndpy_object *)object)->array;
    if (array->dynamism == NDP_STATIC) {
        ndp_loan_borrow(loan, array);
        return;
    }
    Py_BEGIN_CRITICAL_SECTION(object);
    ndp_loan_borrow(loan, array);
    if (array->dynamism == NDP_UNBOUNDED) ndp_loan_pin(loan);
    Py_END_CRITICAL_SECTION();
}

/* The same, with the array's dim order. */
void ndpy_snapshot_order(PyObject *object, ndp_loan *loan, uint8_t *order);

int ndpy_resize(PyObject *object, int32_t ndim, const int64_t *shape);

#endif
