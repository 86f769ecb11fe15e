/* A thread that holds the GIL releases at once. Any other pushes the dead storage on a lock-free
   list, which the next entry point drains. In case none comes, a thread watches the list; it is
   started on demand and ends when the list has stayed empty for a while.

   torch drops the GIL to free a tensor, so `del tensor; memory.close()` would find the buffer still
   held. A Python thread therefore has the watcher release a buffer now, and waits for that. Its
   wait is bounded, so the GIL's holder may still wait for it. Only at exit, when no watcher runs,
   does the exiting thread take the GIL itself. */
#include "binding/base/release.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "binding/base/loan.h"

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#define Py_IsFinalizing _Py_IsFinalizing
#endif

enum { TICK_NANOSECONDS = 2000000, IDLE_TICKS = 50, EXIT_TICKS = 25, CALLS_PER_TICK = 32 };
enum { LONGEST_WAIT_NANOSECONDS = 500000000 };
enum { WATCHER_OUTSIDE, WATCHER_ATTACHING, WATCHER_DRAINING };

_Atomic(ndp_storage *) ndpy_release_queue;

/* Buffers that a thread waits for. Entry points leave these to the watcher, which could not tell
   when they had finished with one. */
static _Atomic(ndp_storage *) awaited_queue;

static atomic_bool watched, exit_hook_ran, call_pending;
static atomic_int watcher_state;
static atomic_uint drains, calls_this_tick;
static unsigned long main_thread_id;
static PyInterpreterState *our_interpreter;
static _Thread_local bool is_watcher, is_exiting_thread, has_enqueued;

/* Threads that wait for a drain. Each takes a ticket, and the watcher serves all that it has seen.
 */
static struct waiters {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Atomic uint64_t tickets, served;
    bool gave_up; /* the watcher cannot get the GIL, so nobody waits until it has */
} waiters;

/* The hook does not run if ndport is first imported by another exit handler. */
static bool exiting(void) { return exit_hook_ran || Py_IsFinalizing(); }

/* PyGILState_Check is always true once a subinterpreter has existed. */
bool ndpy_holds_gil(void) {
    PyThreadState *current = PyThreadState_GetUnchecked();
    return current && current == PyGILState_GetThisThreadState() &&
           current->interp == our_interpreter;
}

static void push(_Atomic(ndp_storage *) *queue, ndp_storage *dead) {
    dead->next = atomic_load_explicit(queue, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(queue, &dead->next, dead)) continue;
}

static void stop_awaiting(void) {
    for (ndp_storage *dead = atomic_exchange(&awaited_queue, NULL), *next; dead; dead = next) {
        next = dead->next;
        push(&ndpy_release_queue, dead);
    }
}

static void release_all(_Atomic(ndp_storage *) *queue) {
    for (ndp_storage *dead = atomic_exchange(queue, NULL), *next; dead; dead = next) {
        next = dead->next;
        if (is_watcher && exiting())
            push(&ndpy_release_queue, dead);
        else
            ndp_storage_dispose(dead);
    }
}

/* An owner that drops the GIL as it goes, as torch's do, queues the next link of its chain. The
   passes follow such links, but not other threads, which could keep refilling the list. */
void ndpy_drain_queue(void) {
    /* A pending call may run in another interpreter, where each owner would only be queued again.
     */
    if (!ndpy_holds_gil()) return;
    atomic_store_explicit(&drains, atomic_load_explicit(&drains, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    do {
        has_enqueued = false;
        release_all(&ndpy_release_queue);
    } while (has_enqueued);
}

static void sleep_one_tick(void) { nanosleep(&(struct timespec){0, TICK_NANOSECONDS}, NULL); }

#ifdef __APPLE__
#define WAIT_CLOCK CLOCK_REALTIME /* its conditions have no other */
#else
#define WAIT_CLOCK CLOCK_MONOTONIC
#endif

static void init_waiters(void) {
    waiters = (struct waiters){.lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, WAIT_CLOCK);
#endif
    pthread_cond_init(&waiters.changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* For less than a second. */
static struct timespec from_now(long nanoseconds) {
    struct timespec time;
    clock_gettime(WAIT_CLOCK, &time);
    time.tv_nsec += nanoseconds;
    return (struct timespec){time.tv_sec + time.tv_nsec / 1000000000, time.tv_nsec % 1000000000};
}

static bool someone_waits(void) { return waiters.served != waiters.tickets; }

/* Sleeps for a tick, or until a thread waits. Gives the last ticket taken. */
static uint64_t next_tick(void) {
    const struct timespec end = from_now(TICK_NANOSECONDS);
    pthread_mutex_lock(&waiters.lock);
    while (!someone_waits() && !pthread_cond_timedwait(&waiters.changed, &waiters.lock, &end))
        continue;
    const uint64_t last = waiters.tickets;
    pthread_mutex_unlock(&waiters.lock);
    return last;
}

static void serve(uint64_t ticket) {
    pthread_mutex_lock(&waiters.lock);
    waiters.served = ticket;
    waiters.gave_up = false;
    pthread_mutex_unlock(&waiters.lock);
    pthread_cond_broadcast(&waiters.changed);
}

/* Attaching to an interpreter that is gone would crash. The state is published before `exiting` is
   read, and the exit hook does the reverse, so one of the two sees the other. */
static void drain_from_watcher(void) {
    watcher_state = WATCHER_ATTACHING;
    /* PyGILState_Ensure would attach to the main interpreter, which may not be ours. */
    PyThreadState *state = exiting() ? NULL : PyThreadState_New(our_interpreter);
    if (state) {
        PyEval_RestoreThread(state);
        watcher_state = WATCHER_DRAINING;
        release_all(&awaited_queue);
        ndpy_drain_queue();
        PyThreadState_Clear(state);
        PyThreadState_DeleteCurrent();
    }
    watcher_state = WATCHER_OUTSIDE;
}

static void *watch(void *unused) {
    is_watcher = true;
    do {
        for (int idle = 0; idle < IDLE_TICKS && !exiting(); idle++) {
            const unsigned before = drains;
            const uint64_t ticket = next_tick();
            const bool awaited = ticket != waiters.served;
            calls_this_tick = 0;
            /* While entry points keep draining, asking for the GIL would only slow them. */
            if (awaited || (drains == before && ndpy_release_queue)) drain_from_watcher();
            if (awaited) serve(ticket);
            if (drains != before) idle = 0;
        }
        watched = false;
    } while (!exiting() && (ndpy_release_queue || someone_waits()) &&
             !atomic_exchange(&watched, true));
    return unused;
}

static void start_watcher(void) {
    if (watched || atomic_exchange(&watched, true)) return;
    /* The new thread inherits the mask, and so leaves signals to the program's own threads. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch, NULL) == 0)
        pthread_detach(thread);
    else
        watched = false; /* the next entry point drains, and the next release tries again */
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static int run_pending_call(void *unused) {
    (void)unused;
    atomic_store_explicit(&call_pending, false, memory_order_relaxed);
    ndpy_drain();
    return 0;
}

/* torch drops the GIL to free a tensor. On the main thread a pending call then finishes the job
   almost at once, and cannot race with finalisation, which that thread runs. Each costs as much as
   an exchange, so a burst gets only a few and leaves the rest to the entry points. */
static void ask_main_thread(void) {
    const unsigned made = atomic_load_explicit(&calls_this_tick, memory_order_relaxed);
    if (made >= CALLS_PER_TICK) return;
    atomic_store_explicit(&calls_this_tick, made + 1, memory_order_relaxed);
    if (!call_pending) call_pending = Py_AddPendingCall(run_pending_call, NULL) == 0;
}

static void release_by_watcher(ndp_storage *dead) {
    push(&awaited_queue, dead);
    const struct timespec end = from_now(LONGEST_WAIT_NANOSECONDS);
    const uint64_t ticket = ++waiters.tickets;
    start_watcher();
    pthread_mutex_lock(&waiters.lock);
    pthread_cond_broadcast(&waiters.changed);
    while (waiters.served < ticket && !waiters.gave_up)
        if (pthread_cond_timedwait(&waiters.changed, &waiters.lock, &end))
            waiters.gave_up = waiters.served < ticket;
    if (waiters.served < ticket) stop_awaiting();
    pthread_mutex_unlock(&waiters.lock);
}

static void enqueue(ndp_storage *dead) {
    push(&ndpy_release_queue, dead);
    has_enqueued = true;
    if (exiting()) return;
    if (PyThread_get_thread_ident() == main_thread_id) ask_main_thread();
    start_watcher();
}

static void release_now(ndp_storage *dead) {
    ndpy_saved_exception saved = ndpy_save_exception();
    ndp_storage_finish(dead);
    ndpy_restore_exception(saved);
}

static void release_without_gil(ndp_storage *dead) {
    const bool locks_buffer = dead->owner_flags & NDPY_OWNER_LOCKS_BUFFER;
    PyThreadState *state = locks_buffer && !is_watcher ? PyGILState_GetThisThreadState() : NULL;
    if (state && !exiting()) {
        release_by_watcher(dead);
    } else if (state && is_exiting_thread && state->interp == our_interpreter) {
        PyEval_RestoreThread(state);
        release_now(dead);
        PyEval_SaveThread();
    } else {
        enqueue(dead);
    }
}

static void release_or_enqueue(ndp_storage *dead) {
    if (ndpy_holds_gil())
        release_now(dead);
    else
        release_without_gil(dead);
}

static void reset_in_child(void) {
    init_waiters();
    stop_awaiting();
    is_watcher = false;
    watched = false;
    call_pending = false;
    watcher_state = WATCHER_OUTSIDE;
    main_thread_id = PyThread_get_thread_ident();
}

int ndpy_release_init(unsigned long main_thread) {
    our_interpreter = PyInterpreterState_Get();
    if (!ndpy_holds_gil()) {
        PyErr_SetString(PyExc_ImportError,
                        "before Python 3.12, ndport cannot tell when this thread holds the GIL of "
                        "a subinterpreter; import it in the main interpreter");
        return -1;
    }
    if (pthread_atfork(NULL, NULL, reset_in_child) != 0) {
        PyErr_NoMemory();
        return -1;
    }
    init_waiters();
    main_thread_id = main_thread;
    ndp_host_gate = release_or_enqueue;
    return 0;
}

void ndpy_release_shutdown(void) {
    is_exiting_thread = true;
    exit_hook_ran = true;
    /* A deleter that is under way gets a moment to finish, as one written in C++ may not survive
       its thread being stopped. One that blocks is left behind, like any daemon thread. */
    if (watcher_state != WATCHER_OUTSIDE) {
        PyThreadState *state = PyEval_SaveThread();
        for (int tick = 0; watcher_state == WATCHER_ATTACHING ||
                           (watcher_state == WATCHER_DRAINING && tick < EXIT_TICKS);
             tick++)
            sleep_one_tick();
        PyEval_RestoreThread(state);
    }
    stop_awaiting();
    ndpy_drain();
}
