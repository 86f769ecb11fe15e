/* DLPack's exchange tables: a framework's, and NDArray's own. Everything here needs the GIL. */
#ifndef NDP_BINDING_PROTOCOLS_TABLE_H
#define NDP_BINDING_PROTOCOLS_TABLE_H

#include "binding/base/framework.h"
#include "core/managed.h"

extern const DLPackExchangeAPI ndpy_exchange_table;

/* The newest table that we understand in the chain at `header`, or NULL. */
const DLPackExchangeAPI *ndpy_usable_table(const DLPackExchangeAPIHeader *header);

/* Gives the framework this table, and sets its write, current_stream and allocate_result. */
void ndpy_use_table(ndpy_framework *framework, const DLPackExchangeAPI *table);

/* The `read` of a reader whose framework has a table. */
int ndpy_read_table(PyObject *x, ndp_loan *loan, unsigned mode, PyObject *stream,
                    const ndpy_reader *self);

/* As a framework's `write`. `on_refusal` says what the table does with a tensor that it refuses. */
PyObject *ndpy_write_table(const DLPackExchangeAPI *table, ndp_loan *loan,
                           ndp_offer_result on_refusal);

#endif
