/* From a loan to the array that the caller asked for: shared where that is safe, else copied once.
   Everything here needs the GIL. */
#ifndef NDP_BINDING_EXCHANGE_H
#define NDP_BINDING_EXCHANGE_H

#include "binding/reader.h"
#include "core/factory.h"

typedef enum ndpy_copy_rule {
    NDPY_COPY_IF_NEEDED,
    NDPY_COPY_ALWAYS,
    NDPY_COPY_NEVER
} ndpy_copy_rule;

/* Zero asks for nothing. */
typedef struct ndpy_needs {
    ndpy_kind target; /* NDPY_FAMILY_OTHER gives an NDArray */
    DLDataType dtype; /* 0 lanes: as it is */
    DLDevice device;
    bool has_device, assume_writable, packed;
    char order; /* 'C', 'F' or 0 */
    ndpy_copy_rule copy;
    size_t alignment;
} ndpy_needs;

/* If not NULL, this hears of each copy that an exchange has made, with the GIL held. `reason` is a
   static string. It must leave no exception set. */
extern void (*_Atomic ndpy_copy_observer)(const ndp_array *copy, const char *reason);

/* Refuses a copy under NDPY_COPY_NEVER, saying why one is needed. */
int ndpy_permit_copy(const ndpy_needs *needs, const char *reason);

/* Tells the observer of a copy. */
void ndpy_report_copy(const ndp_array *copy, const char *reason);

/* Why the loan cannot be shared as it is, or NULL. */
const char *ndpy_obstacle(const ndp_loan *loan, const ndpy_needs *needs);

/* Ends the loan, and starts it again on a copy that meets the needs. */
int ndpy_replace_with_copy(ndp_loan *loan, const ndpy_needs *needs, const char *reason);

/* Makes the loan meet the needs, by replacing it with a copy if it must, and commits a capsule. */
int ndpy_satisfy(ndp_loan *loan, const ndpy_needs *needs);

/* The target's array on a loan that meets its needs. The caller still ends the loan. */
PyObject *ndpy_write(ndp_loan *loan, ndpy_kind target);

/* Both steps for a heap array, which is stolen even on failure: how results go back. */
PyObject *ndpy_deliver(ndp_array *array, ndpy_kind target);

/* A new array on any device. */
int ndpy_allocate(const ndp_spec *spec, ndp_array **out);

/* ndp_copy between any devices, without the GIL where the size pays for that. */
int ndpy_copy(ndp_array *destination, const ndp_array *source, uint32_t options);

/* Allocates as `spec` says and copies `source` there; the shape is taken from `source`. */
int ndpy_duplicate(const ndp_array *source, ndp_spec *spec, uint32_t options, ndp_array **out);

/* The dim order of a copy: `order` is 'C' or 'F', or 0 for that of a dense source and else C. */
void ndpy_copy_order(const ndp_array *source, char order, uint8_t *dim_order);

/* Where a copy goes by default: the CPU for host memory, pinned or not, else the same device. */
DLDevice ndpy_copy_device(const ndp_array *source);

/* The rule of a dtype= argument. Fails with TypeError. */
int ndpy_check_implicit_cast(DLDataType from, DLDataType to);

/* Written in Cython. The checks fail if the framework lacks the dtype. */
int ndpy_check_torch_dtype(DLDataType dtype);
int ndpy_check_jax_dtype(DLDataType dtype);
PyObject *ndpy_write_torch_capsule(ndp_loan *loan);
PyObject *ndpy_write_jax(ndp_loan *loan);

#endif
