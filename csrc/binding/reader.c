/* Choosing a reader for each type, and what the readers share. */
#include "binding/reader.h"

#include "binding/capsule.h"
#include "binding/devices/devices.h"
#include "binding/release.h"
#include "core/layout.h"

_Static_assert(sizeof(ndpy_kind) == sizeof(uint32_t), "a kind shares a word with its tag");
_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "ndport needs a 64-bit platform");

_Atomic uint64_t ndpy_kind_cache[NDPY_KIND_SLOTS];

/* The specification has a table live as long as the process. Past this many, types are read through
   __dlpack__. */
enum { MAX_TABLES = 4096, MAX_CHAIN = 64 };
static _Atomic(const DLPackExchangeAPI *) tables[MAX_TABLES];

const DLPackExchangeAPI *ndpy_table_of(ndpy_kind kind) { return tables[kind.table]; }

uint16_t ndpy_table_index(const DLPackExchangeAPIHeader *header) {
    for (int link = 0; header && header->version.major != DLPACK_MAJOR_VERSION; link++)
        header = link < MAX_CHAIN ? header->prev_api : NULL;
    const DLPackExchangeAPI *table = (const DLPackExchangeAPI *)header;
    for (uint16_t index = 1; table && index < MAX_TABLES; index++) {
        const DLPackExchangeAPI *found = NULL;
        if (atomic_compare_exchange_strong(tables + index, &found, table) || found == table)
            return index;
    }
    return 0;
}

int ndpy_kind_lookup(PyTypeObject *type, ndpy_kind *kind) {
    /* Looking anything up on a type gives it a version tag. */
    PyObject_HasAttrString((PyObject *)type, "__dlpack__");
    const uint64_t tag = ndpy_version_tag(type);
    if (ndpy_classify((PyObject *)type, kind) < 0) return -1;
    uint32_t packed;
    memcpy(&packed, kind, sizeof packed);
    if (tag) atomic_store_explicit(ndpy_kind_slot(type), tag << 32 | packed, memory_order_release);
    return 0;
}

ndpy_outcome ndpy_malformed(const ndp_error *error) {
    PyErr_Format(PyExc_BufferError, "the producer's tensor is malformed: %s", error->message);
    return NDPY_FAILED;
}

NDP_COLD static void keep_byte_strides(ndp_loan *loan, const Py_ssize_t *strides, int64_t mask) {
    bool uneven = false;
    for (int axis = 0; axis < loan->array.tensor.ndim; axis++) {
        if (loan->shape[axis] == 0) return;
        uneven |= loan->shape[axis] != 1 && (strides[axis] & mask);
    }
    if (!uneven) return;
    memcpy(loan->strides, strides, (size_t)loan->array.tensor.ndim * sizeof *strides);
    loan->array.flags |= NDP_F_BYTE_STRIDES;
}

ndpy_outcome ndpy_describe_bytes(ndp_loan *loan, int ndim, const Py_ssize_t *shape,
                                 const Py_ssize_t *strides) {
    DLTensor *tensor = &loan->array.tensor;
    ndp_error error;
    tensor->ndim = ndim;
    if (NDP_UNLIKELY((unsigned)ndim > NDP_MAX_DIMS || !strides || !shape)) {
        const DLTensor dense = {tensor->data,     tensor->device, ndim, tensor->dtype,
                                (int64_t *)shape, NULL,           0};
        return ndp_loan_describe(loan, &dense, loan->array.flags, &error) ? ndpy_malformed(&error)
                                                                          : NDPY_READ;
    }
    /* Every item size here is a power of two. */
    const int shift = __builtin_ctzll(ndp_dtype_alignment(tensor->dtype));
    int64_t seen = 0;
    for (int axis = 0; axis < ndim; axis++) {
        loan->shape[axis] = shape[axis];
        loan->strides[axis] = strides[axis] >> shift;
        seen |= strides[axis];
        __asm__("" : "+r"(axis)); /* ranks are too small to repay a vector loop */
    }
    const int64_t mask = (INT64_C(1) << shift) - 1;
    if (NDP_UNLIKELY(seen & mask)) keep_byte_strides(loan, strides, mask);
    return NDP_UNLIKELY(ndp_validate(loan, &error)) ? ndpy_malformed(&error) : NDPY_READ;
}

ndpy_outcome ndpy_read_table(PyObject *x, const DLPackExchangeAPI *table, ndp_loan *loan) {
    DLManagedTensorVersioned *managed = NULL;
    if (table->managed_tensor_from_py_object_no_sync(x, &managed) == 0 && managed)
        return ndpy_read_managed(managed, true, loan);
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_BufferError, "the exchange table of %s gave no tensor, and no reason",
                     Py_TYPE(x)->tp_name);
    return NDPY_FAILED;
}

static inline ndpy_outcome follow_route(PyObject *x, ndpy_kind kind, unsigned mode,
                                        PyObject *stream, ndp_loan *loan) {
    if (kind.route == NDPY_ROUTE_NUMPY) return ndpy_read_numpy(x, loan);
    if (kind.route == NDPY_ROUTE_TORCH) return ndpy_read_torch(x, mode, loan);
    if (kind.route == NDPY_ROUTE_NDPORT) {
        ndpy_snapshot(x, loan);
        return NDPY_READ;
    }
    switch (kind.route) {
    case NDPY_ROUTE_JAX: return ndpy_read_jax(x, stream, loan);
    case NDPY_ROUTE_TABLE: return ndpy_read_table(x, ndpy_table_of(kind), loan);
    case NDPY_ROUTE_CAPSULE:
        return mode & NDPY_CAPSULES ? ndpy_read_capsule(x, true, loan) : NDPY_NOT_ARRAY;
    default: return ndpy_read_general(x, kind.route, mode, stream, loan);
    }
}

ndpy_outcome ndpy_read(PyObject *x, ndpy_kind kind, unsigned mode, PyObject *stream,
                       ndp_loan *loan) {
    ndpy_drain();
    ndp_loan_init(loan);
    ndpy_outcome outcome = follow_route(x, kind, mode, stream, loan);
    if (NDP_LIKELY(outcome == NDPY_READ)) {
        if (NDP_LIKELY(loan->array.tensor.device.device_type == kDLCPU && !stream)) return outcome;
        if (ndpy_device_imported(x, kind, mode, stream, loan) == 0) return outcome;
        outcome = NDPY_FAILED;
    }
    ndpy_loan_end(loan);
    return outcome;
}
