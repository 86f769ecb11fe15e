/* Operators as a plain C program uses them: through the public headers alone. */
#include <pthread.h>
#include <stdatomic.h>

#include "check.h"
#include "ndport/kernel.h"
#include "ndport/ndport.h"

static ndp_error error;
static const DLDataType FLOAT32 = {kDLFloat, 32, 1};
static const DLDevice CPU = {kDLCPU, 0};
static float memory[4] = {1, 2, 3, 4};

static ndp_array *vector_on(DLDevice device, int64_t length) {
    ndp_array *array = NULL;
    const DLTensor tensor = {memory, device, 1, FLOAT32, &length, NULL, 0};
    CHECK_OK(ndp_wrap(&tensor, 0, NULL, NULL, &array, &error));
    return array;
}

static int scale(ndp_call *call) {
    const DLTensor *x = ndp_arg_tensor(call, 0), *y = ndp_result_tensor(call, 0);
    const double k = ndp_arg_float(call, 1);
    if (k == 0) return ndp_fail(call, NDP_VALUE_ERROR, "k must not be %s", "zero");
    for (int64_t i = 0; i < x->shape[0]; i++)
        ((float *)y->data)[i] = (float)k * ((const float *)x->data)[i];
    return NDP_OK;
}

static int everything(ndp_call *call) {
    const ndp_value items[] = {call->args[0], call->args[0]};
    if (!ndp_new_result(call, 0, 1, (int64_t[]){3}, FLOAT32) ||
        ndp_set_result(call, 1, ndp_value_str("text")) ||
        ndp_set_result(call, 2, ndp_value_list(items, 2)))
        return call->error->status;
    return NDP_OK;
}

/* Its kernels come before their definitions, as they may when files are linked in any order. */
NDP_LIBRARY(demo, lib) {
    ndp_impl(lib, "scale", NDP_KEY_CPU, scale);
    ndp_impl(lib, "everything", NDP_KEY_ANY, everything);
}

NDP_LIBRARY(demo, lib) {
    ndp_def(lib, "scale(Tensor{float32 [n] contiguous} x, float k=2.0) -> Tensor{float32 [n]}");
    ndp_def(lib, "everything(Tensor x) -> (Tensor, str, Tensor[])");
}

/* Gives its context as the result. */
static int constant(ndp_call *call) {
    return ndp_set_result(call, 0, ndp_value_int((intptr_t)call->context));
}

/* Appends its context, as a digit, to the result of the keys below. */
static int append(ndp_call *call) {
    const ndp_status status = ndp_redispatch(call);
    if (status != NDP_OK) return status;
    return ndp_set_result(
        call, 0, ndp_value_int(call->results[0].as.integer * 10 + (intptr_t)call->context));
}

static ndp_library *library;
static const ndp_op *which;

static void define_which(const char *schema) {
    ndp_close_library(library);
    CHECK_OK(ndp_open_library("mine", &library, &error));
    CHECK_OK(ndp_define(library, schema, &which, &error));
}

static ndp_registration *add(const char *name, ndp_key key, ndp_kernel_fn function, intptr_t tag) {
    ndp_registration *registration = NULL;
    const ndp_kernel kernel = {.boxed = function, .context = (void *)tag};
    CHECK_OK(ndp_add_kernel(library, name, key, function ? &kernel : NULL, &registration, &error));
    return registration;
}

static int64_t call_which(void) {
    ndp_value result;
    ndp_error error;
    CHECK_OK(ndp_op_call(which, NULL, 0, &result, 1, &error));
    return result.as.integer;
}

static void set_thread_keys(ndp_keyset included, ndp_keyset excluded) {
    ndp_swap_thread_keys(&included, &excluded);
}

static void nothing_works_before_the_start(void) {
    CHECK(!ndp_find_op("demo::scale"));
    CHECK_FAILS(ndp_open_library("mine", &library, &error), NDP_RUNTIME_ERROR, "ndp_ops_start");
    /* A start that fails leaves nothing behind, and may be tried again. */
    for (long n = 1;; n++) {
        fail_allocation(n);
        const ndp_status status = ndp_ops_start(&error);
        const bool failed = allocation_failed();
        fail_allocation(0);
        CHECK(status == (failed ? NDP_MEMORY_ERROR : NDP_OK));
        CHECK(!ndp_builtin_runtime()->find_op("demo::scale") == failed);
        if (!failed) break;
    }
}

static void a_call_checks_allocates_and_runs(void) {
    const ndp_op *op = ndp_find_op("demo::scale");
    ndp_value args[] = {ndp_value_tensor(vector_on(CPU, 4)), ndp_value_float(0)}, result;
    CHECK_OK(ndp_op_call(op, args, 1, &result, 1, &error));
    CHECK(!memcmp(ndp_tensor(result.as.tensor)->data, (float[]){2, 4, 6, 8}, 4 * sizeof(float)));
    ndp_release_values(&result, 1);
    CHECK_FAILS(ndp_op_call(op, args, 2, &result, 1, &error), NDP_VALUE_ERROR,
                "demo::scale: k must not be zero");
    CHECK(result.tag == NDP_NONE && ndp_op_call(op, args, 2, &result, 1, NULL) == NDP_VALUE_ERROR);
    args[1] = ndp_value_int(1);
    CHECK_FAILS(ndp_op_call(op, args, 2, &result, 1, &error), NDP_TYPE_ERROR,
                "k is int, expected float");
    CHECK_FAILS(ndp_op_call(op, args, 0, &result, 1, &error), NDP_TYPE_ERROR, "x is missing");
    CHECK_FAILS(ndp_op_call(op, args, 3, &result, 1, &error), NDP_TYPE_ERROR, "at most 2");
    CHECK_FAILS(ndp_op_call(op, args, 1, NULL, 0, &error), NDP_VALUE_ERROR, "room for 0");
    CHECK_FAILS(ndp_op_call(NULL, args, 1, &result, 1, &error), NDP_VALUE_ERROR, "NULL");
    ndp_release(args[0].as.tensor);
}

static void results_survive_failing_allocations(void) {
    const ndp_op *op = ndp_find_op("demo::everything");
    ndp_value x = ndp_value_tensor(vector_on(CPU, 4)), results[3];
    for (long n = 1;; n++) {
        fail_allocation(n);
        const ndp_status status = ndp_op_call(op, &x, 1, results, 3, &error);
        const bool failed = allocation_failed();
        fail_allocation(0);
        CHECK(status == (failed ? NDP_MEMORY_ERROR : NDP_OK));
        CHECK(ndp_use_count(x.as.tensor) == (failed ? 1 : 3));
        if (!failed) break;
    }
    CHECK(!strcmp(results[1].as.text, "text") && results[2].length == 2);
    ndp_release_values(results, 3);
    CHECK(ndp_use_count(x.as.tensor) == 1);
    ndp_release(x.as.tensor);
}

static void lookup_order_and_removal(void) {
    ndp_value result;
    define_which("which() -> int");
    ndp_registration *fallback = add(NULL, NDP_KEY_CPU, constant, 1);
    CHECK(call_which() == 1);
    ndp_registration *any = add("which", NDP_KEY_ANY, constant, 2);
    CHECK(call_which() == 2);
    ndp_registration *older = add("which", NDP_KEY_CPU, constant, 3);
    ndp_registration *newer = add("mine::which", NDP_KEY_CPU, constant, 4);
    CHECK(call_which() == 4);
    ndp_remove_kernel(newer);
    ndp_remove_kernel(newer);
    CHECK(call_which() == 3);
    ndp_remove_kernel(older);
    ndp_remove_kernel(any);
    CHECK(call_which() == 1);
    ndp_remove_kernel(fallback);
    add("which", NDP_KEY_CUDA, constant, 5);
    CHECK_FAILS(ndp_op_call(which, NULL, 0, &result, 1, &error), NDP_NOT_IMPLEMENTED_ERROR,
                "no kernel for CPU; keys with kernels: CUDA");
}

static void layers_run_from_the_highest(void) {
    ndp_key low = 0, high = 0, again = 0;
    ndp_value result;
    CHECK_OK(ndp_new_key("Low", &low, &error));
    CHECK_OK(ndp_new_key("High", &high, &error));
    CHECK_OK(ndp_new_key("Low", &again, &error));
    CHECK(low == again && low > NDP_KEY_AUTOGRAD && high > low);
    define_which("which() -> int");
    add("which", NDP_KEY_CPU, constant, 1);
    set_thread_keys(NDP_KEY_BIT(low) | NDP_KEY_BIT(high), 0);
    CHECK(call_which() == 1);
    add("which", low, append, 2);
    add(NULL, high, append, 3);
    CHECK(call_which() == 123);
    CHECK_OK(ndp_op_call_with_key(which, low, NULL, 0, &result, 1, &error));
    CHECK(result.as.integer == 12);
    CHECK_OK(ndp_op_redispatch(which, NDP_KEY_BIT(high) | NDP_KEY_BIT(NDP_KEY_CPU), NULL, 0,
                               &result, 1, &error));
    CHECK(result.as.integer == 13);
    set_thread_keys(NDP_KEY_BIT(low) | NDP_KEY_BIT(high), NDP_KEY_BIT(low));
    CHECK(call_which() == 13);
    add("which", high, NULL, 0);
    CHECK(call_which() == 1);
    set_thread_keys(0, 0);
}

static void a_backend_kernel_sees_only_its_device(void) {
    define_which("which(Tensor x, Tensor y) -> int");
    add("which", NDP_KEY_CPU, constant, 1);
    ndp_value args[] = {ndp_value_tensor(vector_on((DLDevice){kDLCUDA, 1}, 4)),
                        ndp_value_tensor(vector_on((DLDevice){kDLCUDAHost, 0}, 4))},
              result;
    CHECK_FAILS(ndp_op_call(which, args, 2, &result, 1, &error), NDP_VALUE_ERROR,
                "but x is on cuda:1");
    CHECK_FAILS(ndp_op_call_with_key(which, NDP_KEY_CPU, (ndp_value[]){args[0], args[0]}, 2,
                                     &result, 1, &error),
                NDP_VALUE_ERROR, "the CPU kernel cannot take x");
    CHECK_OK(ndp_op_call(which, (ndp_value[]){args[1], args[1]}, 2, &result, 1, &error));
    ndp_release_values(args, 2);
}

static ndp_status allocate_short(void *length, const DLTensor *like, ndp_array **out,
                                 ndp_error *e) {
    (void)e;
    *out = vector_on(like->device, *(int64_t *)length);
    return NDP_OK;
}

static int report_stream(ndp_call *call) {
    return ndp_set_result(call, 1, ndp_value_int((intptr_t)ndp_stream(call)));
}

static void the_environment_gives_stream_and_memory(void) {
    define_which("which(Device device) -> (Tensor{float32 [4]}, int)");
    add("which", NDP_KEY_CUDA, report_stream, 0);
    int64_t length = 4;
    const ndp_environment environment = {{kDLCUDA, 1}, (void *)0x500, allocate_short, &length};
    ndp_value device = ndp_value_device(environment.device), results[2];
    CHECK(!ndp_swap_environment(&environment));
    CHECK_OK(ndp_op_call(which, &device, 1, results, 2, &error));
    CHECK(ndp_tensor(results[0].as.tensor)->data == memory && results[1].as.integer == 0x500);
    ndp_release_values(results, 2);
    length = 3;
    CHECK_FAILS(ndp_op_call(which, &device, 1, results, 2, &error), NDP_BUFFER_ERROR, "allocator");
    CHECK(ndp_swap_environment(NULL) == &environment);
}

static void typed(void) {}

static void resolving_never_skips_a_constraint(void) {
    define_which("which(Tensor{[4]} x) -> int");
    const ndp_kernel kernel = {.boxed = constant, .typed = typed, .typed_id = 7};
    CHECK_OK(ndp_add_kernel(library, "which", NDP_KEY_CPU, &kernel, NULL, &error));
    ndp_value args[] = {ndp_value_tensor(vector_on(CPU, 4)), ndp_value_tensor(vector_on(CPU, 3))},
              result;
    const long before = allocation_count();
    CHECK(ndp_op_resolve(which, NDP_ROUTE_CALL, 0, &args[0], NULL)->typed_id == 7);
    CHECK(!ndp_op_resolve(which, NDP_ROUTE_CALL, 0, &args[1], NULL));
    CHECK_OK(ndp_op_call(which, args, 1, &result, 1, &error));
    CHECK(allocation_count() == before);
    ndp_release_values(args, 2);
}

static atomic_bool stop;
static atomic_long calls;

static void *keep_calling(void *layer) {
    set_thread_keys(NDP_KEY_BIT((intptr_t)layer), 0);
    for (; !stop; calls++) {
        const int64_t got = call_which();
        CHECK(got == 1 || got == 2 || got == 13 || got == 23);
        CHECK(ndp_find_op("mine::which") == which);
    }
    set_thread_keys(0, 0);
    return NULL;
}

static void registering_while_threads_call(void) {
    ndp_key layer = 0;
    CHECK_OK(ndp_new_key("Low", &layer, &error));
    define_which("which() -> int");
    add("which", NDP_KEY_CPU, constant, 1);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, keep_calling, (void *)(intptr_t)layer);
    for (int round = 0; round < 500 || calls < 20000; round++) {
        ndp_registration *const added[] = {add("which", NDP_KEY_CPU, constant, 2),
                                           add(NULL, layer, append, 3),
                                           add("which", layer, NULL, 0)};
        for (int i = 0; i < 3; i++) ndp_remove_kernel(added[(round + i) % 3]);
    }
    stop = true;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    CHECK(call_which() == 1);
}

static void fill_badly(ndp_library *lib) {
    ndp_def(lib, "fine() -> ()");
    ndp_impl(lib, "missing", NDP_KEY_CPU, constant);
}

static void fill_anew(ndp_library *lib) { ndp_def(lib, "fine() -> ()"); }

static void loading_is_all_or_nothing(void) {
    const ndp_op *old = ndp_find_op("demo::scale");
    ndp_block block = {NDP_ABI_VERSION, "demo", fill_badly, NULL};
    ndp_status (*load)(const ndp_block *, ndp_error *) = ndp_builtin_runtime()->load_blocks;
    CHECK_FAILS(load(&block, &error), NDP_VALUE_ERROR, "demo::missing, which is not defined");
    block = (ndp_block){NDP_ABI_VERSION + 1, "demo", fill_anew, NULL};
    CHECK_FAILS(load(&block, &error), NDP_RUNTIME_ERROR, "the library demo was built for ABI");
    CHECK_FAILS(ndp_load_library("no such file", NULL, &error), NDP_RUNTIME_ERROR, "no such file");
    CHECK(ndp_find_op("demo::scale") == old && !ndp_find_op("demo::fine"));

    block.abi_version--;
    CHECK_OK(load(&block, &error));
    CHECK(!ndp_find_op("demo::scale") && ndp_find_op("demo::fine"));
    ndp_value values[] = {ndp_value_tensor(vector_on(CPU, 4)), ndp_value_none()};
    CHECK_OK(ndp_op_call(old, &values[0], 1, &values[1], 1, &error));
    ndp_release_values(values, 2);
}

int main(void) {
    RUN(nothing_works_before_the_start);
    RUN(a_call_checks_allocates_and_runs);
    RUN(results_survive_failing_allocations);
    RUN(lookup_order_and_removal);
    RUN(layers_run_from_the_highest);
    RUN(a_backend_kernel_sees_only_its_device);
    RUN(the_environment_gives_stream_and_memory);
    RUN(resolving_never_skips_a_constraint);
    RUN(registering_while_threads_call);
    RUN(loading_is_all_or_nothing);
}
