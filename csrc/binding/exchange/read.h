/* Reading any framework's array into a loan. Everything here needs the GIL. */
#ifndef NDP_BINDING_EXCHANGE_READ_H
#define NDP_BINDING_EXCHANGE_READ_H

#include "binding/base/release.h"
#include "binding/exchange/types.h"

/* The rest of ndpy_read, for a read that failed or that has to do with a device. */
ndpy_outcome ndpy_finish_read(ndpy_outcome outcome, PyObject *x, const ndpy_reader *reader,
                              unsigned mode, PyObject *stream, ndp_loan *loan);

/* Starts `loan` and reads `x` into it with its type's reader. `x` must outlast the loan. The loan
   may be raw, or flagged as a copy, and holds nothing unless the outcome is NDPY_READ. `stream` is
   the consumer's, or NULL. May run any Python code. */
static inline ndpy_outcome ndpy_read(PyObject *x, const ndpy_reader *reader, unsigned mode,
                                     PyObject *stream, ndp_loan *loan) {
    ndpy_drain();
    ndp_loan_init(loan);
    const ndpy_outcome outcome = reader->read(x, loan, mode, stream, reader);
    if (NDP_LIKELY(outcome == NDPY_READ && loan->array.tensor.device.device_type == kDLCPU &&
                   !stream))
        return outcome;
    return ndpy_finish_read(outcome, x, reader, mode, stream, loan);
}

/* In exchange.pxi. Raises the error for an outcome other than NDPY_READ, calling `x` `name`. */
int ndpy_refuse(int outcome, PyObject *x, const char *name, unsigned mode);

#endif
