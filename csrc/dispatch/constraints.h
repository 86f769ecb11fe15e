/* Holding a call's tensors to its schema. Messages here lack the operator's name. */
#ifndef NDP_DISPATCH_CONSTRAINTS_H
#define NDP_DISPATCH_CONSTRAINTS_H

#include "core/factory.h"
#include "dispatch/schema.h"

/* A variable's value in one call. A pack borrows from an argument's shape. */
typedef struct ndp_binding {
    int32_t source; /* the argument that gave it, or -1 while it has none */
    int32_t count;  /* of a pack */
    union {
        int64_t size;
        const int64_t *sizes;
        DLDataType dtype;
    } as;
} ndp_binding;

/* Checks every constraint and written argument, and fills one binding for each variable. */
ndp_status ndp_check_arguments(const ndp_schema *schema, const ndp_value *args,
                               ndp_binding *bindings, ndp_error *error);

/* Sets the rank, dtype and alignment of a declared result. `spec->shape` becomes `shape`, which has
   room for NDP_MAX_DIMS. */
ndp_status ndp_describe_result(const ndp_schema *schema, int32_t index, const ndp_binding *bindings,
                               int64_t *shape, ndp_spec *spec, ndp_error *error);

/* Checks a result that has a constraint, and the right tags. */
ndp_status ndp_check_result(const ndp_schema *schema, int32_t index, const ndp_value *result,
                            ndp_binding *bindings, ndp_error *error);

#endif
