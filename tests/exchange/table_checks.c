/* Checks of a DLPack exchange table, called with the GIL held. Each takes a float32 tensor of shape
   (2, 3) that holds 0 to 5, and uses the table of its type. */
#include <Python.h>

#include <ndport/dlpack.h>

#define REQUIRE(condition)                                                                         \
    if (!(condition))                                                                              \
    return PyErr_Occurred()                                                                        \
               ? NULL                                                                              \
               : PyErr_Format(PyExc_AssertionError, "line %d: %s", __LINE__, #condition)

static const DLPackExchangeAPI *table_of(PyObject *x) {
    PyObject *capsule = PyObject_GetAttrString((PyObject *)Py_TYPE(x), "__dlpack_c_exchange_api__");
    const void *table = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    return table;
}

#define TABLE_CHECK(name)                                                                          \
    static PyObject *name##_body(const DLPackExchangeAPI *table, PyObject *x);                     \
    static PyObject *name(PyObject *module, PyObject *x) {                                         \
        const DLPackExchangeAPI *table = table_of(x);                                              \
        return (void)module, table ? name##_body(table, x) : NULL;                                 \
    }                                                                                              \
    static PyObject *name##_body(const DLPackExchangeAPI *table,                                   \
                                 PyObject *x __attribute__((unused)))

static int is_two_by_three(const DLTensor *t) {
    return t->ndim == 2 && t->shape[0] == 2 && t->shape[1] == 3 && t->strides &&
           t->strides[0] == 3 && t->strides[1] == 1 && t->dtype.code == kDLFloat &&
           t->dtype.bits == 32 && t->dtype.lanes == 1 && t->device.device_type == kDLCPU;
}

static float *values(const DLTensor *t) { return (float *)((char *)t->data + t->byte_offset); }

TABLE_CHECK(version) {
    REQUIRE(table->header.version.major == 1 && table->header.version.minor >= 3);
    Py_RETURN_TRUE;
}

TABLE_CHECK(no_null_function) {
    REQUIRE(table->managed_tensor_allocator && table->managed_tensor_from_py_object_no_sync &&
            table->managed_tensor_to_py_object_no_sync && table->dltensor_from_py_object_no_sync &&
            table->current_work_stream);
    Py_RETURN_TRUE;
}

static void count_error(void *count, const char *kind, const char *message) {
    *(int *)count += kind && kind[0] && message && message[0] ? 1 : 100;
}

TABLE_CHECK(allocator) {
    int64_t shape[] = {2, 3};
    DLTensor prototype = {NULL, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
    DLManagedTensorVersioned *made = NULL;
    int errors = 0;
    REQUIRE(table->managed_tensor_allocator(&prototype, &made, &errors, count_error) == 0);
    REQUIRE(errors == 0 && is_two_by_three(&made->dl_tensor) && made->flags == 0);
    memset(values(&made->dl_tensor), 0, 6 * sizeof(float));
    made->deleter(made);
    Py_RETURN_TRUE;
}

TABLE_CHECK(allocator_error) {
    int64_t shape[] = {-1};
    DLTensor prototype = {NULL, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
    DLManagedTensorVersioned *made = NULL;
    int errors = 0;
    REQUIRE(table->managed_tensor_allocator(&prototype, &made, &errors, count_error) != 0);
    REQUIRE(errors == 1 && !made && !PyErr_Occurred());
    Py_RETURN_TRUE;
}

TABLE_CHECK(owning_export) {
    DLManagedTensorVersioned *managed = NULL;
    REQUIRE(table->managed_tensor_from_py_object_no_sync(x, &managed) == 0);
    REQUIRE(managed->version.major == 1 && is_two_by_three(&managed->dl_tensor));
    REQUIRE(values(&managed->dl_tensor)[5] == 5);
    managed->deleter(managed);
    Py_RETURN_TRUE;
}

/* Returns the new object. */
TABLE_CHECK(round_trip) {
    DLManagedTensorVersioned *managed = NULL;
    void *object = NULL;
    REQUIRE(table->managed_tensor_from_py_object_no_sync(x, &managed) == 0);
    REQUIRE(table->managed_tensor_to_py_object_no_sync(managed, &object) == 0);
    return object;
}

TABLE_CHECK(borrowed_view) {
    DLTensor view;
    REQUIRE(table->dltensor_from_py_object_no_sync(x, &view) == 0);
    REQUIRE(is_two_by_three(&view) && values(&view)[4] == 4);
    Py_RETURN_TRUE;
}

TABLE_CHECK(current_stream) {
    void *stream = NULL;
    REQUIRE(table->current_work_stream(kDLCPU, 0, &stream) == 0 && !stream);
    Py_RETURN_TRUE;
}

TABLE_CHECK(wrong_object) {
    DLManagedTensorVersioned *managed = NULL;
    REQUIRE(table->managed_tensor_from_py_object_no_sync(Py_None, &managed) == 0);
    Py_RETURN_FALSE;
}

#define METHOD(name) {#name, name, METH_O, NULL}
static PyMethodDef methods[] = {
    METHOD(version),       METHOD(no_null_function), METHOD(allocator),     METHOD(allocator_error),
    METHOD(owning_export), METHOD(round_trip),       METHOD(borrowed_view), METHOD(current_stream),
    METHOD(wrong_object),  {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "table_checks",
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit_table_checks(void) { return PyModuleDef_Init(&definition); }
