#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* thread names and affinity */
#endif
#include "copy/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* The system refuses a mask that cannot name every CPU that it supports. */
typedef struct cpu_mask {
    cpu_set_t sets[8];
} cpu_mask;

/* Workers start at the first copy that needs them, and sleep between copies. Nothing waits for them
   at exit. One caller has the pool at a time; the rest are threads already, and work alone. */
static struct {
    pthread_mutex_t owner; /* held for a whole job, and across a fork; guards this group */
    int started, placed;
    cpu_mask place; /* where the first `placed` workers may run */
    pthread_t threads[NDP_MAX_THREADS];

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wanted, finished;
    void (*work)(void *context, int seat);
    void *context;
    int free_seats, working;
    bool stopping;
} pool = {.owner = PTHREAD_MUTEX_INITIALIZER,
          .lock = PTHREAD_MUTEX_INITIALIZER,
          .wanted = PTHREAD_COND_INITIALIZER,
          .finished = PTHREAD_COND_INITIALIZER};

static void *serve(void *unused) {
    pthread_setname_np(pthread_self(), "ndport-copy");
    pthread_mutex_lock(&pool.lock);
    while (!pool.stopping) {
        if (pool.free_seats == 0) {
            pthread_cond_wait(&pool.wanted, &pool.lock);
            continue;
        }
        const int seat = pool.free_seats--;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        pool.work(pool.context, seat);
        pthread_mutex_lock(&pool.lock);
        pool.free_seats = 0; /* the work has run out */
        if (--pool.working == 0) pthread_cond_signal(&pool.finished);
    }
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

/* Ending the workers leaves the child no half-used lock, and Python no thread to warn about. */
static void before_fork(void) {
    pthread_mutex_lock(&pool.owner);
    pthread_mutex_lock(&pool.lock);
    pool.stopping = true;
    pthread_cond_broadcast(&pool.wanted);
    pthread_mutex_unlock(&pool.lock);
    while (pool.started) pthread_join(pool.threads[--pool.started], NULL);
    pool.placed = 0;
    pool.stopping = false;
}

static void after_fork(void) { pthread_mutex_unlock(&pool.owner); }

static bool fork_safe;

static void watch_forks(void) {
    fork_safe = pthread_atfork(before_fork, after_fork, after_fork) == 0;
}

/* Starts as many as the system allows. They block signals, which are the program's business. */
static void start_workers(int count) {
    sigset_t blocked, saved;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV); /* a fault should still reach a crash reporter */
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    while (pool.started < count && !pthread_create(&pool.threads[pool.started], NULL, serve, NULL))
        pool.started++;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

int ndp_count_cpus(void) {
    cpu_mask mask;
    if (sched_getaffinity(0, sizeof mask, mask.sets) != 0) return 1;
    return CPU_COUNT_S(sizeof mask, mask.sets);
}

/* Lets the workers run wherever the caller may, except where it is now. In a virtual machine Linux
   often wakes a thread on its waker's CPU while others idle, and leaves it there. */
static void place_workers(void) {
    cpu_mask mask;
    const int here = sched_getcpu();
    if (here < 0 || sched_getaffinity(0, sizeof mask, mask.sets) != 0) return;
    if (CPU_COUNT_S(sizeof mask, mask.sets) > 1) CPU_CLR_S((size_t)here, sizeof mask, mask.sets);
    if (memcmp(&mask, &pool.place, sizeof mask) != 0) {
        pool.place = mask;
        pool.placed = 0;
    }
    while (pool.placed < pool.started)
        pthread_setaffinity_np(pool.threads[pool.placed++], sizeof mask, mask.sets);
}

static bool take_pool(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return fork_safe && pthread_mutex_trylock(&pool.owner) == 0;
}

void ndp_pool_run(void (*work)(void *context, int seat), void *context, int threads) {
    if (threads < 2 || !take_pool()) {
        work(context, 0);
        return;
    }
    if (pool.started < threads - 1) start_workers(threads - 1);
    place_workers();
    pthread_mutex_lock(&pool.lock);
    pool.work = work;
    pool.context = context;
    pool.free_seats = threads - 1;
    pthread_mutex_unlock(&pool.lock);
    if (threads > pool.started)
        pthread_cond_broadcast(&pool.wanted);
    else
        for (int i = 1; i < threads; i++) pthread_cond_signal(&pool.wanted);

    work(context, 0);

    pthread_mutex_lock(&pool.lock);
    pool.free_seats = 0; /* a worker that is slow to wake is not waited for */
    while (pool.working) pthread_cond_wait(&pool.finished, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
    pthread_mutex_unlock(&pool.owner);
}
