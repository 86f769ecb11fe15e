/* Runs a library's deleter in the awkward places where real consumers run it. */
#include "probe.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

typedef struct {
    void (*deleter)(void *managed);
    void *managed;
    atomic_int started, finished;
} release_job;

static void *run_job(void *argument) {
    release_job *job = argument;
    atomic_store(&job->started, 1);
    job->deleter(job->managed);
    atomic_store(&job->finished, 1);
    return NULL;
}

static void sleep_a_millisecond(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

static PyObject *release_here(PyObject *Py_UNUSED(module), PyObject *args) {
    release_job job = {0};
    if (!PyArg_ParseTuple(args, "O&O&", ndp_probe_address, &job.deleter, ndp_probe_address,
                          &job.managed))
        return NULL;
    run_job(&job);
    return ndp_probe_take_exception();
}

static PyObject *release_on_thread(PyObject *Py_UNUSED(module), PyObject *args) {
    release_job job = {0};
    int hold_ms;
    if (!PyArg_ParseTuple(args, "O&O&i", ndp_probe_address, &job.deleter, ndp_probe_address,
                          &job.managed, &hold_ms))
        return NULL;
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, run_job, &job)))
        return PyErr_SetFromErrno(PyExc_OSError);
    /* The wait is counted from the thread's start, so that a busy machine is not blamed on it. */
    while (hold_ms > 0 && !atomic_load(&job.finished)) {
        hold_ms -= atomic_load(&job.started);
        sleep_a_millisecond();
    }
    const int finished_meanwhile = atomic_load(&job.finished);
    PyThreadState *state = PyEval_SaveThread();
    pthread_join(thread, NULL);
    PyEval_RestoreThread(state);
    return PyBool_FromLong(finished_meanwhile);
}

static release_job exit_job;

static void run_exit_job(void) { run_job(&exit_job); }

static PyObject *release_at_exit(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "O&O&", ndp_probe_address, &exit_job.deleter, ndp_probe_address,
                          &exit_job.managed))
        return NULL;
    /* C's handlers run after the interpreter is finalized, as a C++ static's destructor does. */
    if (atexit(run_exit_job)) return PyErr_NoMemory();
    Py_RETURN_NONE;
}

static PyObject *clear_while_raising(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *list, *exception;
    if (!PyArg_ParseTuple(args, "O!O", &PyList_Type, &list, &exception)) return NULL;
    PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    PyList_SetSlice(list, 0, PY_SSIZE_T_MAX, NULL);
    return ndp_probe_take_exception();
}

PyMethodDef ndp_probe_release_methods[] = {
    {"release_here", release_here, METH_VARARGS,
     "(deleter, managed) -> the exception that the deleter left set, or None"},
    {"release_on_thread", release_on_thread, METH_VARARGS,
     "(deleter, managed, hold_ms) -> whether it finished while the GIL was still held"},
    {"release_at_exit", release_at_exit, METH_VARARGS, "(deleter, managed); once a process"},
    {"clear_while_raising", clear_while_raising, METH_VARARGS,
     "(list, exception) -> the exception that is pending once the list's items are dropped"},
    {NULL, NULL, 0, NULL},
};
