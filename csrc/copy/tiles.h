/* Copying tiles. A tile's buffers stay in the cache, so however many steps it takes, memory sees
   one pass. */
#ifndef NDP_COPY_TILES_H
#define NDP_COPY_TILES_H

#include "copy/tiling.h"

/* Copies `count` tiles, at least one. `scratch` starts on a line. Fails as ndp_cast_run does. */
bool ndp_copy_tiles(const ndp_plan *plan, const ndp_tiling *tiling, char *scratch, int64_t first,
                    int64_t count, uint64_t *misfit);

#endif
