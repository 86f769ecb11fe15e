/* On devices whose streams we cannot order, an import remembers its producer, who can. Everything
   here needs the GIL. */
#ifndef NDP_BINDING_STREAMS_ORIGIN_H
#define NDP_BINDING_STREAMS_ORIGIN_H

#include "binding/base/loan.h"

/* Makes a loan without storage also hold `producer`, which was asked for `stream` (NULL for None).
 */
int ndpy_origin_attach(ndp_loan *loan, PyObject *producer, PyObject *stream);

/* Whether the array has a producer that was asked for a stream equal to `stream`. */
int ndpy_origin_was_asked(const ndp_array *array, PyObject *stream);

/* Has the producer order `stream` behind its work. Returns 1 if it did, 0 if there is no producer
   to ask, and -1 with an exception. */
int ndpy_origin_ask(const ndp_array *array, PyObject *stream);

/* For an array that a kernel writes: its producer does not know of that work. */
void ndpy_origin_forget(const ndp_array *array);

/* In streams.pxi. Calls the producer's __dlpack__ for the ordering alone. */
int ndpy_ask_producer(PyObject *producer, PyObject *stream);

#endif
