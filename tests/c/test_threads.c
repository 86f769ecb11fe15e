/* Arrays that threads share. Most of the checking is ThreadSanitizer's and AddressSanitizer's. */
#include <pthread.h>
#include <sched.h>

#include "core_cases.h"

enum { THREADS = 8, ROUNDS = 300 };

static pthread_barrier_t barrier;
static ndp_array *shared[ROUNDS];
static atomic_int deleted;

static void run_threads(void *(*job)(void *), void (*meanwhile)(void)) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(threads + i, NULL, job, (void *)i) == 0);
    if (meanwhile) meanwhile();
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&barrier);
}

/* These plain reads race with the holders' writes unless the count orders them. */
static void check_marks_and_free(void *context, void *data) {
    for (int i = 0; i < THREADS; i++) CHECK(((uint8_t *)data)[i] == i + 1);
    free(data);
    count_call(context, NULL);
}

/* Trades a reference for another to the same memory, by one of four ways. */
static ndp_array *trade(ndp_array *array, int way) {
    ndp_error error;
    ndp_array *other;
    DLManagedTensorVersioned *versioned;
    DLManagedTensor *legacy;
    if (way == 0) {
        other = ndp_retain(array);
    } else if (way == 1) {
        other = view_of(array);
    } else if (way == 2) {
        CHECK_OK(ndp_to_dlpack(array, &versioned, &error));
        CHECK_OK(ndp_from_dlpack(versioned, NULL, &other, &error));
    } else {
        CHECK_OK(ndp_to_dlpack_legacy(array, &legacy, &error));
        other = view_of(array);
        legacy->deleter(legacy);
    }
    ndp_release(array);
    return other;
}

static void *mark_and_let_go(void *argument) {
    const int me = (int)(intptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&barrier);
        ndp_array *array = shared[round];
        for (int step = 0; step < round % 7; step++) array = trade(array, (me + step) % 4);
        ((uint8_t *)ndp_tensor(array)->data)[me] = (uint8_t)(me + 1);
        ndp_release(array);
    }
    return NULL;
}

static void the_last_holder_releases_once_and_sees_every_write(void) {
    ndp_error error;
    for (int round = 0; round < ROUNDS; round++) {
        const DLTensor tensor = {calloc(THREADS, 1), NDP_CPU, 1, U8, DIMS(THREADS), NULL, 0};
        CHECK_OK(ndp_wrap(&tensor, 0, check_marks_and_free, &deleted, shared + round, &error));
        /* A view has a count of its own beside the storage's. */
        if (round % 2) shared[round] = trade(shared[round], 1);
        for (int i = 1; i < THREADS; i++) ndp_retain(shared[round]);
    }
    run_threads(mark_and_let_go, NULL);
    CHECK(deleted == ROUNDS);
}

static ndp_array *growing;
static DLManagedTensorVersioned *exports[THREADS];

static void *write_through_an_export(void *argument) {
    DLManagedTensorVersioned *mine = exports[(intptr_t)argument];
    pthread_barrier_wait(&barrier);
    CHECK(mine->dl_tensor.shape[0] == 4096);
    ((uint8_t *)mine->dl_tensor.data)[(intptr_t)argument] = 42;
    mine->deleter(mine);
    return NULL;
}

static void grow_as_soon_as_allowed(void) {
    ndp_status status;
    while ((status = ndp_resize(growing, 1, DIMS(100000), NULL)) == NDP_BUFFER_ERROR) sched_yield();
    CHECK(status == NDP_OK);
    for (int i = 0; i < THREADS; i++) CHECK(((uint8_t *)growing->tensor.data)[i] == 42);
}

static void growth_waits_for_exports_and_keeps_their_writes(void) {
    ndp_error error;
    for (int round = 0; round < 20; round++) {
        growing = allocate(
            (ndp_spec){.ndim = 1, .shape = DIMS(4096), .dtype = U8, .dynamism = NDP_UNBOUNDED});
        for (int i = 0; i < THREADS; i++) CHECK_OK(ndp_to_dlpack(growing, exports + i, &error));
        run_threads(write_through_an_export, grow_as_soon_as_allowed);
        ndp_release(growing);
    }
}

static void release_array(void *array, void *data) {
    (void)data;
    ndp_release(array);
}

static void *release_a_chain(void *unused) {
    ndp_error error;
    atomic_int mine = 0;
    float value;
    const DLTensor tensor = {&value, NDP_CPU, 0, F32, NULL, NULL, 0};
    ndp_array *array;
    CHECK_OK(ndp_wrap(&tensor, 0, count_call, &mine, &array, &error));
    for (int i = 0; i < 20000; i++)
        CHECK_OK(ndp_wrap(&tensor, 0, release_array, array, &array, &error));
    pthread_barrier_wait(&barrier);
    ndp_release(array);
    CHECK(mine == 1);
    return unused;
}

static void each_thread_finishes_its_own_chain(void) { run_threads(release_a_chain, NULL); }

static ndp_loan loans[ROUNDS];

static void *keep_each_loan(void *unused) {
    ndp_error error;
    for (int round = 0; round < ROUNDS; round++) {
        ndp_array *kept;
        pthread_barrier_wait(&barrier);
        CHECK_OK(ndp_array_hold(&loans[round].array, &kept, &error));
        ndp_release(kept);
    }
    return unused;
}

/* As the bodies of a parallel loop do, when each keeps an argument or passes it to an operator. */
static void threads_may_keep_one_loan_at_once(void) {
    ndp_error error;
    atomic_int released = 0;
    float value;
    const DLTensor tensor = {&value, NDP_CPU, 0, F32, NULL, NULL, 0};
    for (ndp_loan *loan = loans; loan < loans + ROUNDS; loan++) {
        ndp_loan_init(loan);
        CHECK_OK(ndp_loan_describe(loan, &tensor, 0, &error));
        loan->owner = (ndp_owner){count_call, &released, NULL};
    }
    run_threads(keep_each_loan, NULL);
    CHECK(released == 0);
    for (int round = 0; round < ROUNDS; round++) ndp_loan_end(&loans[round]);
    CHECK(released == ROUNDS);
}

int main(void) {
    RUN(the_last_holder_releases_once_and_sees_every_write);
    RUN(growth_waits_for_exports_and_keeps_their_writes);
    RUN(each_thread_finishes_its_own_chain);
    RUN(threads_may_keep_one_loan_at_once);
}
