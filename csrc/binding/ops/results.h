/* Results for a framework that takes each of them for a new array: see own_result in framework.h.
 */
#ifndef NDP_BINDING_OPS_RESULTS_H
#define NDP_BINDING_OPS_RESULTS_H

#include "binding/ops/frame.h"

/* The object for `results[index]`, those before which have been taken. The frame's first tensor is
   the framework's. What it has not taken is still the caller's to drop. Needs the GIL. */
PyObject *ndpy_new_result(const ndpy_frame *frame, ndp_value *results, int32_t index);

/* An ndp_environment's `allocate` for the CPU, whose context is the framework. Any thread. */
ndp_status ndpy_allocate_on_host(void *framework, const DLTensor *prototype, ndp_array **out,
                                 ndp_error *error);

/* In operators.pxi. The framework's own contiguous copy of its array. */
PyObject *ndpy_copy_result(ndpy_framework *framework, PyObject *x);

#endif
