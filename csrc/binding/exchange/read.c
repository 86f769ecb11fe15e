#include "binding/exchange/read.h"

#include "binding/base/release.h"
#include "binding/streams/ordering.h"

ndpy_outcome ndpy_read(PyObject *x, const ndpy_reader *reader, unsigned mode, PyObject *stream,
                       ndp_loan *loan) {
    ndpy_drain();
    ndp_loan_init(loan);
    ndpy_outcome outcome = reader->read(x, loan, mode, stream, reader);
    if (NDP_LIKELY(outcome == NDPY_READ)) {
        if (NDP_LIKELY(loan->array.tensor.device.device_type == kDLCPU && !stream)) return outcome;
        if (ndpy_device_imported(x, reader, mode, stream, loan) == 0) return outcome;
        outcome = NDPY_FAILED;
    }
    ndpy_loan_end(loan);
    return outcome;
}
