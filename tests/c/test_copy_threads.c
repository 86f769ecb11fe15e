/* Copies that are large enough for the worker threads. TSan sees any byte that two of them write.
 */
#include <pthread.h>
#include <sched.h>

#include "copy/pool.h"
#include "copy_cases.h"

enum { THREADS = 4, ROWS = 702, COLUMNS = 701, COUNT = ROWS * COLUMNS };

static double *source; /* source[i] is i % 7 */

static void *transpose_and_check(void *unused) {
    int64_t *out = malloc(COUNT * sizeof *out);
    ndp_loan a, b;
    CHECK_OK(
        ndp_copy(describe(&a, out, 2, LIST(COLUMNS, ROWS), NULL, DTYPE(int64), 0),
                 describe(&b, source, 2, LIST(COLUMNS, ROWS), LIST(1, COLUMNS), DTYPE(float64), 0),
                 0, &error));
    for (int i = 0; i < COUNT; i++) CHECK(out[i] == (i % ROWS * COLUMNS + i / ROWS) % 7);
    free(out);
    return unused;
}

static void the_default_follows_the_affinity(void) {
    cpu_set_t all, one;
    CHECK(sched_getaffinity(0, sizeof all, &all) == 0);
    CHECK(ndp_get_num_threads() == CPU_COUNT(&all));
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK(ndp_get_num_threads() == 1);
    CHECK(sched_setaffinity(0, sizeof all, &all) == 0);
}

static void wait_for_every_seat(void *context, int seat) {
    atomic_int *seats = context;
    CHECK(!(atomic_fetch_or(seats, 1 << seat) & 1 << seat));
    while (*seats != (1 << THREADS) - 1) sched_yield();
}

static void every_seat_is_taken_once(void) {
    for (int i = 0; i < 20; i++) {
        atomic_int seats = 0;
        ndp_pool_run(wait_for_every_seat, &seats, THREADS);
    }
}

static void callers_may_be_concurrent(void) {
    pthread_t callers[3];
    for (int i = 0; i < 3; i++)
        CHECK(!pthread_create(&callers[i], NULL, transpose_and_check, NULL));
    for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
}

/* Rows that end on a byte are shared among threads; rows that end inside one must not be. */
static void packed_bytes_have_one_writer(void) {
    for (int64_t columns = COLUMNS - 1; columns <= COLUMNS; columns++) {
        uint8_t *out = calloc(1, COUNT / 2);
        ndp_loan a, b;
        CHECK_OK(
            ndp_copy(describe(&a, out, 2, LIST(ROWS, columns), NULL, DTYPE(uint4), 0),
                     describe(&b, source, 2, LIST(ROWS, columns), LIST(1, ROWS), DTYPE(float64), 0),
                     0, &error));
        for (int i = 0; i < ROWS * columns; i++)
            CHECK((out[i / 2] >> i % 2 * 4 & 15) == (i % columns * ROWS + i / columns) % 7);
        free(out);
    }
}

static void the_first_misfit_is_the_one_reported(void) {
    int64_t *in = malloc(COUNT * sizeof *in);
    int32_t *out = malloc(COUNT * sizeof *out);
    for (int64_t i = 0; i < COUNT; i++) in[i] = i < 30000 ? i : 10000000000 + i;
    CHECK_FAILS(cast_flat(out, DTYPE(int32), in, DTYPE(int64), COUNT, NDP_COPY_CHECK_RANGE),
                NDP_OVERFLOW_ERROR, "10000030000 does not fit");
    free(in);
    free(out);
}

static void both_sides_of_a_fork_get_workers(void) {
    fflush(stdout);
    const pid_t child = fork();
    every_seat_is_taken_once();
    transpose_and_check(NULL);
    if (child == 0) _exit(0);
    check_child_succeeds(child);
}

int main(void) {
    alarm(300); /* a lost worker would otherwise hang the run */
    unsetenv("NDPORT_NUM_THREADS");
    source = malloc(COUNT * sizeof *source);
    for (int i = 0; i < COUNT; i++) source[i] = i % 7;
    RUN(the_default_follows_the_affinity);
    CHECK_OK(ndp_set_num_threads(THREADS, &error));
    RUN(every_seat_is_taken_once);
    RUN(callers_may_be_concurrent);
    RUN(packed_bytes_have_one_writer);
    RUN(the_first_misfit_is_the_one_reported);
    RUN(both_sides_of_a_fork_get_workers);
    free(source);
    return 0;
}
