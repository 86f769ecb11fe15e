/* When owners are released: in chains, through the host's gate, and when memory runs out. */
#include <pthread.h>

#include "core_cases.h"

static ndp_error error;
static float value;
static const DLTensor scalar = {&value, {kDLCPU, 0}, 0, {kDLFloat, 32, 1}, NULL, NULL, 0};

static void release_array(void *array, void *data) {
    (void)data;
    ndp_release(array);
}

static void *release_on_this_thread(void *array) {
    ndp_release(array);
    return NULL;
}

static void a_chain_of_a_million_owners_needs_little_stack(void) {
    atomic_int deleted = 0;
    ndp_array *array;
    CHECK_OK(ndp_wrap(&scalar, 0, count_call, &deleted, &array, &error));
    for (int i = 0; i < 1000000; i++)
        CHECK_OK(ndp_wrap(&scalar, 0, release_array, array, &array, &error));
    pthread_t thread;
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    CHECK(pthread_attr_setstacksize(&small_stack, 2 << 20) == 0);
    CHECK(pthread_create(&thread, &small_stack, release_on_this_thread, array) == 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&small_stack);
    CHECK(deleted == 1);
}

static atomic_int nodes_released;

static void release_children(void *children, void *data) {
    count_call(&nodes_released, data);
    ndp_release(((ndp_array **)children)[0]);
    ndp_release(((ndp_array **)children)[1]);
    free(children);
}

static ndp_array *tree(int depth) {
    if (depth == 0) return NULL;
    ndp_array **children = malloc(2 * sizeof *children), *node;
    children[0] = tree(depth - 1);
    children[1] = tree(depth - 1);
    CHECK_OK(ndp_wrap(&scalar, 0, release_children, children, &node, &error));
    return node;
}

static void a_deep_tree_of_owners_is_gone_when_release_returns(void) {
    ndp_release(tree(14));
    CHECK(nodes_released == (1 << 14) - 1);
}

static ndp_storage *at_the_gate;

static void keep_for_later(ndp_storage *dead) {
    CHECK(!at_the_gate);
    at_the_gate = dead;
}

static void only_foreign_deleters_wait_at_the_gate(void) {
    ndp_host_gate = keep_for_later;
    producer source;
    producer_init(&source);
    ndp_array *array;
    ndp_release(allocate((ndp_spec){.ndim = 1, .shape = DIMS(4096), .dtype = F32}));
    CHECK_OK(ndp_wrap(&scalar, 0, count_call, &source.deleted, &array, &error));
    ndp_release(array);
    CHECK(!at_the_gate && source.deleted == 1);

    DLManagedTensorVersioned *out;
    CHECK_OK(ndp_from_dlpack(&source.versioned, NULL, &array, &error));
    CHECK_OK(ndp_to_dlpack(array, &out, &error));
    ndp_release(array);
    CHECK(!at_the_gate);
    out->deleter(out);
    CHECK(at_the_gate && source.deleted == 1);
    ndp_storage_finish(at_the_gate);
    CHECK(source.deleted == 2);
    ndp_host_gate = NULL;
}

/* Everything that a journey holds, so that it can be cut short anywhere. */
typedef struct {
    producer source;
    int owed; /* calls of the producer's deleters */
    int lent; /* blocks that the allocator has given and not got back */
    ndp_array *arrays[12];
    DLManagedTensorVersioned *versioned;
    DLManagedTensor *legacy;
} journey;

static void *lend(void *lent, size_t nbytes, size_t alignment) {
    void *block = aligned_alloc(alignment, (nbytes + alignment - 1) / alignment * alignment);
    *(int *)lent += block != NULL;
    return block;
}

static void take_back(void *lent, void *block) {
    --*(int *)lent;
    free(block);
}

static ndp_status import_and_export(journey *trip, ndp_array **next) {
    producer *source = &trip->source;
    NDP_TRY(ndp_from_dlpack(&source->versioned, NULL, next, &error));
    trip->owed++;
    NDP_TRY(ndp_from_dlpack_legacy(&source->legacy, NULL, next + 1, &error));
    trip->owed++;
    NDP_TRY(ndp_wrap(&scalar, 0, count_call, &source->deleted, next + 2, &error));
    trip->owed++;
    NDP_TRY(ndp_to_dlpack(next[0], &trip->versioned, &error));
    NDP_TRY(ndp_to_dlpack_legacy(next[1], &trip->legacy, &error));
    NDP_TRY(ndp_from_dlpack(trip->versioned, NULL, next + 3, &error));
    trip->versioned = NULL;
    NDP_TRY(ndp_from_dlpack_legacy(trip->legacy, NULL, next + 4, &error));
    trip->legacy = NULL;

    ndp_loan loan;
    ndp_loan_init(&loan);
    CHECK_OK(ndp_loan_describe(&loan, &scalar, 0, &error));
    loan.owner = (ndp_owner){count_call, &source->deleted, NULL};
    trip->owed++;
    const ndp_status status = ndp_array_hold(&loan.array, next + 5, &error);
    ndp_loan_end(&loan);
    return status;
}

static ndp_status allocate_and_grow(journey *trip, ndp_array **next) {
    const ndp_allocator allocator = {lend, take_back, &trip->lent};
    NDP_TRY(ndp_empty(1, DIMS(3), F32, NDP_CPU, NULL, next, &error));
    NDP_TRY(ndp_empty(1, DIMS(3000), F32, NDP_CPU, NULL, next + 1, &error));
    NDP_TRY(ndp_empty(1, DIMS(3), F32, NDP_CPU, &allocator, next + 2, &error));
    const ndp_spec spec = {.ndim = 1,
                           .shape = DIMS(4000),
                           .dtype = U8,
                           .device = NDP_CPU,
                           .dynamism = NDP_UNBOUNDED,
                           .zeroed = true};
    NDP_TRY(ndp_spec_allocate(&spec, NULL, next + 3, &error));
    ndp_array *growing = next[3];
    ((uint8_t *)growing->tensor.data)[3999] = 7;
    const ndp_status status = ndp_resize(growing, 1, DIMS(9000), &error);
    CHECK(ndp_size(growing) == (status == NDP_OK ? 9000 : 4000));
    CHECK(((uint8_t *)growing->tensor.data)[3999] == 7);
    return status;
}

static void each_allocation_may_fail(void) {
    long doomed = 0;
    for (bool failed = true; failed;) {
        journey trip = {0};
        producer_init(&trip.source);
        fail_allocation(++doomed);
        ndp_status status = import_and_export(&trip, trip.arrays);
        if (status == NDP_OK) status = allocate_and_grow(&trip, trip.arrays + 6);
        failed = allocation_failed();
        fail_allocation(0);
        CHECK(status == (failed ? NDP_MEMORY_ERROR : NDP_OK));
        CHECK(!failed || (error.status == status && error.message[0]));
        if (trip.versioned) trip.versioned->deleter(trip.versioned);
        if (trip.legacy) trip.legacy->deleter(trip.legacy);
        for (int i = 0; i < 12; i++) ndp_release(trip.arrays[i]);
        CHECK(trip.source.deleted == trip.owed && trip.lent == 0);
        error = (ndp_error){0};
    }
    CHECK(doomed > 16); /* the journey makes that many */
}

static void growth_does_without_spare_room_when_memory_is_short(void) {
    ndp_array *array = allocate(
        (ndp_spec){.ndim = 1, .shape = DIMS(4000), .dtype = U8, .dynamism = NDP_UNBOUNDED});
    fail_allocation(1);
    CHECK_OK(ndp_resize(array, 1, DIMS(4001), &error));
    CHECK(allocation_failed() && array->storage->capacity == 4001);
    fail_allocation(0);
    ndp_release(array);
}

int main(void) {
    RUN(a_chain_of_a_million_owners_needs_little_stack);
    RUN(a_deep_tree_of_owners_is_gone_when_release_returns);
    RUN(only_foreign_deleters_wait_at_the_gate);
    RUN(each_allocation_may_fail);
    RUN(growth_does_without_spare_room_when_memory_is_short);
}
