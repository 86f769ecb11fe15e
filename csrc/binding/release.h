/* Releasing owners that may need Python, without ever waiting for the GIL. */
#ifndef NDP_BINDING_RELEASE_H
#define NDP_BINDING_RELEASE_H

#include <Python.h>

#include "core/storage.h"

/* Installs the gate and the fork handler. `main_thread` is the main thread's identifier, or 0. */
int ndpy_release_init(unsigned long main_thread);

/* For atexit. Finishes what is queued; what threads without the GIL release later is leaked. */
void ndpy_release_shutdown(void);

/* Any thread, at any time. */
bool ndpy_holds_gil(void);

extern _Atomic(ndp_storage *) ndpy_release_queue;
void ndpy_drain_queue(void);

/* Entry points call this with the GIL. It may run any Python code. */
static inline void ndpy_drain(void) {
    if (NDP_UNLIKELY(atomic_load_explicit(&ndpy_release_queue, memory_order_relaxed)))
        ndpy_drain_queue();
}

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
