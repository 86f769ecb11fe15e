/* Another library's native half: a DLPack producer, an exchange table, and a consumer that lets go
   of tensors in awkward places. Tensors cross to Python as addresses of versioned structs. */
#include <ndport/extension.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

typedef DLManagedTensorVersioned managed;

static const char fresh[] = "dltensor_versioned";

static int address(PyObject *number, void *out) {
    *(void **)out = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

/* ---- The producer ---- */

static atomic_long live;

typedef struct {
    managed tensor;
    int64_t extent;
    float values[4];
} product;

static void delete_product(managed *self) {
    free(self);
    live--;
}

static PyObject *produce(PyObject *Py_UNUSED(module), PyObject *extent) {
    product *made = malloc(sizeof *made);
    *made = (product){{{1, 3}, NULL, delete_product, 0, {0}}, PyLong_AsLong(extent), {1, 2, 3, 4}};
    made->tensor.dl_tensor =
        (DLTensor){made->values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &made->extent, NULL, 0};
    live++;
    return PyLong_FromVoidPtr(made);
}

static PyObject *live_tensors(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return PyLong_FromLong(live);
}

/* Some producers tell a consumed capsule by this lookup failing, and clear the error. */
static void destroy_capsule(PyObject *capsule) {
    const bool legacy = !strcmp(PyCapsule_GetName(capsule), "dltensor");
    void *tensor = PyCapsule_GetPointer(capsule, legacy ? "dltensor" : fresh);
    if (!tensor)
        PyErr_Clear();
    else if (legacy)
        ((DLManagedTensor *)tensor)->deleter(tensor);
    else
        ((managed *)tensor)->deleter(tensor);
}

static PyObject *capsule(PyObject *Py_UNUSED(module), PyObject *args) {
    void *tensor;
    int legacy = 0;
    if (!PyArg_ParseTuple(args, "O&|p", address, &tensor, &legacy)) return NULL;
    return PyCapsule_New(tensor, legacy ? "dltensor" : fresh, destroy_capsule);
}

/* ---- The exchange table, which leaves its decisions to Python ---- */

static int table_export(void *object, managed **out) {
    PyObject *number = PyObject_CallMethod(object, "export", NULL);
    const int exported = number && address(number, out);
    Py_XDECREF(number);
    return exported ? 0 : -1;
}

static int table_import(managed *tensor, void **out) {
    PyObject *self = PyImport_ImportModule("native");
    *out = self ? PyObject_CallMethod(self, "receive", "N", PyLong_FromVoidPtr(tensor)) : NULL;
    Py_XDECREF(self);
    return *out ? 0 : -1;
}

static DLPackExchangeAPI table = {.header = {{1, 3}, NULL},
                                  .managed_tensor_from_py_object_no_sync = table_export,
                                  .managed_tensor_to_py_object_no_sync = table_import};

/* ---- The consumer ---- */

static const DLPackExchangeAPI *table_of(PyObject *type) {
    PyObject *found = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const DLPackExchangeAPI *api =
        found ? PyCapsule_GetPointer(found, "dlpack_exchange_api") : NULL;
    Py_XDECREF(found);
    return api;
}

static PyObject *take_from_table(PyObject *Py_UNUSED(module), PyObject *array) {
    const DLPackExchangeAPI *api = table_of((PyObject *)Py_TYPE(array));
    managed *tensor;
    if (!api || api->managed_tensor_from_py_object_no_sync(array, &tensor)) return NULL;
    return PyLong_FromVoidPtr(tensor);
}

static PyObject *take_from_capsule(PyObject *Py_UNUSED(module), PyObject *capsule) {
    void *tensor = PyCapsule_GetPointer(capsule, fresh);
    if (!tensor || PyCapsule_SetName(capsule, "used_dltensor_versioned")) return NULL;
    return PyLong_FromVoidPtr(tensor);
}

static PyObject *take_from_api(PyObject *Py_UNUSED(module), PyObject *array) {
    const ndp_api *ndp = ndp_import_api();
    ndp_array *held = ndp ? ndp->from_object(array) : NULL;
    if (!held) return NULL;
    managed *tensor;
    ndp_error error;
    const ndp_status status = ndp->to_dlpack(held, &tensor, &error);
    ndp->release(held);
    return status ? ndp->set_error(&error) : PyLong_FromVoidPtr(tensor);
}

static PyObject *give_to_table(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *type;
    managed *tensor;
    void *array;
    if (!PyArg_ParseTuple(args, "OO&", &type, address, &tensor)) return NULL;
    const DLPackExchangeAPI *api = table_of(type);
    return !api || api->managed_tensor_to_py_object_no_sync(tensor, &array) ? NULL : array;
}

static PyObject *release(PyObject *Py_UNUSED(module), PyObject *number) {
    managed *tensor = PyLong_AsVoidPtr(number);
    tensor->deleter(tensor);
    Py_RETURN_NONE;
}

static PyObject *release_without_gil(PyObject *Py_UNUSED(module), PyObject *number) {
    managed *tensor = PyLong_AsVoidPtr(number);
    PyThreadState *state = PyEval_SaveThread();
    tensor->deleter(tensor);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyObject *release_while_raising(PyObject *Py_UNUSED(module), PyObject *number) {
    managed *tensor = PyLong_AsVoidPtr(number);
    PyErr_SetString(PyExc_KeyError, "in flight");
    tensor->deleter(tensor);
    return NULL;
}

/* A list of addresses, as an array that ends in NULL. */
static managed **unpack(PyObject *list) {
    managed **tensors = calloc((size_t)PyList_Size(list) + 1, sizeof *tensors);
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++)
        tensors[i] = PyLong_AsVoidPtr(PyList_GetItem(list, i));
    return tensors;
}

static void release_all(managed **tensors, long pause_nanoseconds) {
    for (managed **each = tensors; *each; each++) {
        (*each)->deleter(*each);
        if (pause_nanoseconds) nanosleep(&(struct timespec){0, pause_nanoseconds}, NULL);
    }
    free(tensors);
}

static void *release_quickly(void *tensors) { return release_all(tensors, 0), NULL; }
static void *release_slowly(void *tensors) { return release_all(tensors, 20000), NULL; }

/* Waits with the GIL held, so a job that wants the GIL never ends. */
static void run_threads(int count, void *(*job)(void *), void *argument) {
    pthread_t threads[count];
    for (int i = 0; i < count; i++)
        if (pthread_create(threads + i, NULL, job, argument)) abort();
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static PyObject *release_on_thread(PyObject *Py_UNUSED(module), PyObject *list) {
    run_threads(1, release_quickly, unpack(list));
    Py_RETURN_NONE;
}

static _Atomic int handover_step;

static void reach_step(int step) {
    while (handover_step < step) nanosleep(&(struct timespec){0, 100000}, NULL);
}

static void *release_as_python_thread(void *argument) {
    managed *tensor = argument;
    const PyGILState_STATE attached = PyGILState_Ensure();
    PyThreadState *state = PyEval_SaveThread();
    handover_step = 1;
    reach_step(2);
    tensor->deleter(tensor);
    handover_step = 3;
    PyEval_RestoreThread(state);
    PyGILState_Release(attached);
    return NULL;
}

static PyObject *release_on_python_thread(PyObject *Py_UNUSED(module), PyObject *number) {
    pthread_t thread;
    handover_step = 0;
    if (pthread_create(&thread, NULL, release_as_python_thread, PyLong_AsVoidPtr(number))) abort();
    PyThreadState *state = PyEval_SaveThread();
    reach_step(1);
    PyEval_RestoreThread(state);
    handover_step = 2;
    reach_step(3);
    state = PyEval_SaveThread();
    pthread_join(thread, NULL);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyObject *release_in_background(PyObject *Py_UNUSED(module), PyObject *list) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, release_slowly, unpack(list))) abort();
    pthread_detach(thread);
    Py_RETURN_NONE;
}

static managed **left_for_exit;

/* It lingers, so that whatever the releases have set going gets its chance to go wrong. */
static void after_finalisation(void) {
    if (*left_for_exit) {
        (*left_for_exit)->deleter(*left_for_exit);
        managed **rest = left_for_exit;
        for (managed **each = rest; *each; each++) each[0] = each[1];
        run_threads(1, release_quickly, rest);
    }
    nanosleep(&(struct timespec){0, 30000000}, NULL);
    puts("released after exit");
}

static PyObject *release_after_exit(PyObject *Py_UNUSED(module), PyObject *list) {
    left_for_exit = unpack(list);
    if (atexit(after_finalisation)) abort();
    Py_RETURN_NONE;
}

typedef struct {
    const DLPackExchangeAPI *table;
    int64_t extent;
    managed *made;
    char error[200];
} allocation;

static void note_error(void *job, const char *kind, const char *message) {
    snprintf(((allocation *)job)->error, sizeof((allocation *)job)->error, "%s: %s", kind, message);
}

static void *allocate(void *argument) {
    allocation *job = argument;
    DLTensor prototype = {NULL, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &job->extent, NULL, 0};
    if (job->table->managed_tensor_allocator(&prototype, &job->made, job, note_error)) return NULL;
    for (int32_t i = 0; i < job->extent; i++) ((int32_t *)job->made->dl_tensor.data)[i] = i;
    return NULL;
}

static PyObject *allocate_on_thread(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *type;
    long long extent;
    if (!PyArg_ParseTuple(args, "OL", &type, &extent)) return NULL;
    allocation job = {.table = table_of(type), .extent = extent};
    run_threads(1, allocate, &job);
    return job.made ? PyLong_FromVoidPtr(job.made) : PyUnicode_FromString(job.error);
}

typedef struct {
    const ndp_api *ndp;
    ndp_array *array;
} sharing;

/* Ends by dropping the reference that this thread was given. */
static void *share(void *argument) {
    const sharing *job = argument;
    for (int i = 0; i < 10000; i++) {
        managed *tensor;
        ndp_array *again;
        if (job->ndp->to_dlpack(job->ndp->retain(job->array), &tensor, NULL) ||
            job->ndp->from_dlpack(tensor, NULL, &again, NULL))
            abort();
        job->ndp->release(job->array);
        job->ndp->release(again);
    }
    job->ndp->release(job->array);
    return NULL;
}

static PyObject *share_on_threads(PyObject *Py_UNUSED(module), PyObject *number) {
    enum { THREADS = 4 };
    sharing job = {ndp_import_api(), NULL};
    ndp_error error;
    if (!job.ndp) return NULL;
    if (job.ndp->from_dlpack(PyLong_AsVoidPtr(number), NULL, &job.array, &error))
        return job.ndp->set_error(&error);
    for (int i = 1; i < THREADS; i++) job.ndp->retain(job.array);
    run_threads(THREADS, share, &job);
    Py_RETURN_NONE;
}

static PyObject *in_subinterpreter(PyObject *Py_UNUSED(module), PyObject *args) {
    managed *tensor = NULL;
    if (!PyArg_ParseTuple(args, "|O&", address, &tensor)) return NULL;
    PyThreadState *ours = PyThreadState_Get(), *theirs = Py_NewInterpreter();
    if (!theirs) abort();
    if (tensor) tensor->deleter(tensor);
    Py_EndInterpreter(theirs);
    PyThreadState_Swap(ours);
    Py_RETURN_NONE;
}

static PyObject *run_in_subinterpreter(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *code;
    if (!PyArg_ParseTuple(args, "s", &code)) return NULL;
    PyThreadState *ours = PyThreadState_Get(), *theirs = Py_NewInterpreter();
    if (!theirs) abort();
    const int status = PyRun_SimpleString(code);
    Py_EndInterpreter(theirs);
    PyThreadState_Swap(ours);
    return PyBool_FromLong(status == 0);
}

static PyObject *interpreter_id(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return PyLong_FromLongLong(PyInterpreterState_GetID(PyInterpreterState_Get()));
}

#define METHOD(name, flags, doc) {#name, name, flags, doc}

static PyMethodDef methods[] = {
    METHOD(produce, METH_O, "(extent) -> a tensor on the floats 1 to 4; malformed if negative"),
    METHOD(live_tensors, METH_NOARGS, "() -> tensors produced, less deleter calls"),
    METHOD(capsule, METH_VARARGS, "(tensor, legacy=False) -> a capsule that owns it"),
    METHOD(take_from_table, METH_O, "(array) -> tensor"),
    METHOD(take_from_capsule, METH_O, "(capsule) -> tensor"),
    METHOD(take_from_api, METH_O, "(array) -> tensor, through ndport's C API"),
    METHOD(give_to_table, METH_VARARGS, "(type, tensor) -> array"),
    METHOD(release, METH_O, "(tensor)"),
    METHOD(release_without_gil, METH_O, "(tensor), on this thread"),
    METHOD(release_while_raising, METH_O, "(tensor), with a KeyError set"),
    METHOD(release_on_thread, METH_O, "([tensor]), waiting for the thread with the GIL held"),
    METHOD(release_on_python_thread, METH_O, "(tensor): the same, for one that dropped the GIL"),
    METHOD(release_in_background, METH_O, "([tensor]), slowly, on a thread that is left running"),
    METHOD(release_after_exit, METH_O, "([tensor]): one on the main thread, the rest on another"),
    METHOD(allocate_on_thread, METH_VARARGS, "(type, n) -> a tensor of range(n), or the error"),
    METHOD(share_on_threads, METH_O, "(tensor): threads retain, export, import and release it"),
    METHOD(in_subinterpreter, METH_VARARGS, "(tensor=None): makes one, releases there, ends it"),
    METHOD(run_in_subinterpreter, METH_VARARGS, "(code) -> whether it raised nothing"),
    METHOD(interpreter_id, METH_NOARGS, "() -> that of the running interpreter"),
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit_native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_size = -1,
                                     .m_methods = methods};
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    PyModule_AddObject(module, "table", PyCapsule_New(&table, "dlpack_exchange_api", NULL));
    return module;
}
