/* The table in <ndport/extension.h>. */
#ifndef NDP_BINDING_MODULE_C_API_H
#define NDP_BINDING_MODULE_C_API_H

#include "binding/base/errors.h"
#include "ndport/extension.h"

const ndp_api *ndpy_extension_table(void);

/* In c_api.pxi. */
ndp_array *ndpy_array_from_object(PyObject *object);
PyObject *ndpy_array_to_object(ndp_array *array, PyObject *like);

#endif
