/* The tables that other native code calls: DLPack's, and the one in <ndport/extension.h>. */
#ifndef NDP_BINDING_TABLE_H
#define NDP_BINDING_TABLE_H

#include "binding/object.h"
#include "ndport/extension.h"

extern const DLPackExchangeAPI ndpy_exchange_table;

const ndp_api *ndpy_extension_table(void);

#endif
