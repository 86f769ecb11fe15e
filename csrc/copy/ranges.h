/* Kernels' parallel loops, on the threads that copies use. */
#ifndef NDP_COPY_RANGES_H
#define NDP_COPY_RANGES_H

#include "ndport/ops.h"

/* ndp_parallel_for, which <ndport/kernel.h> describes. */
ndp_status ndp_run_ranges(int64_t count, int64_t grain, ndp_range_fn body, void *context,
                          ndp_error *error);

#endif
