/* Reading any framework's array into a loan. Everything here needs the GIL. */
#ifndef NDP_BINDING_READER_H
#define NDP_BINDING_READER_H

#include "binding/object.h"

/* Whose array an object is, which is also the kind of array that results go back as. */
typedef enum ndpy_family {
    NDPY_FAMILY_OTHER, /* no known way back */
    NDPY_FAMILY_NDPORT,
    NDPY_FAMILY_NUMPY,
    NDPY_FAMILY_TORCH,
    NDPY_FAMILY_JAX,
    NDPY_FAMILY_TABLE /* any other type with an exchange table */
} ndpy_family;

typedef enum ndpy_route {
    NDPY_ROUTE_NDPORT,
    NDPY_ROUTE_NUMPY,
    NDPY_ROUTE_TORCH,
    NDPY_ROUTE_JAX,
    NDPY_ROUTE_TABLE,
    NDPY_ROUTE_CAPSULE,
    NDPY_ROUTE_DLPACK,
    NDPY_ROUTE_ARROW,
    NDPY_ROUTE_TORCH_SUBCLASS, /* overrides __dlpack__ or __torch_dispatch__ */
    NDPY_ROUTE_JAX_TRACER,
    NDPY_ROUTE_NUMPY_MASKED,
    NDPY_ROUTE_NUMPY_SCALAR,
    NDPY_ROUTE_INSTANCE /* the type says nothing: look for a protocol on the object */
} ndpy_route;

/* What is known about a Python type. */
typedef struct ndpy_kind {
    uint8_t route, family;
    uint16_t table; /* an index for ndpy_table_of; 0 for none */
} ndpy_kind;

typedef enum ndpy_outcome {
    NDPY_FAILED = -1, /* an exception is set; none is for the outcomes below */
    NDPY_READ = 0,
    NDPY_NOT_ARRAY,
    NDPY_UNRESOLVED,    /* its values are not in memory as they stand: a negative view, say */
    NDPY_REQUIRES_GRAD, /* and grad mode is on */
    NDPY_TRACED         /* a JAX tracer, or a torch tensor that is fake, batched or a wrapper */
} ndpy_outcome;

/* Modes of ndpy_read. */
enum {
    NDPY_INTERFACES = 1, /* also take buffers and the array interfaces */
    NDPY_ALLOW_GRAD = 2,
    NDPY_CAPSULES = 4,     /* also take a raw capsule; see ndpy_capsule_commit */
    NDPY_IMPORTING = 8,    /* the loan is to become an NDArray */
    NDPY_REFUSE_DUALS = 16 /* fail on a torch tensor that has a forward-mode tangent */
};

/* A type's version tag changes when it or a base is modified, and is never given to another type,
   so a stale entry cannot match. Tag and kind share a word, which needs no lock. */
enum { NDPY_KIND_SLOTS = 256 };
extern _Atomic uint64_t ndpy_kind_cache[NDPY_KIND_SLOTS];

static inline _Atomic uint64_t *ndpy_kind_slot(PyTypeObject *type) {
    return ndpy_kind_cache + ((uintptr_t)type >> 4 ^ (uintptr_t)type >> 12) % NDPY_KIND_SLOTS;
}

static inline uint32_t ndpy_version_tag(PyTypeObject *type) {
    return __atomic_load_n(&type->tp_version_tag, __ATOMIC_RELAXED);
}

int ndpy_kind_lookup(PyTypeObject *type, ndpy_kind *kind) NDP_COLD;

static inline int ndpy_kind_of(PyTypeObject *type, ndpy_kind *kind) {
    const uint64_t entry = atomic_load_explicit(ndpy_kind_slot(type), memory_order_acquire);
    const uint32_t tag = ndpy_version_tag(type), packed = (uint32_t)entry;
    if (NDP_UNLIKELY(entry >> 32 != tag || !tag)) return ndpy_kind_lookup(type, kind);
    memcpy(kind, &packed, sizeof packed);
    return 0;
}

/* The type's exchange table (torch and NDArray have one too), or NULL. */
const DLPackExchangeAPI *ndpy_table_of(ndpy_kind kind);

/* The index of the newest table that we understand in the chain at `header`, or 0. */
uint16_t ndpy_table_index(const DLPackExchangeAPIHeader *header);

/* Starts `loan` and reads `x`, of the given kind, into it. `x` must outlast the loan. The loan may
   be raw, or flagged as a copy, and holds nothing unless the outcome is NDPY_READ. `stream` is the
   consumer's, or NULL. May run any Python code. */
ndpy_outcome ndpy_read(PyObject *x, ndpy_kind kind, unsigned mode, PyObject *stream,
                       ndp_loan *loan);

/* Raises the error for an outcome other than NDPY_READ, calling the argument `name`. */
int ndpy_refuse(int outcome, PyObject *x, const char *name);

/* Tells the framework that `x` is written to: bumps a torch tensor's version counter. */
int ndpy_mark_written(PyObject *x, ndpy_kind kind);

/* For the readers. Each of these fills in a started loan. */

/* Raises a validator's error as a refusal of the producer's tensor. */
ndpy_outcome ndpy_malformed(const ndp_error *error) NDP_COLD;

/* Sets the rank, shape and strides from strides in bytes, or dense ones if those are NULL, and
   validates. The data, dtype, device and flags are in place. */
ndpy_outcome ndpy_describe_bytes(ndp_loan *loan, int ndim, const Py_ssize_t *shape,
                                 const Py_ssize_t *strides);

/* Describes a buffer, and takes no hold on it. */
ndpy_outcome ndpy_describe_buffer(ndp_loan *loan, const Py_buffer *view);

/* The dtype of a NumPy kind character ('f') and an item size. */
bool ndpy_dtype_of_kind(char kind, Py_ssize_t itemsize, DLDataType *out);

ndpy_outcome ndpy_read_numpy(PyObject *x, ndp_loan *loan);
ndpy_outcome ndpy_read_torch(PyObject *x, unsigned mode, ndp_loan *loan);
ndpy_outcome ndpy_read_jax(PyObject *x, PyObject *stream, ndp_loan *loan);
ndpy_outcome ndpy_read_table(PyObject *x, const DLPackExchangeAPI *table, ndp_loan *loan);

/* Written in Cython. */
int ndpy_classify(PyObject *type, ndpy_kind *kind);
int ndpy_read_general(PyObject *x, int route, unsigned mode, PyObject *stream, ndp_loan *loan);
int ndpy_read_torch_safely(PyObject *x, unsigned mode, ndp_loan *loan);

#endif
