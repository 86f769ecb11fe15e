/* Casting or copying rows of adjacent items as fast as memory allows. */
#ifndef NDP_COPY_ROWS_H
#define NDP_COPY_ROWS_H

#include "copy/plan.h"

/* Which of the two grids are the arrays themselves, rather than buffers in the cache. */
enum { NDP_READS_MEMORY = 1, NDP_WRITES_MEMORY = 2 };

/* Each applies the plan's cast, which may have no stages, and fails as ndp_cast_run does. The first
   is for adjacent items that may well be in a cache. */
bool ndp_copy_run(const ndp_plan *plan, char *out, const char *in, int64_t count, uint64_t *misfit);
bool ndp_copy_rows(const ndp_plan *plan, ndp_grid out, ndp_grid in, int64_t rows, int64_t columns,
                   unsigned memory, uint64_t *misfit);

#endif
