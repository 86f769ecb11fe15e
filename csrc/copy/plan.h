/* A plan: two layouts reduced to the fewest axes that describe a copy between them. */
#ifndef NDP_COPY_PLAN_H
#define NDP_COPY_PLAN_H

#include "copy/cast.h"
#include "copy/copy.h"

/* Steps and positions count bytes; in packed data they count scalars. */
typedef struct ndp_axis {
    int64_t extent, to_step, from_step;
} ndp_axis;

typedef struct ndp_side {
    char *data;
    int64_t start;   /* the position of the first item */
    int64_t size;    /* an item's bytes; 1 if packed, as it is once unpacked */
    int packed_bits; /* or 0 */
} ndp_side;

/* How the copy treats memory, by its size. */
typedef enum ndp_pace {
    NDP_CACHED,     /* it may well all be in the cache */
    NDP_PREFETCHED, /* it is asked for in advance */
    NDP_STREAMED    /* and long rows are written past the cache */
} ndp_pace;

typedef struct ndp_plan {
    ndp_side to, from;
    ndp_cast cast;
    ndp_pace pace;
    int64_t count;   /* of items */
    int64_t traffic; /* the bytes read and written */
    int64_t effort;  /* the traffic of a plain copy that would take about as long */
    int ndim;        /* at least 1 */
    /* Outermost first, by the destination's steps, which are positive. Lanes make one more. */
    ndp_axis axes[NDP_MAX_DIMS + 1];
} ndp_plan;

/* For arrays with elements, whose shapes broadcast and whose dtypes have a cast. */
void ndp_plan_init(ndp_plan *plan, const ndp_array *to, const ndp_array *from, uint32_t options);

/* Whether the plan is one run of adjacent items, and on neither side packed. */
static inline bool ndp_plan_is_run(const ndp_plan *plan) {
    return plan->ndim == 1 && !plan->to.packed_bits && !plan->from.packed_bits &&
           plan->axes[0].to_step == plan->to.size && plan->axes[0].from_step == plan->from.size;
}

/* Copies, between sides that do not overlap. Fails with NDP_MEMORY_ERROR before writing anything,
   with NDP_OVERFLOW_ERROR as ndp_cast_run does, or with NDP_RUNTIME_ERROR if `interrupt`, which may
   be NULL, stops it. Describes no failure. */
ndp_status ndp_plan_run(const ndp_plan *plan, const ndp_interrupt *interrupt, uint64_t *misfit);

#endif
