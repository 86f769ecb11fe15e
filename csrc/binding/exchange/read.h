/* Reading any framework's array into a loan. Everything here needs the GIL. */
#ifndef NDP_BINDING_EXCHANGE_READ_H
#define NDP_BINDING_EXCHANGE_READ_H

#include "binding/exchange/types.h"

/* Starts `loan` and reads `x` into it with its type's reader. `x` must outlast the loan. The loan
   may be raw, or flagged as a copy, and holds nothing unless the outcome is NDPY_READ. `stream` is
   the consumer's, or NULL. May run any Python code. */
ndpy_outcome ndpy_read(PyObject *x, const ndpy_reader *reader, unsigned mode, PyObject *stream,
                       ndp_loan *loan);

/* In exchange.pxi. Raises the error for an outcome other than NDPY_READ, calling `x` `name`. */
int ndpy_refuse(int outcome, PyObject *x, const char *name, unsigned mode);

#endif
