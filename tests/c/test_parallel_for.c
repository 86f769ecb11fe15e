/* Kernels' parallel loops. The marks are plain memory, so TSan sees any that are not ordered. */
#include <fenv.h>
#include <pthread.h>
#include <sched.h>

#include "copy_cases.h"
#include "ndport/kernel.h"

enum { THREADS = 4, COUNT = 1000 };

typedef struct marks {
    int64_t count, grain;
    char seen[COUNT];
} marks;

static int mark(void *context, int64_t begin, int64_t end, ndp_error *own) {
    marks *m = context;
    CHECK(own && 0 <= begin && begin < end && end <= m->count);
    CHECK(end - begin >= m->grain || end - begin == m->count);
    for (int64_t i = begin; i < end; i++) m->seen[i]++;
    return NDP_OK;
}

static void check_loop(int64_t count, int64_t grain) {
    marks m = {count, grain, {0}};
    CHECK_OK(ndp_parallel_for(count, grain, mark, &m, &error));
    for (int64_t i = 0; i < COUNT; i++) CHECK(m.seen[i] == (i < count));
}

static void ranges_cover_each_item_once(void) {
    const int64_t counts[] = {0, 1, 2, 3, 5, 16, 17, 999, COUNT};
    const int64_t grains[] = {0, 1, 2, 7, 333, 500, 501, INT64_MAX};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        for (size_t j = 0; j < sizeof grains / sizeof *grains; j++)
            check_loop(counts[i], grains[j]);
}

static int add_lengths(void *total, int64_t begin, int64_t end, ndp_error *own) {
    (void)own;
    *(_Atomic int64_t *)total += end - begin;
    return NDP_OK;
}

static void the_count_may_be_the_largest(void) {
    _Atomic int64_t total = 0;
    CHECK_OK(ndp_parallel_for(INT64_MAX, 1, add_lengths, &total, &error));
    CHECK(total == INT64_MAX);
}

static void bad_arguments_are_named(void) {
    CHECK_FAILS(ndp_parallel_for(-1, 1, mark, NULL, &error), NDP_VALUE_ERROR, "count is -1");
    CHECK_FAILS(ndp_parallel_for(1, -2, mark, NULL, &error), NDP_VALUE_ERROR, "grain is -2");
    CHECK_FAILS(ndp_parallel_for(1, 1, NULL, NULL, &error), NDP_VALUE_ERROR, "body is NULL");
}

/* A loop of one item for each thread, none of which goes on until all have started. */
typedef struct meeting {
    int (*then)(int64_t item, ndp_error *own);
    atomic_int arrived;
} meeting;

static int meet(void *context, int64_t begin, int64_t end, ndp_error *own) {
    meeting *m = context;
    CHECK(end == begin + 1);
    m->arrived++;
    while (m->arrived < THREADS) sched_yield();
    return m->then(begin, own);
}

static ndp_status on_every_thread(int (*then)(int64_t, ndp_error *), ndp_error *out) {
    return ndp_parallel_for(THREADS, 1, meet, &(meeting){then, 0}, out);
}

static int fail_last(int64_t item, ndp_error *own) {
    snprintf(own->message, sizeof own->message, "item %d", (int)item);
    return item == THREADS - 1 ? NDP_INDEX_ERROR : NDP_OK;
}

static int fail_each_in_its_own_way(int64_t item, ndp_error *own) {
    snprintf(own->message, sizeof own->message, "%d", (int)item + 1);
    return (int)item + 1;
}

static int fail_silently(int64_t item, ndp_error *own) {
    (void)own;
    return item == 2 ? -1 : NDP_OK;
}

static void a_failure_reaches_the_caller(void) {
    CHECK_FAILS(on_every_thread(fail_last, &error), NDP_INDEX_ERROR, "item 3");
    CHECK(on_every_thread(fail_last, NULL) == NDP_INDEX_ERROR);
    CHECK_FAILS(on_every_thread(fail_silently, &error), NDP_RUNTIME_ERROR, "-1 for items 2 to 2");
    const ndp_status status = on_every_thread(fail_each_in_its_own_way, &error);
    CHECK(status != NDP_OK && status == error.status && status == atoi(error.message));
    check_loop(COUNT, 1);
}

static int count_and_fail(void *calls, int64_t begin, int64_t end, ndp_error *own) {
    (void)begin, (void)end, (void)own;
    ++*(atomic_int *)calls;
    return NDP_VALUE_ERROR;
}

static void no_range_starts_after_a_failure(void) {
    atomic_int calls = 0;
    CHECK(ndp_parallel_for(COUNT, 1, count_and_fail, &calls, NULL) == NDP_VALUE_ERROR);
    CHECK(calls <= THREADS);
}

static int nest(int64_t item, ndp_error *own) {
    (void)own;
    check_loop(COUNT - item, 1);
    return NDP_OK;
}

static void loops_may_nest(void) { CHECK_OK(on_every_thread(nest, &error)); }

static int check_rounding(int64_t item, ndp_error *own) {
    (void)item, (void)own;
    volatile float one = 1, tiny = 1e-20f;
    return one + tiny > one ? NDP_OK : NDP_VALUE_ERROR;
}

static void bodies_have_the_callers_float_mode(void) {
    CHECK(on_every_thread(check_rounding, NULL) == NDP_VALUE_ERROR);
    fesetround(FE_UPWARD);
    CHECK_OK(on_every_thread(check_rounding, &error));
    fesetround(FE_TONEAREST);
}

static void *loop_often(void *unused) {
    for (int i = 0; i < 300; i++) check_loop(COUNT, 1 + i);
    return unused;
}

static void callers_may_be_concurrent(void) {
    pthread_t callers[3];
    for (int i = 0; i < 3; i++) CHECK(!pthread_create(&callers[i], NULL, loop_often, NULL));
    for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
}

static void both_sides_of_a_fork_get_threads(void) {
    fflush(stdout);
    const pid_t child = fork();
    loops_may_nest();
    if (child == 0) _exit(0);
    check_child_succeeds(child);
}

/* TSan allows no new thread in the child of a process that had several, so this one starts none. */
static int fork_and_wait(int64_t item, ndp_error *own) {
    (void)own;
    if (item > 1) return NDP_OK;
    const pid_t child = fork();
    if (child == 0) _exit(0);
    check_child_succeeds(child);
    return NDP_OK;
}

static void a_body_may_fork(void) {
    fflush(stdout);
    CHECK_OK(on_every_thread(fork_and_wait, &error));
    loops_may_nest();
}

int main(void) {
    alarm(300); /* a lost worker would otherwise hang the run */
    CHECK_FAILS(ndp_parallel_for(1, 1, mark, NULL, &error), NDP_RUNTIME_ERROR, "not started");
    CHECK_OK(ndp_ops_start(&error));
    CHECK_OK(ndp_set_num_threads(THREADS, &error));
    RUN(ranges_cover_each_item_once);
    RUN(the_count_may_be_the_largest);
    RUN(bad_arguments_are_named);
    RUN(a_failure_reaches_the_caller);
    RUN(no_range_starts_after_a_failure);
    RUN(loops_may_nest);
    RUN(bodies_have_the_callers_float_mode);
    RUN(callers_may_be_concurrent);
    RUN(both_sides_of_a_fork_get_threads);
    RUN(a_body_may_fork);
    return 0;
}
