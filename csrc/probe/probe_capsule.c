/* The checker's own capsules and deleters. */
#include "probe.h"

#include <ndport/dlpack.h>

/* The manager_ctx of every tensor that the checker offers; `Ledger` in _check/abi.py. Nothing is
   ever freed, so a second release is counted instead of corrupting the heap. */
typedef struct {
    int64_t releases;
    void *memory;
    size_t size;
} ledger;

static void record_release(ledger *entry) {
    /* Whoever still reads the memory now gets wrong values. */
    if (entry->size) memset(entry->memory, 0xDD, entry->size);
    __atomic_add_fetch(&entry->releases, 1, __ATOMIC_SEQ_CST);
}

static void delete_legacy(DLManagedTensor *managed) { record_release(managed->manager_ctx); }

static void delete_versioned(DLManagedTensorVersioned *managed) {
    record_release(managed->manager_ctx);
}

static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
        if (managed->deleter) managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->deleter) managed->deleter(managed);
    }
}

static PyObject *counting_deleters(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return Py_BuildValue("NN", PyLong_FromVoidPtr((void *)delete_legacy),
                         PyLong_FromVoidPtr((void *)delete_versioned));
}

static PyObject *capsule_new(PyObject *Py_UNUSED(module), PyObject *args) {
    void *managed;
    int versioned;
    if (!PyArg_ParseTuple(args, "O&p", ndp_probe_address, &managed, &versioned)) return NULL;
    return PyCapsule_New(managed, versioned ? "dltensor_versioned" : "dltensor", destroy_capsule);
}

static PyObject *capsule_open(PyObject *Py_UNUSED(module), PyObject *capsule) {
    if (!PyCapsule_CheckExact(capsule)) Py_RETURN_NONE;
    const char *name = PyCapsule_GetName(capsule);
    return Py_BuildValue("zN", name, PyLong_FromVoidPtr(PyCapsule_GetPointer(capsule, name)));
}

static PyObject *capsule_consume(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const int legacy = PyCapsule_IsValid(capsule, "dltensor");
    if (PyCapsule_SetName(capsule, legacy ? "used_dltensor" : "used_dltensor_versioned"))
        return NULL;
    Py_RETURN_NONE;
}

PyMethodDef ndp_probe_capsule_methods[] = {
    {"counting_deleters", counting_deleters, METH_NOARGS,
     "() -> the addresses of the legacy and the versioned deleter"},
    {"capsule_new", capsule_new, METH_VARARGS, "(managed, versioned) -> a capsule that owns it"},
    {"capsule_open", capsule_open, METH_O, "(object) -> (name, pointer), or None if no capsule"},
    {"capsule_consume", capsule_consume, METH_O, "(capsule): rename it as a consumer does"},
    {NULL, NULL, 0, NULL},
};
