/* DLPack's managed tensors, in and out. The legacy and versioned forms share every path. */
#ifndef NDP_CORE_MANAGED_H
#define NDP_CORE_MANAGED_H

#include "core/array.h"

/* Describes `managed` in a started loan, and takes nothing. Fails with NDP_BUFFER_ERROR. */
ndp_status ndp_managed_describe(ndp_loan *loan, const void *managed, bool versioned,
                                ndp_error *error);

/* Makes the loan own `managed`, described or not. One of our own exports is unwrapped: the loan
   gets its storage, so that re-imports never form a chain. Any other deleter may take the GIL, so
   it passes the gate. */
void ndp_managed_take(ndp_loan *loan, void *managed, bool versioned);

/* Calls the deleter, if there is one. */
void ndp_managed_delete(void *managed, bool versioned);

/* Exports an array, or a loan that has storage. `copied` sets DLPack's flag of that name. */
ndp_status ndp_managed_export(const ndp_array *array, bool versioned, bool copied, void **out,
                              ndp_error *error);

/* A versioned export that takes over the reference to `array`, even on failure. */
ndp_status ndp_managed_export_stealing(ndp_array *array, void **out, ndp_error *error);

/* For a consumer that may or may not call the deleter when it refuses an export. Call the first
   before handing the export over and the second afterwards: it is released exactly once. */
void ndp_managed_offer(DLManagedTensorVersioned *ours);
typedef enum ndp_offer_result {
    NDP_OFFER_ACCEPTED,
    NDP_OFFER_REFUSED, /* the deleter may still come: the storage goes now, and the struct waits */
    NDP_OFFER_DROPPED  /* refused, and no deleter call will follow */
} ndp_offer_result;
void ndp_managed_settle(DLManagedTensorVersioned *ours, ndp_offer_result result);

#endif
