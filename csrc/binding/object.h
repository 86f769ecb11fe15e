/* The NDArray object, and errors as Python exceptions. Everything here needs the GIL. */
#ifndef NDP_BINDING_OBJECT_H
#define NDP_BINDING_OBJECT_H

#include <Python.h>

#include "core/array.h"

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
extern PyObject *ndpy_copy_required_error;

/* Takes over the allocation of the class's objects. Returns -1 with an exception on failure, as do
   the binding's other int functions; those that return an object return NULL. */
int ndpy_object_init(PyObject *array_type, PyObject *copy_required_error);

/* Raises the exception that `error` describes. */
int ndpy_raise(const ndp_error *error) NDP_COLD;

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

/* An ndp_deleter whose context is a reference to a Python object. */
void ndpy_release_object(void *object, void *unused);

/* Makes a loan that holds nothing hold `object`, whose reference is stolen. */
static inline void ndpy_loan_hold(ndp_loan *loan, PyObject *object) {
    loan->owner = (ndp_owner){ndpy_release_object, object, NULL};
    loan->owner_flags = NDP_OWNER_NEEDS_HOST;
}

void ndpy_loan_end_foreign(ndp_loan *loan);

/* ndp_loan_end for the binding: an exception in flight survives it. */
static inline void ndpy_loan_end(ndp_loan *loan) {
    if (loan->owner.release == ndpy_release_object && Py_REFCNT(loan->owner.context) > 1) {
        loan->owner.release = NULL;
        Py_DECREF(loan->owner.context);
    } else if (loan->owner.release) {
        ndpy_loan_end_foreign(loan);
    }
}

#endif
