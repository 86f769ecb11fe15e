/* A Python extension that reaches ndport through its capsule. It needs only the include folder. */
#include <ndport/extension.h>

static const ndp_api *ndp;

static void *allocate(void *context, size_t nbytes, size_t alignment) {
    (void)context;
    return aligned_alloc(alignment, (nbytes + alignment - 1) / alignment * alignment);
}

static void release(void *context, void *data) {
    (void)context;
    free(data);
}

/* as_float32(x): a float32 copy of any framework's array, from our allocator, in x's framework. */
static PyObject *as_float32(PyObject *module, PyObject *x) {
    (void)module;
    ndp_array *source = ndp->from_object(x), *copy = NULL;
    if (!source) return NULL;
    const DLTensor *tensor = ndp->tensor(source);
    const ndp_allocator allocator = {allocate, release, NULL};
    ndp_error error;
    ndp_status status = ndp->empty(tensor->ndim, tensor->shape, (DLDataType){kDLFloat, 32, 1},
                                   (DLDevice){kDLCPU, 0}, &allocator, &copy, &error);
    if (status == NDP_OK) status = ndp->copy(copy, source, 0, &error);
    PyObject *result = status == NDP_OK ? ndp->to_object(copy, x) : ndp->set_error(&error);
    ndp->release(copy);
    ndp->release(source);
    return result;
}

/* Exports `array` and imports the export. */
static ndp_status reimport(ndp_array *array, int legacy, ndp_array **out, ndp_error *error) {
    DLManagedTensor *old;
    DLManagedTensorVersioned *current;
    ndp_status status =
        legacy ? ndp->to_dlpack_legacy(array, &old, error) : ndp->to_dlpack(array, &current, error);
    if (status != NDP_OK) return status;
    status = legacy ? ndp->from_dlpack_legacy(old, NULL, out, error)
                    : ndp->from_dlpack(current, NULL, out, error);
    /* An import takes ownership only when it succeeds. */
    if (status != NDP_OK) legacy ? old->deleter(old) : current->deleter(current);
    return status;
}

/* use_counts(legacy): the use count before an export, while its import lives, and after. */
static PyObject *use_counts(PyObject *module, PyObject *legacy) {
    (void)module;
    const ndp_allocator allocator = {allocate, release, NULL};
    ndp_array *array, *imported;
    ndp_error error;
    if (ndp->empty(1, (int64_t[]){4}, (DLDataType){kDLInt, 8, 1}, (DLDevice){kDLCPU, 0}, &allocator,
                   &array, &error) != NDP_OK)
        return ndp->set_error(&error);
    const long long before = ndp->use_count(array);
    if (reimport(array, legacy == Py_True, &imported, &error) != NDP_OK) {
        ndp->release(array);
        return ndp->set_error(&error);
    }
    const long long during = ndp->use_count(array);
    ndp->release(imported);
    const long long after = ndp->use_count(array);
    ndp->release(array);
    return Py_BuildValue("LLL", before, during, after);
}

static PyMethodDef methods[] = {{"as_float32", as_float32, METH_O, NULL},
                                {"use_counts", use_counts, METH_O, NULL},
                                {NULL, NULL, 0, NULL}};
static PyModuleDef_Slot slots[] = {
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "c_extension",
                                 .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit_c_extension(void) {
    ndp = ndp_import_api();
    return ndp ? PyModuleDef_Init(&definition) : NULL;
}
