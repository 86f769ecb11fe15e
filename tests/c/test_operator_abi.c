/* Built libraries rely on these numbers. Lines may be added here, and never changed. */
#include "check.h"
#include "ndport/kernel.h"

#define AT(type, field, offset) CHECK(offsetof(type, field) == (offset))

static void the_table_only_grows(void) {
#define ENTRY(name) offsetof(ndp_runtime, name)
    const size_t version_1[] = {
        ENTRY(abi_version),    ENTRY(find_op),          ENTRY(signature),
        ENTRY(call),           ENTRY(resolve),          ENTRY(release_values),
        ENTRY(new_key),        ENTRY(swap_thread_keys), ENTRY(swap_environment),
        ENTRY(current_stream), ENTRY(load_blocks),      ENTRY(load_library),
        ENTRY(open_library),   ENTRY(close_library),    ENTRY(library_error),
        ENTRY(define),         ENTRY(add_kernel),       ENTRY(remove_kernel),
        ENTRY(fail),           ENTRY(allocate_result),  ENTRY(set_result),
        ENTRY(new_array),      ENTRY(keep_array),       ENTRY(drop_array),
        ENTRY(shortcut),
    };
    const size_t count = sizeof version_1 / sizeof *version_1;
    for (size_t i = 0; i < count; i++) CHECK(version_1[i] == 8 * i);
    CHECK((sizeof(ndp_runtime) == 8 * count) == (NDP_ABI_VERSION == 1));
    CHECK(ENTRY(parallel_for) == 8 * count);
    CHECK((sizeof(ndp_runtime) == 8 * (count + 1)) == (NDP_ABI_VERSION == 2));

    const char *const table = (const char *)ndp_builtin_runtime();
    for (size_t at = 8; at < sizeof(ndp_runtime); at += 8)
        CHECK(memcmp(table + at, (char[8]){0}, 8) != 0);
}

static void structs_keep_their_layout(void) {
    CHECK(sizeof(ndp_value) == 16 && sizeof(ndp_param) == 40 && sizeof(ndp_kernel) == 40);
    CHECK(sizeof(ndp_environment) == 32 && sizeof(ndp_shortcut) == 40 && sizeof(ndp_error) == 1024);
    AT(ndp_value, length, 4), AT(ndp_value, as, 8);
    AT(ndp_type, optional, 1), AT(ndp_type, length, 4), AT(ndp_type, item, 8);
    AT(ndp_param, type, 8), AT(ndp_param, default_value, 16), AT(ndp_param, flags, 32);
    AT(ndp_signature, arg_count, 16), AT(ndp_signature, args, 24), AT(ndp_signature, results, 32);
    AT(ndp_kernel, context, 8), AT(ndp_kernel, typed, 16), AT(ndp_kernel, check, 32);
    AT(ndp_block, name, 8), AT(ndp_block, fill, 16), AT(ndp_block, next, 24);
    AT(ndp_call, results, 8), AT(ndp_call, arg_count, 16), AT(ndp_call, op, 24);
    AT(ndp_call, keys_below, 32), AT(ndp_call, key, 40), AT(ndp_call, device, 44);
    AT(ndp_call, stream, 56), AT(ndp_call, context, 64), AT(ndp_call, error, 72);
}

static void constants_keep_their_values(void) {
    const int tags[] = {NDP_NONE, NDP_TENSOR, NDP_INT,    NDP_FLOAT, NDP_BOOL,
                        NDP_STR,  NDP_DTYPE,  NDP_DEVICE, NDP_LIST,  NDP_SCALAR};
    for (int i = 0; i < 10; i++) CHECK(tags[i] == i);
    CHECK(NDP_KEY_CPU == 1 && NDP_KEY_CUDA == 2 && NDP_KEY_META == 30 && NDP_KEY_AUTOGRAD == 31);
    CHECK(NDP_ROUTE_CALL == 0 && NDP_ROUTE_WITH_KEY == 1 && NDP_ROUTE_REDISPATCH == 2);
}

int main(void) {
    RUN(the_table_only_grows);
    RUN(structs_keep_their_layout);
    RUN(constants_keep_their_values);
}
