#include "binding/streams/origin.h"

typedef struct origin {
    ndp_owner inner;
    PyObject *producer, *stream;
    atomic_bool outdated;
} origin;

static void release_origin(void *context, void *unused) {
    (void)unused;
    origin *self = context;
    if (self->inner.release) self->inner.release(self->inner.context, self->inner.data);
    Py_DECREF(self->producer);
    Py_DECREF(self->stream);
    free(self);
}

static origin *origin_of(const ndp_array *array) {
    const ndp_owner *owner =
        array->storage ? &array->storage->owner : &((const ndp_loan *)array)->owner;
    if (owner->release == ndp_storage_deleter) owner = &((ndp_storage *)owner->context)->owner;
    return owner->release == release_origin ? owner->context : NULL;
}

int ndpy_origin_attach(ndp_loan *loan, PyObject *producer, PyObject *stream) {
    origin *self = malloc(sizeof *self);
    if (!self) {
        PyErr_NoMemory();
        return -1;
    }
    *self = (origin){loan->owner, Py_NewRef(producer), Py_NewRef(stream ? stream : Py_None), false};
    loan->owner = (ndp_owner){release_origin, self, NULL};
    loan->owner_flags |= NDP_OWNER_NEEDS_HOST;
    return 0;
}

int ndpy_origin_was_asked(const ndp_array *array, PyObject *stream) {
    const origin *self = origin_of(array);
    return PyObject_RichCompareBool(self ? self->stream : Py_None, stream, Py_EQ);
}

int ndpy_origin_ask(const ndp_array *array, PyObject *stream) {
    const origin *self = origin_of(array);
    if (!self || self->outdated || !PyObject_HasAttrString(self->producer, "__dlpack__")) return 0;
    return ndpy_ask_producer(self->producer, stream) < 0 ? -1 : 1;
}

void ndpy_origin_forget(const ndp_array *array) {
    origin *self = origin_of(array);
    if (self) self->outdated = true;
}
