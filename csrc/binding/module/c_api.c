#include "binding/module/c_api.h"

static PyObject *set_error(const ndp_error *error) {
    if (error)
        ndpy_raise(error);
    else
        PyErr_SetString(PyExc_ValueError, "error is NULL");
    return NULL;
}

const ndp_api *ndpy_extension_table(void) {
    static ndp_api table = {
        .version = NDP_API_VERSION,
        .from_object = ndpy_array_from_object,
        .to_object = ndpy_array_to_object,
        .set_error = set_error,
        .empty = ndp_empty,
        .wrap = ndp_wrap,
        .retain = ndp_retain,
        .release = ndp_release,
        .use_count = ndp_use_count,
        .tensor = ndp_tensor,
        .flags = ndp_flags,
        .size = ndp_size,
        .nbytes = ndp_nbytes,
        .is_contiguous = ndp_is_contiguous,
        .is_aligned = ndp_is_aligned,
        .from_dlpack = ndp_from_dlpack,
        .from_dlpack_legacy = ndp_from_dlpack_legacy,
        .to_dlpack = ndp_to_dlpack,
        .to_dlpack_legacy = ndp_to_dlpack_legacy,
        .copy = ndp_copy,
    };
    table.operators = ndp_builtin_runtime();
    return &table;
}
