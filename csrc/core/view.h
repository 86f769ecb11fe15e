/* Views. Each function rewrites a valid loan in place; after a failure it may only be ended. */
#ifndef NDP_CORE_VIEW_H
#define NDP_CORE_VIEW_H

#include "core/array.h"

typedef enum ndp_index_kind {
    NDP_INDEX_INTEGER, /* in `start` */
    NDP_INDEX_SLICE,   /* bounds are clamped as Python's are; step is neither 0 nor INT64_MIN */
    NDP_INDEX_NEW_AXIS,
    NDP_INDEX_ELLIPSIS
} ndp_index_kind;

typedef struct ndp_index {
    ndp_index_kind kind;
    int64_t start, stop, step;
} ndp_index;

/* Fails with NDP_INDEX_ERROR, or with NDP_VALUE_ERROR if the result would start inside a byte. */
ndp_status ndp_view_index(ndp_loan *loan, int32_t count, const ndp_index *indices,
                          ndp_error *error);

/* Negative axes count from the end. */
ndp_status ndp_view_permute(ndp_loan *loan, int32_t count, const int64_t *axes, ndp_error *error);
void ndp_view_reverse_axes(ndp_loan *loan);

/* One extent may be -1. Fails with NDP_VALUE_ERROR if no view has that shape. */
ndp_status ndp_view_reshape(ndp_loan *loan, int32_t ndim, const int64_t *shape, ndp_error *error);

/* Follows NumPy's rule, and makes the loan read-only. Accepts a raw loan. */
ndp_status ndp_view_broadcast(ndp_loan *loan, int32_t ndim, const int64_t *shape, ndp_error *error);

/* Reads the same bits as `dtype`, rescaling the last axis. */
ndp_status ndp_view_as(ndp_loan *loan, DLDataType dtype, bool padded, ndp_error *error);

#endif
