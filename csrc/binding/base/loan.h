/* What every reader of an array shares. Everything here needs the GIL. */
#ifndef NDP_BINDING_BASE_LOAN_H
#define NDP_BINDING_BASE_LOAN_H

#include "binding/base/errors.h"
#include "core/array.h"

typedef enum ndpy_outcome {
    NDPY_FAILED = -1, /* an exception is set; none is for the outcomes below */
    NDPY_READ = 0,
    NDPY_NOT_ARRAY,
    NDPY_UNRESOLVED,    /* its values are not in memory as they stand: a negative view, say */
    NDPY_REQUIRES_GRAD, /* and its framework is recording gradients */
    NDPY_TRACED         /* a tracer, or a tensor that is fake, batched or a wrapper */
} ndpy_outcome;

/* The mode of a read. */
enum {
    NDPY_INTERFACES = 1,    /* also take buffers and the array interfaces */
    NDPY_ALLOW_GRAD = 2,    /* never answer NDPY_REQUIRES_GRAD */
    NDPY_CAPSULES = 4,      /* also take a raw capsule; see ndpy_capsule_commit */
    NDPY_IMPORTING = 8,     /* the loan is to become an NDArray */
    NDPY_REFUSE_DUALS = 16, /* fail on a tensor that has a forward-mode tangent */
    NDPY_VALUES = 32,       /* numbers and sequences are NDPY_UNRESOLVED */
    NDPY_SHARING = 64,      /* the memory may be shared beyond the current call */
    NDPY_NO_COPY = 1 << 9,  /* a source that would have to compute its values must refuse */
    NDPY_SCALARS = 1 << 10  /* a library's scalar is lent as it is, for copying at once */
};

/* The binding's owner flags. They share a word with those in core/storage.h and cuda/stream.h. */
enum {
    NDPY_OWNER_LOCKS_BUFFER = 1 << 5, /* its exporter cannot close or resize until the release */
    NDPY_OWNER_IS_MEMORY = 1 << 2, /* the held object is bare memory, fit to be an array's base */
    NDPY_OWNER_TRANSIENT = 1 << 3  /* nothing can hold the memory past the current call */
};

/* An ndp_deleter whose context is a reference to a Python object. */
void ndpy_release_object(void *object, void *unused);

/* Makes a loan that holds nothing hold `object`, whose reference is stolen. */
static inline void ndpy_loan_hold(ndp_loan *loan, PyObject *object) {
    loan->owner = (ndp_owner){ndpy_release_object, object, NULL};
    loan->owner_flags = NDP_OWNER_NEEDS_HOST;
}

/* Makes a loan that holds nothing hold a memoryview that only ndport has. It is not stolen. */
void ndpy_loan_hold_view(ndp_loan *loan, PyObject *view);

void ndpy_loan_end_foreign(ndp_loan *loan);

/* ndp_loan_end for the binding: an exception in flight survives it. */
static inline void ndpy_loan_end(ndp_loan *loan) {
    if (loan->owner.release == ndpy_release_object && Py_REFCNT(loan->owner.context) > 1) {
        loan->owner.release = NULL;
        Py_DECREF(loan->owner.context);
    } else if (loan->owner.release) {
        ndpy_loan_end_foreign(loan);
    }
}

/* Raises a validator's error as a refusal of the producer's tensor. */
ndpy_outcome ndpy_malformed(const ndp_error *error) NDP_COLD;

/* Sets the rank, shape and strides of a started loan from strides in bytes, or dense ones if those
   are NULL, and validates it. The data, dtype, device and flags are in place. */
ndpy_outcome ndpy_describe_bytes(ndp_loan *loan, int ndim, const Py_ssize_t *shape,
                                 const Py_ssize_t *strides);

#endif
