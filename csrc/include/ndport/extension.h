/* ndport's C API, for Python extensions. Nothing is linked: the functions come from a capsule.

       static const ndp_api *ndp;
       ...
       ndp = ndp_import_api();  // while the module is initialised
       if (!ndp) return NULL;

   The table only ever grows, so an extension that was built against one release runs with later
   ones. */
#ifndef NDPORT_EXTENSION_H
#define NDPORT_EXTENSION_H

#include <Python.h>

#include "ndport.h"

#define NDP_API_VERSION 1
#define NDP_API_CAPSULE "ndport._core._C_API"

typedef struct ndp_api {
    uint32_t version;
    const ndp_runtime *operators; /* the functions of <ndport/ops.h> go through this */

    /* These three need the GIL, and return NULL with a Python exception on failure. */

    /* A new reference to the memory of anything that ndport.asarray can share. Never copies. */
    ndp_array *(*from_object)(PyObject *object);
    /* An array of the same kind as `like`, which is what ndport.convert takes as `to`; an NDArray
       if it is NULL. The caller keeps its reference to `array`. */
    PyObject *(*to_object)(ndp_array *array, PyObject *like);
    /* Raises the exception that `error` describes. */
    PyObject *(*set_error)(const ndp_error *error);

    /* Each of these is the function in <ndport/ndport.h> with ndp_ before its name. */
    ndp_status (*empty)(int32_t ndim, const int64_t *shape, DLDataType dtype, DLDevice device,
                        const ndp_allocator *allocator, ndp_array **out, ndp_error *error);
    ndp_status (*wrap)(const DLTensor *tensor, uint64_t flags, ndp_deleter deleter, void *context,
                       ndp_array **out, ndp_error *error);
    ndp_array *(*retain)(ndp_array *array);
    void (*release)(ndp_array *array);
    int64_t (*use_count)(const ndp_array *array);
    const DLTensor *(*tensor)(const ndp_array *array);
    uint64_t (*flags)(const ndp_array *array);
    int64_t (*size)(const ndp_array *array);
    int64_t (*nbytes)(const ndp_array *array);
    int (*is_contiguous)(const ndp_array *array, char order);
    int (*is_aligned)(const ndp_array *array, size_t alignment);
    ndp_status (*from_dlpack)(DLManagedTensorVersioned *managed,
                              const ndp_requirements *requirements, ndp_array **out,
                              ndp_error *error);
    ndp_status (*from_dlpack_legacy)(DLManagedTensor *managed, const ndp_requirements *requirements,
                                     ndp_array **out, ndp_error *error);
    ndp_status (*to_dlpack)(const ndp_array *array, DLManagedTensorVersioned **out,
                            ndp_error *error);
    ndp_status (*to_dlpack_legacy)(const ndp_array *array, DLManagedTensor **out, ndp_error *error);
    ndp_status (*copy)(ndp_array *destination, const ndp_array *source, uint32_t options,
                       ndp_error *error);
} ndp_api;

/* Imports ndport and returns its table, which lives as long as the process. Needs the GIL. Returns
   NULL with ImportError if ndport is missing, or older than this header. */
static inline const ndp_api *ndp_import_api(void) {
    const ndp_api *api = (const ndp_api *)PyCapsule_Import(NDP_API_CAPSULE, 0);
    ndp_error error;
    if (!api) return NULL;
    if (api->version < NDP_API_VERSION)
        PyErr_Format(PyExc_ImportError,
                     "this extension needs version %d of ndport's C API, and the installed ndport "
                     "has version %d; upgrade ndport",
                     NDP_API_VERSION, (int)api->version);
    else if (ndp_ops_attach(api->operators, &error) != NDP_OK)
        PyErr_SetString(PyExc_ImportError, error.message);
    else
        return api;
    return NULL;
}

#endif
