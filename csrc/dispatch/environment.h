/* Where a thread's calls get their stream and their memory. */
#ifndef NDP_DISPATCH_ENVIRONMENT_H
#define NDP_DISPATCH_ENVIRONMENT_H

#include "core/factory.h"
#include "ndport/ops.h"

/* See ndp_swap_environment and ndp_current_stream in <ndport/ops.h>. */
const ndp_environment *ndp_environment_swap(const ndp_environment *environment);
void *ndp_environment_stream(DLDevice device);

/* This thread's environment if it is for `device`, else NULL. */
const ndp_environment *ndp_environment_for(DLDevice device);

/* A dense array in C order, or a placeholder if the flags say so. */
ndp_status ndp_environment_allocate(const ndp_spec *spec, ndp_array **out, ndp_error *error);

#endif
