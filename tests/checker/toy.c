/* The parts of toy.py that have to be C: deleters, destructors and the table's entry points. */
#include <Python.h>

#include <ndport/dlpack.h>

static PyObject *library;
static const char *fault = "";

static int has(const char *name) { return strcmp(fault, name) == 0; }

void select_library(PyObject *selected, const char *selected_fault) {
    Py_XSETREF(library, Py_NewRef(selected));
    fault = selected_fault;
}

static void release(PyObject *holder) {
    if (has("deleter_leaks")) return;
    if (!Py_IsInitialized() && !has("deleter_outlives_python")) return;
    if (!PyGILState_GetThisThreadState()) {
        if (has("deleter_needs_python_thread")) Py_FatalError("a deleter ran without the GIL");
        if (has("deleter_leaks_off_thread")) return;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(holder);
    if (has("deleter_raises")) PyErr_SetNone(PyExc_RuntimeError);
    PyGILState_Release(state);
}

void delete_legacy(DLManagedTensor *managed) { release(managed->manager_ctx); }

void delete_versioned(DLManagedTensorVersioned *managed) { release(managed->manager_ctx); }

void destroy_capsule(PyObject *capsule) {
    const int consumed = strncmp(PyCapsule_GetName(capsule), "used_", 5) == 0;
    if (has("destructor_clears_exception")) PyErr_Clear();
    if (!consumed && !has("destructor_leaks")) release(PyCapsule_GetContext(capsule));
    /* Only the array goes: the struct must survive for the checker to give its verdict. */
    if (consumed && has("destructor_releases_consumed"))
        PyList_SetSlice(PyCapsule_GetContext(capsule), 0, 1, NULL);
}

void clear_exception(PyObject *Py_UNUSED(capsule)) { PyErr_Clear(); }

static int status_of(PyObject *result) {
    if (!result && has("table_fails_silently")) PyErr_Clear();
    const int status = result ? (int)PyLong_AsLong(result) : -1;
    Py_XDECREF(result);
    return status;
}

int table_allocate(void *prototype, void *out, void *context, void *set_error) {
    if (has("allocator_needs_gil") && !PyGILState_Check()) Py_FatalError("the GIL is not held");
    PyGILState_STATE state = PyGILState_Ensure();
    const int status = status_of(
        PyObject_CallMethod(library, "table_allocate", "nnnn", prototype, out, context, set_error));
    PyGILState_Release(state);
    return status;
}

int table_export(PyObject *array, void *out) {
    return status_of(PyObject_CallMethod(library, "table_export", "On", array, out));
}

int table_import(void *managed, void *out) {
    return status_of(PyObject_CallMethod(library, "table_import", "nn", managed, out));
}

int table_view(PyObject *array, void *out) {
    return status_of(PyObject_CallMethod(library, "table_view", "On", array, out));
}

int table_stream(int device_type, int Py_UNUSED(device_id), void *out) {
    return status_of(PyObject_CallMethod(library, "table_stream", "in", device_type, out));
}
