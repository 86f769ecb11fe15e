/* The table that kernel libraries and other extensions are given. */
#include "copy/ranges.h"
#include "dispatch/call.h"
#include "dispatch/environment.h"
#include "dispatch/loader.h"
#include "dispatch/values.h"

static const ndp_signature *signature(const ndp_op *op) {
    return op ? &op->schema->signature : NULL;
}

static ndp_status open_library(const char *name, ndp_library **out, ndp_error *error) {
    NDP_TRY(ndp_library_open(name, false, out, error));
    (*out)->any_overload = true; /* nothing says which version the caller was built for */
    return NDP_OK;
}

static ndp_status add_kernel(ndp_library *library, const char *name, ndp_key key,
                             const ndp_kernel *kernel, ndp_registration **out, ndp_error *error) {
    return ndp_library_add(library, name, key, kernel, false, out, error);
}

static ndp_status new_array(int32_t ndim, const int64_t *shape, DLDataType dtype, DLDevice device,
                            ndp_array **out, ndp_error *error) {
    if (!out) return ndp_set_error(error, NDP_VALUE_ERROR, "out is NULL");
    const ndp_spec spec = {
        .ndim = ndim, .shape = shape, .dtype = dtype, .device = device, .dynamism = NDP_BOUNDED};
    return ndp_environment_allocate(&spec, out, error);
}

static ndp_status keep_array(ndp_array *array, ndp_array **out, ndp_error *error) {
    if (!array || !out)
        return ndp_set_error(error, NDP_VALUE_ERROR, "%s is NULL", out ? "array" : "out");
    return ndp_array_hold(array, out, error);
}

static ndp_shortcut shortcut(const ndp_op *op) {
    return (ndp_shortcut){(const ndp_kernel *const *)&op->shortcut,
                          (const int *)&ndp_threads_with_keys, offsetof(ndp_array, keys),
                          offsetof(ndp_array, flags), NDP_F_PLACEHOLDER | NDP_F_PADDED};
}

static const ndp_runtime runtime = {
    .abi_version = NDP_ABI_VERSION,
    .find_op = ndp_registry_find,
    .signature = signature,
    .call = ndp_dispatch,
    .resolve = ndp_resolve,
    .release_values = ndp_drop_values,
    .new_key = ndp_key_make,
    .swap_thread_keys = ndp_thread_keys_swap,
    .swap_environment = ndp_environment_swap,
    .current_stream = ndp_environment_stream,
    .load_blocks = ndp_load_blocks,
    .load_library = ndp_load_file,
    .open_library = open_library,
    .close_library = ndp_library_close,
    .library_error = ndp_block_error,
    .define = ndp_library_define,
    .add_kernel = add_kernel,
    .remove_kernel = ndp_registration_remove,
    .fail = ndp_call_fail,
    .allocate_result = ndp_call_allocate,
    .set_result = ndp_call_set,
    .new_array = new_array,
    .keep_array = keep_array,
    .drop_array = ndp_release,
    .shortcut = shortcut,
    .parallel_for = ndp_run_ranges,
};

const ndp_runtime *ndp_builtin_runtime(void) { return &runtime; }
