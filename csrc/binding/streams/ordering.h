/* The stream rules of an import and an export. Everything here needs the GIL. */
#ifndef NDP_BINDING_STREAMS_ORDERING_H
#define NDP_BINDING_STREAMS_ORDERING_H

#include "binding/base/framework.h"
#include "cuda/stream.h"

/* After a read that found another device, or was given a `stream` (NULL if not). */
int ndpy_device_imported(PyObject *x, const ndpy_reader *reader, unsigned mode, PyObject *stream,
                         ndp_loan *loan);

/* Fails with ValueError or TypeError unless `stream` is None or suits `device`. */
int ndpy_device_check_stream(DLDevice device, PyObject *stream);

/* Makes a loan that is to become an NDArray ready on `stream`; NULL or None is the current one. */
int ndpy_device_adopt(ndp_loan *loan, PyObject *stream);

/* Before __dlpack__ exports from another device, or to a `stream` that is not None. */
int ndpy_device_exporting(ndp_loan *loan, PyObject *stream);

/* Before a loan on another device becomes the target's array. */
int ndpy_device_hand_over(ndp_loan *loan, const ndpy_framework *target);

/* Before our exchange table exports an array on any device. */
int ndpy_device_table_export(const ndp_array *array);

/* In streams.pxi. The stream that a `stream=` argument names, where None is the default one; and
   the stream in `x.__cuda_array_interface__`, or NULL. */
int ndpy_parse_stream(PyObject *value, DLDevice device, void **out);
int ndpy_interface_stream(PyObject *x, void **out);

#endif
