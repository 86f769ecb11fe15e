/* Reaching the values of an array that may not be the CPU's. Everything here needs the GIL. */
#ifndef NDP_BINDING_STREAMS_COPIES_H
#define NDP_BINDING_STREAMS_COPIES_H

#include "binding/base/loan.h"

/* Before the host reads or writes an array on any device. `name` is the argument's. */
int ndpy_host_access(const ndp_array *array, const char *name);

/* ndp_copy where either side is not on the CPU. `commit` is called on a source that is a loan if
   the device may still be reading it when this returns. */
int ndpy_device_copy(ndp_array *destination, const ndp_array *source, uint32_t options,
                     void (*commit)(ndp_loan *source));

#endif
