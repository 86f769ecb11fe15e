# The binding's own C files, as Cython sees them.
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uintptr_t

from c_core cimport (
    DLDataType, DLDevice, DLPackExchangeAPI, DLPackExchangeAPIHeader, ndp_array, ndp_error,
    ndp_loan, ndp_spec,
)

cdef extern from "binding/object.h":
    int ndpy_object_init(object array_type, object copy_required_error) except -1
    int ndpy_raise(const ndp_error *error) except -1
    object ndpy_wrap_new(ndp_array *array)
    object ndpy_wrap(ndp_array *array)
    object ndpy_wrap_loan(ndp_loan *loan)
    void ndpy_snapshot(object array, ndp_loan *loan)
    void ndpy_snapshot_order(object array, ndp_loan *loan, uint8_t *order)
    int ndpy_resize(object array, int32_t ndim, const int64_t *shape) except -1
    void ndpy_loan_hold(ndp_loan *loan, PyObject *stolen)
    void ndpy_loan_end(ndp_loan *loan)

cdef extern from "binding/release.h":
    int ndpy_release_init(unsigned long main_thread) except -1
    void ndpy_release_shutdown()
    void ndpy_drain()

cdef extern from "binding/reader.h":
    enum:
        NDPY_FAMILY_OTHER, NDPY_FAMILY_NDPORT, NDPY_FAMILY_NUMPY, NDPY_FAMILY_TORCH
        NDPY_FAMILY_JAX, NDPY_FAMILY_TABLE
    enum:
        NDPY_ROUTE_NDPORT, NDPY_ROUTE_NUMPY, NDPY_ROUTE_TORCH, NDPY_ROUTE_JAX, NDPY_ROUTE_TABLE
        NDPY_ROUTE_CAPSULE, NDPY_ROUTE_DLPACK, NDPY_ROUTE_ARROW, NDPY_ROUTE_TORCH_SUBCLASS
        NDPY_ROUTE_JAX_TRACER, NDPY_ROUTE_NUMPY_MASKED, NDPY_ROUTE_NUMPY_SCALAR
        NDPY_ROUTE_INSTANCE
    enum:
        NDPY_READ, NDPY_NOT_ARRAY, NDPY_UNRESOLVED, NDPY_REQUIRES_GRAD, NDPY_TRACED
    enum:
        NDPY_INTERFACES, NDPY_ALLOW_GRAD, NDPY_CAPSULES, NDPY_IMPORTING, NDPY_REFUSE_DUALS
    ctypedef struct ndpy_kind:
        uint8_t route
        uint8_t family
        uint16_t table

    int ndpy_kind_of(PyTypeObject *type, ndpy_kind *kind) except -1
    const DLPackExchangeAPI *ndpy_table_of(ndpy_kind kind)
    uint16_t ndpy_table_index(const DLPackExchangeAPIHeader *header)
    int ndpy_read(object x, ndpy_kind kind, unsigned mode, PyObject *stream,
                  ndp_loan *loan) except -1
    int ndpy_read_table(object x, const DLPackExchangeAPI *table, ndp_loan *loan) except -1
    int ndpy_describe_bytes(ndp_loan *loan, int ndim, const Py_ssize_t *shape,
                            const Py_ssize_t *strides) except -1
    int ndpy_describe_buffer(ndp_loan *loan, const Py_buffer *view) except -1
    bint ndpy_dtype_of_kind(char kind, Py_ssize_t itemsize, DLDataType *out)

cdef extern from "binding/buffer.h":
    int ndpy_get_buffer(object array, Py_buffer *view, int flags) except -1
    void ndpy_release_buffer(Py_buffer *view)

cdef extern from "binding/capsule.h":
    int ndpy_read_capsule(object capsule, bint tentative, ndp_loan *loan) except -1
    void ndpy_capsule_commit(ndp_loan *loan)
    object ndpy_export_capsule(const ndp_array *array, bint versioned, bint copied)

cdef extern from "binding/numpy_arrays.h":
    bint ndpy_numpy_init(void **api)
    PyObject *ndpy_numpy_dtype(DLDataType dtype) except NULL

cdef extern from "binding/torch_reader.h":
    const char *ndpy_torch_link(const char *path, object get_storage, object storage_type, int gpu)
    void *ndpy_torch_impl(object tensor)
    void ndpy_torch_find_storage(object tensor, object storage, void *storage_impl)
    int ndpy_read_torch_quickly(object x, unsigned mode, ndp_loan *loan) except -1
    int ndpy_torch_trust(dict forward_ad) except -1
    bint ndpy_fits_storage(const ndp_array *array, uintptr_t base, int64_t nbytes)

cdef extern from "binding/exchange.h":
    ctypedef enum ndpy_copy_rule:
        NDPY_COPY_IF_NEEDED, NDPY_COPY_ALWAYS, NDPY_COPY_NEVER
    ctypedef struct ndpy_needs:
        ndpy_kind target
        DLDataType dtype
        DLDevice device
        bint has_device
        bint assume_writable
        bint packed
        char order
        ndpy_copy_rule copy
        size_t alignment

    int ndpy_permit_copy(const ndpy_needs *needs, const char *reason) except -1
    int ndpy_replace_with_copy(ndp_loan *loan, const ndpy_needs *needs,
                               const char *reason) except -1
    void ndpy_report_copy(const ndp_array *copy, const char *reason)
    const char *ndpy_obstacle(const ndp_loan *loan, const ndpy_needs *needs)
    int ndpy_satisfy(ndp_loan *loan, const ndpy_needs *needs) except -1
    object ndpy_write(ndp_loan *loan, ndpy_kind target)
    object ndpy_deliver(ndp_array *array, ndpy_kind target)
    int ndpy_allocate(const ndp_spec *spec, ndp_array **out) except -1
    int ndpy_copy(ndp_array *destination, const ndp_array *source, uint32_t options) except -1
    int ndpy_duplicate(const ndp_array *source, ndp_spec *spec, uint32_t options,
                       ndp_array **out) except -1
    void ndpy_copy_order(const ndp_array *source, char order, uint8_t *dim_order)
    DLDevice ndpy_copy_device(const ndp_array *source)
    int ndpy_check_implicit_cast(DLDataType source, DLDataType target) except -1

cdef extern from "binding/devices/devices.h":
    int ndpy_device_exporting(ndp_loan *loan, object stream) except -1
    int ndpy_host_access(const ndp_array *array, const char *name) except -1

cdef extern from "binding/shortcuts.h":
    int ndpy_install_shortcuts(dict module_dict) except -1

cdef extern from "binding/table.h":
    const DLPackExchangeAPI ndpy_exchange_table
    const void *ndpy_extension_table()
    const char *NDP_API_CAPSULE
