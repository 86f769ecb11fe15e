/* Transposes that no cache holds. A strip reads a few long runs of the source side by side, and
   writes a few whole cache lines to each row of the destination, past the cache. Each line on
   either side then crosses the memory bus once, as in a plain copy. Only on x86-64. */
#ifndef NDP_COPY_STRIPS_H
#define NDP_COPY_STRIPS_H

#include "copy/tiling.h"

/* Whether the tiling's two axes should be copied in strips. If so, sizes its tiles and scratch. */
bool ndp_choose_strips(ndp_tiling *tiling, const ndp_plan *plan);

/* Copies `rows` of the strip at `column`, whose first items are at `to` and `from`. Fails as
   ndp_cast_run does. */
bool ndp_copy_strip(const ndp_plan *plan, const ndp_tiling *tiling, char *scratch, char *to,
                    char *from, int64_t rows, int64_t column, uint64_t *misfit);

#endif
