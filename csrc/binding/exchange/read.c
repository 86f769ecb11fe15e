#include "binding/exchange/read.h"

#include "binding/streams/ordering.h"

ndpy_outcome ndpy_finish_read(ndpy_outcome outcome, PyObject *x, const ndpy_reader *reader,
                              unsigned mode, PyObject *stream, ndp_loan *loan) {
    if (outcome == NDPY_READ) {
        if (ndpy_device_imported(x, reader, mode, stream, loan) == 0) return outcome;
        outcome = NDPY_FAILED;
    }
    ndpy_loan_end(loan);
    return outcome;
}
