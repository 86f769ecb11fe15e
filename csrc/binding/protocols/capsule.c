#include "binding/protocols/capsule.h"

#include "core/managed.h"

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";
static const char used_legacy_name[] = "used_dltensor";
static const char used_versioned_name[] = "used_dltensor_versioned";

static const char *used_name(bool versioned) {
    return versioned ? used_versioned_name : used_legacy_name;
}

ndpy_outcome ndpy_read_managed(void *managed, bool versioned, ndp_loan *loan) {
    ndp_error error;
    const ndp_status status = ndp_managed_describe(loan, managed, versioned, &error);
    ndp_managed_take(loan, managed, versioned);
    return status == NDP_OK ? NDPY_READ : ndpy_malformed(&error);
}

/* Marks the capsule as used, in one step, so that only one of two threads gets its tensor. */
static void *claim(PyObject *capsule, bool *versioned) {
    void *managed = NULL;
    const char *name;
    Py_BEGIN_CRITICAL_SECTION(capsule);
    name = PyCapsule_GetName(capsule);
    *versioned = name && !strcmp(name, versioned_name);
    if (*versioned || (name && !strcmp(name, legacy_name))) {
        managed = PyCapsule_GetPointer(capsule, name);
        PyCapsule_SetName(capsule, used_name(*versioned));
    }
    Py_END_CRITICAL_SECTION();
    if (managed) return managed;
    if (name && (!strcmp(name, used_versioned_name) || !strcmp(name, used_legacy_name)))
        PyErr_SetString(PyExc_ValueError, "this DLPack capsule has already been consumed, and each "
                                          "can be only once; ask the producer for another");
    else
        PyErr_Format(PyExc_ValueError, "the capsule is named '%s', expected '%s' or '%s'",
                     name ? name : "", versioned_name, legacy_name);
    return NULL;
}

void ndpy_return_capsule(void *capsule, void *name) {
    Py_BEGIN_CRITICAL_SECTION((PyObject *)capsule);
    PyCapsule_SetName(capsule, name);
    Py_END_CRITICAL_SECTION();
}

void ndpy_capsule_take(ndp_loan *loan) {
    const bool versioned = loan->owner.data == versioned_name;
    ndp_managed_take(loan, PyCapsule_GetPointer(loan->owner.context, used_name(versioned)),
                     versioned);
}

ndpy_outcome ndpy_read_capsule(PyObject *capsule, bool tentative, ndp_loan *loan) {
    bool versioned;
    void *managed = claim(capsule, &versioned);
    if (!managed) return NDPY_FAILED;
    if (!tentative) return ndpy_read_managed(managed, versioned, loan);
    loan->owner = (ndp_owner){ndpy_return_capsule, capsule,
                              (void *)(versioned ? versioned_name : legacy_name)};
    ndp_error error;
    return ndp_managed_describe(loan, managed, versioned, &error) ? ndpy_malformed(&error)
                                                                  : NDPY_READ;
}

/* A consumer renames the capsule to "used_...", and calls the deleter itself. */
static void destroy(PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    if (!name || name[0] == 'u') return;
    const bool versioned = name == versioned_name || !strcmp(name, versioned_name);
    if (versioned || !strcmp(name, legacy_name))
        ndp_managed_delete(PyCapsule_GetPointer(capsule, name), versioned);
}

PyObject *ndpy_export_capsule(const ndp_array *array, bool versioned, bool copied) {
    void *managed;
    ndp_error error;
    if (NDP_UNLIKELY(ndp_managed_export(array, versioned, copied, &managed, &error))) {
        ndpy_raise(&error);
        return NULL;
    }
    PyObject *capsule = PyCapsule_New(managed, versioned ? versioned_name : legacy_name, destroy);
    if (!capsule) ndp_managed_delete(managed, versioned);
    return capsule;
}
