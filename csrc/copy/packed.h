/* Moving sub-byte scalars between packed data and a byte each. */
#ifndef NDP_COPY_PACKED_H
#define NDP_COPY_PACKED_H

#include "copy/loops.h"

/* Packed scalars in rows and columns. `start` and the steps count scalars, and may be negative. */
typedef struct ndp_packed_grid {
    char *data;
    int bits;
    int64_t start, row_step, column_step;
} ndp_packed_grid;

/* The columns of `bytes` are adjacent. */
void ndp_unpack(const ndp_loops *loops, const ndp_grid *bytes, const ndp_packed_grid *packed,
                int64_t rows, int64_t columns);

/* The same, and the spare bits of `bytes` are zero. Bits between the scalars keep their values. */
void ndp_pack(const ndp_loops *loops, const ndp_packed_grid *packed, const ndp_grid *bytes,
              int64_t rows, int64_t columns);

#endif
