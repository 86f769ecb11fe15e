/* Streams as Python names them. Written in Cython; each needs the GIL, and returns -1 or NULL with
   an exception on failure. */
#ifndef NDP_BINDING_DEVICES_STREAMS_H
#define NDP_BINDING_DEVICES_STREAMS_H

#include "binding/reader.h"
#include "cuda/stream.h"

/* The stream that a `stream=` argument names, on a device that has streams. None is the default. */
int ndpy_parse_stream(PyObject *value, DLDevice device, void **out);

/* The stream in `x.__cuda_array_interface__`, or NULL if there is none. */
int ndpy_interface_stream(PyObject *x, void **out);

/* The handle of torch's current stream, for a torch with no exchange table. */
int ndpy_torch_stream(int32_t index, void **out);

/* Calls the producer's __dlpack__ for the ordering alone. */
int ndpy_ask_producer(PyObject *producer, PyObject *stream);

#endif
