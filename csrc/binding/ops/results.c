#include "binding/ops/results.h"

#include "binding/exchange/satisfy.h"
#include "core/layout.h"
#include "core/memory.h"

ndp_status ndpy_allocate_on_host(void *context, const DLTensor *prototype, ndp_array **out,
                                 ndp_error *error) {
    const ndpy_framework *framework = context;
    const ndp_spec spec = {.ndim = prototype->ndim,
                           .shape = prototype->shape,
                           .dtype = prototype->dtype,
                           .device = prototype->device};
    return framework->allocate_result(framework, &spec, NULL, out, error);
}

static bool meets_any(const ndp_array *array, const ndp_value *values, size_t count) {
    for (const ndp_value *value = values; value < values + count; value++)
        if (value->tag == NDP_TENSOR
                ? ndp_spans_overlap(array, value->as.tensor)
                : value->tag == NDP_LIST && meets_any(array, value->as.items, value->length))
            return true;
    return false;
}

static bool needs_copy(const ndpy_frame *frame, const ndp_param *param, const ndp_array *array,
                       const ndp_value *results) {
    /* A copy would lose an alignment above the usual one. */
    if ((param->flags & NDP_PARAM_DECLARED) &&
        (param->constraint->alignment <= NDP_DEFAULT_ALIGNMENT || !ndp_is_contiguous(array, 'C')))
        return true;
    for (const ndpy_slot *slot = frame->slots; slot; slot = slot->next)
        if (ndp_spans_overlap(array, &slot->loan.array)) return true;
    return meets_any(array, results, (size_t)frame->op->schema->signature.result_count);
}

static PyObject *take_tensor(const ndpy_frame *frame, const ndp_param *param, ndp_value *value,
                             const ndp_value *results) {
    ndpy_framework *framework = frame->slots->framework;
    ndp_array *array = value->as.tensor;
    PyObject *object = framework->own_result(array);
    if (NDP_LIKELY(object != Py_None)) return object;
    Py_DECREF(object);
    *value = ndp_value_none();
    const bool copy = needs_copy(frame, param, array, results);
    object = ndpy_deliver(array, framework);
    if (object && copy) Py_SETREF(object, ndpy_copy_result(framework, object));
    return object;
}

static PyObject *take(const ndpy_frame *frame, const ndp_param *param, ndp_value *value,
                      const ndp_value *results) {
    if (value->tag == NDP_TENSOR && !(value->as.tensor->flags & NDP_F_PLACEHOLDER))
        return take_tensor(frame, param, value, results);
    if (value->tag != NDP_LIST) return ndpy_unbox_result(value, frame->slots->framework);
    PyObject *list = PyList_New(value->length);
    for (uint32_t i = 0; list && i < value->length; i++) {
        PyObject *item = take(frame, param, (ndp_value *)&value->as.items[i], results);
        if (item)
            PyList_SET_ITEM(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

PyObject *ndpy_new_result(const ndpy_frame *frame, ndp_value *results, int32_t index) {
    return take(frame, &frame->op->schema->signature.results[index], &results[index], results);
}
