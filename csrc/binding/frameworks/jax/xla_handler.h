/* The custom call through which a program that XLA compiled runs an operator. It has two string
   attributes: "operator", a name given to ndp_xla_publish, and "arguments" (xla_arguments.h).

   A program holds no address, as JAX may cache it on disk for another process. Nothing here needs
   the GIL. */
#ifndef NDP_BINDING_FRAMEWORKS_JAX_XLA_HANDLER_H
#define NDP_BINDING_FRAMEWORKS_JAX_XLA_HANDLER_H

#include "binding/base/loan.h"
#include "binding/frameworks/jax/xla_ffi.h"
#include "dispatch/registry.h"

/* Lets programs call `op` by this name, for good. Fails with NDP_MEMORY_ERROR. */
ndp_status ndp_xla_publish(const char *name, const ndp_op *op, ndp_error *error);

/* The layers that would see this thread's calls to `op`, and that a program's calls pass by. */
ndp_keyset ndp_xla_missed_layers(const ndp_op *op);

ndp_xla_error *ndp_xla_cpu_handler(ndp_xla_frame *frame);
ndp_xla_error *ndp_xla_cuda_handler(ndp_xla_frame *frame);

#endif
