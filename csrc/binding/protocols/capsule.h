/* DLPack capsules, in and out. Everything here needs the GIL. */
#ifndef NDP_BINDING_PROTOCOLS_CAPSULE_H
#define NDP_BINDING_PROTOCOLS_CAPSULE_H

#include "binding/base/object.h"

/* Reads `managed` into a started loan, which owns it even if it proves malformed. */
ndpy_outcome ndpy_read_managed(void *managed, bool versioned, ndp_loan *loan);

/* Consumes `capsule` into a started loan. If `tentative`, the capsule must outlast the loan, and
   ending the loan gives the capsule back unconsumed unless it was committed. */
ndpy_outcome ndpy_read_capsule(PyObject *capsule, bool tentative, ndp_loan *loan);

void ndpy_return_capsule(void *capsule, void *name);
void ndpy_capsule_take(ndp_loan *loan);

/* Makes a tentative read final. Any other loan is left alone. */
static inline void ndpy_capsule_commit(ndp_loan *loan) {
    if (NDP_UNLIKELY(loan->owner.release == ndpy_return_capsule)) ndpy_capsule_take(loan);
}

/* A capsule for an array, or for a loan that has storage. */
PyObject *ndpy_export_capsule(const ndp_array *array, bool versioned, bool copied);

#endif
