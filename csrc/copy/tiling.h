/* How a plan is cut into two-dimensional tiles, and which buffers a tile passes through. */
#ifndef NDP_COPY_TILING_H
#define NDP_COPY_TILING_H

#include "copy/plan.h"

typedef struct ndp_tiling {
    ndp_axis rows, columns; /* the two axes that tiles span; columns are the innermost */
    int64_t tile_rows, tile_columns;

    /* A tile is gathered into a buffer if the cast cannot read it where it lies, and scattered from
       a second one if the cast cannot write it in place. */
    bool gather, scatter;
    int64_t gather_bytes, scratch_bytes; /* of the first, and of both */

    /* The plan's axes, with those two counted in tiles. Columns are last. */
    ndp_axis axes[NDP_MAX_DIMS + 2];
    int ndim, row_axis;
    int64_t tiles;
} ndp_tiling;

void ndp_tiling_init(ndp_tiling *tiling, const ndp_plan *plan);

/* Whether two tiles might write one byte, as they can in packed data. */
bool ndp_tiles_share_bytes(const ndp_plan *plan);

#endif
