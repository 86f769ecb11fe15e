/* Statuses as Python exceptions, and back. Everything here needs the GIL.

   Throughout the binding, a function that fails sets an exception and returns -1, or NULL if it
   gives a pointer. */
#ifndef NDP_BINDING_BASE_ERRORS_H
#define NDP_BINDING_BASE_ERRORS_H

#include <Python.h> /* before any system header, as it chooses what those declare */

#include "core/error.h"

extern PyObject *ndpy_copy_required_error;

/* Called once, at import, with the class CopyRequiredError. */
int ndpy_errors_init(PyObject *copy_required_error);

/* Raises the exception that `error` describes. */
int ndpy_raise(const ndp_error *error) NDP_COLD;

/* The status that stands for an exception: NDP_RUNTIME_ERROR unless another fits. */
ndp_status ndpy_status_of(PyObject *exception);

/* Clears the exception in flight, and gives a new reference to it. */
PyObject *ndpy_take_exception(void);

/* Raises `exception` as it is, and steals it. */
void ndpy_raise_again(PyObject *exception);

typedef struct ndpy_saved_exception {
    PyObject *type, *value, *traceback;
} ndpy_saved_exception;

static inline ndpy_saved_exception ndpy_save_exception(void) {
    ndpy_saved_exception saved = {NULL, NULL, NULL};
    if (PyErr_Occurred()) PyErr_Fetch(&saved.type, &saved.value, &saved.traceback);
    return saved;
}

/* An exception that a deleter left behind has no caller to go to, so it is reported. */
static inline void ndpy_restore_exception(ndpy_saved_exception saved) {
    if (NDP_UNLIKELY(PyErr_Occurred())) PyErr_WriteUnraisable(NULL);
    if (saved.type) PyErr_Restore(saved.type, saved.value, saved.traceback);
}

#endif
