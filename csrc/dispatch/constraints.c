#include "dispatch/constraints.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/layout.h"
#include "dispatch/values.h"

typedef struct checker {
    const ndp_schema *schema;
    ndp_binding *bindings;
    ndp_error *error;
    const ndp_param *param;
    int32_t source; /* the argument's index, or -1 for a result, which binds nothing */
} checker;

static const char *source_name(const checker *self, int64_t variable) {
    return self->schema->signature.args[self->bindings[variable].source].name;
}

/* ---- Sizes ---- */

static ndp_status require_bound(const ndp_schema *schema, const ndp_binding *bindings,
                                int64_t variable, ndp_error *error) {
    if (NDP_LIKELY(bindings[variable].source >= 0)) return NDP_OK;
    return ndp_set_error(error, NDP_VALUE_ERROR,
                         "the result needs %s, but each argument that gives it is None or empty",
                         schema->variables[variable].name);
}

static ndp_status evaluate(const ndp_schema *schema, const ndp_binding *bindings,
                           const ndp_dim *dim, int64_t *out, ndp_error *error) {
    if (dim->kind == NDP_DIM_CONSTANT) return *out = dim->value, NDP_OK;
    if (dim->kind == NDP_DIM_NAME) {
        NDP_TRY(require_bound(schema, bindings, dim->value, error));
        return *out = bindings[dim->value].as.size, NDP_OK;
    }
    int64_t a, b;
    NDP_TRY(evaluate(schema, bindings, dim->left, &a, error));
    NDP_TRY(evaluate(schema, bindings, dim->right, &b, error));
    bool overflow;
    switch (dim->kind) {
    case NDP_DIM_ADD: overflow = __builtin_add_overflow(a, b, out); break;
    case NDP_DIM_SUBTRACT: overflow = __builtin_sub_overflow(a, b, out); break;
    case NDP_DIM_MULTIPLY: overflow = __builtin_mul_overflow(a, b, out); break;
    default:
        if (!b) return ndp_set_error(error, NDP_VALUE_ERROR, "a result's shape divides by zero");
        overflow = a == INT64_MIN && b == -1;
        /* Rounds down, as Python's // does. */
        if (!overflow) *out = a / b - (a % b && (a < 0) != (b < 0));
    }
    if (NDP_LIKELY(!overflow)) return NDP_OK;
    return ndp_set_error(error, NDP_VALUE_ERROR, "a result's shape does not fit in int64");
}

ndp_status ndp_describe_result(const ndp_schema *schema, int32_t index, const ndp_binding *bindings,
                               int64_t *shape, ndp_spec *spec, ndp_error *error) {
    const ndp_constraint *constraint = schema->signature.results[index].constraint;
    spec->dtype = constraint->dtype;
    if (constraint->dtype_variable >= 0) {
        NDP_TRY(require_bound(schema, bindings, constraint->dtype_variable, error));
        spec->dtype = bindings[constraint->dtype_variable].as.dtype;
    }
    int32_t ndim = 0;
    for (int32_t i = 0; i < constraint->dim_count; i++) {
        const ndp_dim *dim = &constraint->dims[i];
        if (dim->kind != NDP_DIM_PACK) {
            NDP_TRY(evaluate(schema, bindings, dim, &shape[ndim], error));
            if (NDP_UNLIKELY(shape[ndim++] < 0))
                return ndp_set_error(error, NDP_VALUE_ERROR,
                                     "the result's shape %s would have a size of %" PRId64,
                                     constraint->shape_text, shape[ndim - 1]);
            continue;
        }
        NDP_TRY(require_bound(schema, bindings, dim->value, error));
        const ndp_binding *pack = &bindings[dim->value];
        if (NDP_UNLIKELY(pack->count + constraint->dim_count - 1 > NDP_MAX_DIMS))
            return ndp_set_error(error, NDP_VALUE_ERROR,
                                 "the result's shape %s is past the rank limit of %d",
                                 constraint->shape_text, NDP_MAX_DIMS);
        for (int32_t axis = 0; axis < pack->count; axis++) shape[ndim++] = pack->as.sizes[axis];
    }
    spec->ndim = ndim;
    spec->shape = shape;
    spec->alignment = constraint->alignment;
    return NDP_OK;
}

/* ---- Refusals ---- */

/* `dim` is the entry that differs, or NULL if the rank does. */
NDP_COLD static ndp_status wrong_shape(const checker *self, const ndp_place *place,
                                       const DLTensor *tensor, const ndp_dim *dim,
                                       int64_t expected) {
    char detail[400] = "";
    if (dim && (dim->kind == NDP_DIM_NAME || dim->kind == NDP_DIM_PACK)) {
        const ndp_binding *binding = &self->bindings[dim->value];
        const ndp_variable *variable = &self->schema->variables[dim->value];
        ndp_text value;
        if (dim->kind == NDP_DIM_PACK)
            value = ndp_shape_text(binding->count, binding->as.sizes);
        else
            snprintf(value.text, sizeof value.text, "%" PRId64, expected);
        const bool given = binding->source == variable->argument;
        snprintf(detail, sizeof detail, " with %.60s=%s%s%.60s", variable->name, value.text,
                 given ? "" : " from ", given ? "" : source_name(self, dim->value));
    } else if (dim && dim->left) {
        snprintf(detail, sizeof detail, " with a size of %" PRId64, expected);
    }
    return ndp_set_error(self->error, NDP_VALUE_ERROR, "%s has shape %s, expected %s%s",
                         ndp_place_text(place).text,
                         ndp_shape_text(tensor->ndim, tensor->shape).text,
                         self->param->constraint->shape_text, detail);
}

NDP_COLD static ndp_status wrong_dtype(const checker *self, const ndp_place *place, DLDataType got,
                                       int32_t index) {
    const ndp_variable *variable = index < 0 ? NULL : &self->schema->variables[index];
    char expected[600] = "";
    if (!variable) {
        strcpy(expected, ndp_dtype_text(self->param->constraint->dtype).text);
    } else if (self->bindings[index].source >= 0) {
        snprintf(expected, sizeof expected, "%.60s=%s from %.60s", variable->name,
                 ndp_dtype_text(self->bindings[index].as.dtype).text, source_name(self, index));
    } else {
        for (int32_t i = 0; i < variable->allowed_count; i++) {
            const size_t used = strlen(expected);
            const char *joint = !i ? "" : (i + 1 < variable->allowed_count ? ", " : " or ");
            snprintf(expected + used, sizeof expected - used, "%s%s", joint,
                     ndp_dtype_text(variable->allowed[i]).text);
        }
    }
    const bool is_tensor = ndp_type_base(self->param->type) == NDP_TENSOR;
    return ndp_set_error(self->error, NDP_TYPE_ERROR, "%s %s %s, expected %s%s",
                         ndp_place_text(place).text, is_tensor ? "has dtype" : "is",
                         ndp_dtype_text(got).text, expected,
                         is_tensor && self->source >= 0 ? "; cast it first" : "");
}

NDP_COLD static ndp_status wrong_layout(const checker *self, const ndp_place *place,
                                        const ndp_array *array) {
    const ndp_constraint *constraint = self->param->constraint;
    const ndp_text name = ndp_place_text(place);
    const DLTensor *tensor = &array->tensor;
    if (constraint->contiguous && !ndp_is_contiguous(array, 'C'))
        return ndp_set_error(self->error, NDP_VALUE_ERROR,
                             "%s has shape %s and strides %s, expected contiguous; "
                             "nd.asarray(x, order=\"C\") makes it so",
                             name.text, ndp_shape_text(tensor->ndim, tensor->shape).text,
                             ndp_shape_text(tensor->ndim, tensor->strides).text);
    return ndp_set_error(self->error, NDP_VALUE_ERROR,
                         "%s starts at %p, expected it aligned to %zu bytes; "
                         "nd.asarray(x, align=%zu) makes it so",
                         name.text, tensor->data, constraint->alignment, constraint->alignment);
}

/* ---- Checks ---- */

static inline ndp_status match_dtype(const checker *self, const ndp_place *place, DLDataType dtype,
                                     int32_t index) {
    ndp_binding *binding = &self->bindings[index];
    if (binding->source >= 0)
        return ndp_dtype_equal(dtype, binding->as.dtype) ? NDP_OK
                                                         : wrong_dtype(self, place, dtype, index);
    const ndp_variable *variable = &self->schema->variables[index];
    bool allowed = !variable->allowed_count;
    for (int32_t i = 0; !allowed && i < variable->allowed_count; i++)
        allowed = ndp_dtype_equal(dtype, variable->allowed[i]);
    if (NDP_UNLIKELY(!allowed)) return wrong_dtype(self, place, dtype, index);
    binding->source = self->source;
    binding->as.dtype = dtype;
    return NDP_OK;
}

static inline bool match_pack(const checker *self, ndp_binding *binding, const int64_t *sizes,
                              int32_t count) {
    if (binding->source < 0) {
        *binding = (ndp_binding){self->source, count, {.sizes = sizes}};
        return true;
    }
    if (binding->count != count) return false;
    for (int32_t axis = 0; axis < count; axis++)
        if (binding->as.sizes[axis] != sizes[axis]) return false;
    return true;
}

static inline ndp_status match_shape(const checker *self, const ndp_constraint *constraint,
                                     const ndp_place *place, const DLTensor *tensor) {
    const int32_t spare = tensor->ndim - constraint->dim_count;
    if (NDP_UNLIKELY(spare && (constraint->pack < 0 || spare < -1)))
        return wrong_shape(self, place, tensor, NULL, 0);
    const int64_t *size = tensor->shape;
    const ndp_dim *dim = constraint->dims, *const end = dim + constraint->dim_count;
    for (; dim < end; dim++) {
        int64_t expected;
        if (NDP_LIKELY(dim->kind == NDP_DIM_NAME)) {
            ndp_binding *binding = &self->bindings[dim->value];
            if (binding->source < 0) {
                binding->source = self->source;
                binding->as.size = *size;
            }
            expected = binding->as.size;
        } else if (dim->kind == NDP_DIM_PACK) {
            if (dim->value >= 0 && !match_pack(self, &self->bindings[dim->value], size, spare + 1))
                return wrong_shape(self, place, tensor, dim, 0);
            size += spare + 1;
            continue;
        } else if (dim->kind == NDP_DIM_ANY) {
            expected = *size;
        } else {
            NDP_TRY(evaluate(self->schema, self->bindings, dim, &expected, self->error));
        }
        if (NDP_UNLIKELY(*size++ != expected))
            return wrong_shape(self, place, tensor, dim, expected);
    }
    return NDP_OK;
}

/* Settles the usual case without a call. */
static inline bool is_contiguous(const ndp_array *array) {
    uint64_t stride = 1;
    for (int32_t axis = array->tensor.ndim; axis--;) {
        if ((uint64_t)array->tensor.strides[axis] != stride) return ndp_is_contiguous(array, 'C');
        stride *= (uint64_t)array->tensor.shape[axis];
    }
    return true;
}

static inline __attribute__((always_inline)) ndp_status check_tensor(const checker *self,
                                                                     const ndp_place *place,
                                                                     const ndp_array *array) {
    const ndp_constraint *constraint = self->param->constraint;
    const DLTensor *tensor = &array->tensor;
    if (constraint) {
        if (constraint->dtype_variable >= 0)
            NDP_TRY(match_dtype(self, place, tensor->dtype, constraint->dtype_variable));
        else if (constraint->dtype.lanes && !ndp_dtype_equal(tensor->dtype, constraint->dtype))
            return wrong_dtype(self, place, tensor->dtype, -1);
        if (constraint->dim_count >= 0) NDP_TRY(match_shape(self, constraint, place, tensor));
        if ((constraint->contiguous && !is_contiguous(array)) ||
            (constraint->alignment && !ndp_is_aligned(array, constraint->alignment)))
            return wrong_layout(self, place, array);
    }
    if ((self->param->flags & NDP_PARAM_WRITTEN) &&
        ((array->flags & NDP_F_READONLY) || (!is_contiguous(array) && ndp_overlaps_itself(array))))
        return ndp_check_writable(array, ndp_place_text(place).text, self->error);
    return NDP_OK;
}

static ndp_status visit_tensor(void *self, const ndp_place *place, ndp_array *array) {
    return check_tensor(self, place, array);
}

/* A variable that names an int or ScalarType argument starts with its value. */
static ndp_status bind_argument(checker *self, int32_t index, const ndp_value *value) {
    if (value->tag == NDP_INT)
        self->bindings[index] = (ndp_binding){self->source, 0, {.size = value->as.integer}};
    if (value->tag != NDP_DTYPE) return NDP_OK;
    self->param = &self->schema->signature.args[self->source];
    return match_dtype(self, &(ndp_place){.name = self->param->name}, value->as.dtype, index);
}

ndp_status ndp_check_arguments(const ndp_schema *schema, const ndp_value *args,
                               ndp_binding *bindings, ndp_error *error) {
    checker self = {.schema = schema, .bindings = bindings, .error = error};
    for (int32_t i = 0; i < schema->variable_count; i++) {
        bindings[i].source = -1;
        if (NDP_LIKELY(schema->variables[i].argument < 0)) continue;
        self.source = schema->variables[i].argument;
        NDP_TRY(bind_argument(&self, i, &args[self.source]));
    }
    for (int32_t i = 0; i < schema->checked_count; i++) {
        self.source = schema->checked_args[i];
        self.param = &schema->signature.args[self.source];
        const ndp_value *value = &args[self.source];
        const ndp_place place = {.name = self.param->name};
        NDP_TRY(value->tag == NDP_TENSOR ? check_tensor(&self, &place, value->as.tensor)
                                         : ndp_visit_tensors(value, &place, visit_tensor, &self));
    }
    return NDP_OK;
}

ndp_status ndp_check_result(const ndp_schema *schema, int32_t index, const ndp_value *result,
                            ndp_binding *bindings, ndp_error *error) {
    checker self = {schema, bindings, error, &schema->signature.results[index], -1};
    const ndp_place place = ndp_result_place(&schema->signature, index);
    return ndp_visit_tensors(result, &place, visit_tensor, &self);
}
