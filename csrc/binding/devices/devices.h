/* What the exchange code asks about memory that is not the CPU's. Unless it says otherwise, each
   function needs the GIL and returns -1 with an exception on failure. */
#ifndef NDP_BINDING_DEVICES_H
#define NDP_BINDING_DEVICES_H

#include "binding/reader.h"
#include "core/factory.h"

/* After a read that found another device, or was given a `stream` (NULL if not). Only the routes
   that call __dlpack__ have passed that stream to the producer. */
int ndpy_device_imported(PyObject *x, ndpy_kind kind, unsigned mode, PyObject *stream,
                         ndp_loan *loan);

/* Fails with ValueError or TypeError unless `stream` is None or suits `device`. */
int ndpy_device_check_stream(DLDevice device, PyObject *stream);

/* Makes a loan that is to become an NDArray ready on `stream`; NULL or None is the current one. */
int ndpy_device_adopt(ndp_loan *loan, PyObject *stream);

/* Before __dlpack__ exports from another device, or to a `stream` that is not None. */
int ndpy_device_exporting(ndp_loan *loan, PyObject *stream);

/* Before a loan on another device becomes the target's array. */
int ndpy_device_hand_over(ndp_loan *loan, ndpy_kind target);

/* The same for our exchange table, on any device. */
int ndpy_device_table_export(const ndp_array *array);
int ndpy_device_table_import(ndp_loan *loan);

/* Before the host reads or writes an array on any device. `name` is the argument's. */
int ndpy_host_access(const ndp_array *array, const char *name);

/* ndp_copy where either side is not on the CPU. */
int ndpy_device_copy(ndp_array *destination, const ndp_array *source, uint32_t options);

/* ndp_spec_allocate for another device. Any thread, no GIL. */
ndp_status ndpy_device_allocate(const ndp_spec *spec, ndp_array **out, ndp_error *error);

/* This thread's stream for `device`, as the exchange table reports it. Any thread, no GIL. */
void *ndpy_device_current_stream(DLDevice device);

#endif
