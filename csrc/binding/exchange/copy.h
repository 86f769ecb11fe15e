/* Allocating and copying on any device. Everything here needs the GIL. */
#ifndef NDP_BINDING_EXCHANGE_COPY_H
#define NDP_BINDING_EXCHANGE_COPY_H

#include "binding/base/loan.h"
#include "core/factory.h"

/* A new array on any device. */
int ndpy_allocate(const ndp_spec *spec, ndp_array **out);

/* ndp_copy between any devices, without the GIL where the size pays for that. */
int ndpy_copy(ndp_array *destination, const ndp_array *source, uint32_t options);

/* Allocates as `spec` says and copies `source` there; the shape is taken from `source`. A long copy
   on the CPU runs signal handlers, and fails if one raises. */
int ndpy_duplicate(const ndp_array *source, ndp_spec *spec, uint32_t options, ndp_array **out);

/* The dim order of a copy: `order` is 'C' or 'F', or 0 for that of a dense source and else C. */
void ndpy_copy_order(const ndp_array *source, char order, uint8_t *dim_order);

/* Where a copy goes by default: the CPU for host memory, pinned or not, else the same device. */
DLDevice ndpy_copy_device(const ndp_array *source);

#endif
