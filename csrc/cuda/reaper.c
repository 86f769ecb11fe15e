#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE /* pthread_sigmask */
#endif
#include "cuda/reaper.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t submitted = PTHREAD_COND_INITIALIZER, progressed = PTHREAD_COND_INITIALIZER;
static ndp_chore *first, **last = &first;
static uint64_t submitted_count, done_count;
static atomic_bool started, exiting;
static _Thread_local bool is_reaper;

/* A wait fails when the context is broken or shut down, and then none of its work runs any more. */
static void perform(ndp_chore *chore) {
    bool pushed;
    ndp_cuda_enter_context(chore->context, &pushed, NULL);
    cu_enum mode;
    ndp_cuda_relax(&mode, NULL);
    if (chore->after) {
        ndp_cu.cuEventSynchronize(chore->after);
        if (exiting) return;
        ndp_cu.cuEventDestroy(chore->after);
    }
    chore->run(chore);
    ndp_cuda_leave(pushed);
}

static void *work(void *unused) {
    is_reaper = true;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!first) pthread_cond_wait(&submitted, &lock);
        ndp_chore *chore = first;
        if (!(first = chore->next)) last = &first;
        pthread_mutex_unlock(&lock);
        if (!exiting) perform(chore);
        pthread_mutex_lock(&lock);
        done_count++;
        pthread_cond_broadcast(&progressed);
    }
    return unused;
}

/* The driver and the frameworks tear themselves down at exit, and the system takes the memory. */
static void stop(void) { exiting = true; }

static bool spawn(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are for the program's own threads */
    pthread_t thread;
    const bool running = pthread_create(&thread, NULL, work, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!running) return false;
    pthread_detach(thread);
    atexit(stop);
    return true;
}

ndp_status ndp_reaper_start(ndp_error *error) {
    if (NDP_LIKELY(started)) return NDP_OK;
    pthread_mutex_lock(&lock);
    if (!started) started = spawn();
    pthread_mutex_unlock(&lock);
    return started ? NDP_OK
                   : ndp_set_error(error, NDP_RUNTIME_ERROR,
                                   "cannot start the thread that releases CUDA memory");
}

void ndp_reaper_submit(ndp_chore *chore) {
    if (ndp_cuda_is_forked()) return;
    chore->next = NULL;
    pthread_mutex_lock(&lock);
    *last = chore;
    last = &chore->next;
    submitted_count++;
    pthread_cond_signal(&submitted);
    pthread_mutex_unlock(&lock);
}

static void graph_died(void *chore) {
    ndp_chore **held = chore;
    if (*held) ndp_reaper_submit(*held);
    free(held);
}

/* The driver calls the destructor even if the graph refuses the object, so it gets a cell that can
   still be emptied. */
static ndp_status tie_to_graph(ndp_chore *chore, cu_graph graph, ndp_error *error) {
    ndp_chore **held = malloc(sizeof *held);
    if (!held) return ndp_out_of_memory(error);
    *held = chore;
    cu_user_object object;
    ndp_status status =
        NDP_CU(error, cuUserObjectCreate, &object, held, graph_died, 1, NDP_CU_NO_DESTRUCTOR_SYNC);
    if (status != NDP_OK) {
        free(held);
        return status;
    }
    status = NDP_CU(error, cuGraphRetainUserObject, graph, object, 1, NDP_CU_USER_OBJECT_MOVE);
    if (status != NDP_OK) {
        *held = NULL;
        ndp_cu.cuUserObjectRelease(object, 1);
    }
    return status;
}

ndp_status ndp_reaper_submit_after(ndp_chore *chore, const ndp_cuda_queue *queue,
                                   ndp_error *error) {
    NDP_TRY(ndp_reaper_start(error));
    chore->context = queue->context;
    chore->after = NULL;
    if (queue->graph) return tie_to_graph(chore, queue->graph, error);
    NDP_TRY(ndp_cuda_record(queue, NDP_CU_EVENT_BLOCKING_SYNC, &chore->after, error));
    ndp_reaper_submit(chore);
    return NDP_OK;
}

void ndp_reaper_drain(void) {
    if (is_reaper || ndp_cuda_is_forked()) return;
    pthread_mutex_lock(&lock);
    /* Chores submit others, but other threads could go on submitting for ever. */
    for (int round = 0; round < 2; round++)
        for (const uint64_t goal = submitted_count; done_count < goal;)
            pthread_cond_wait(&progressed, &lock);
    pthread_mutex_unlock(&lock);
}
