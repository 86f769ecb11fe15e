/* What the core's tests share: short ways to write tensors, and a producer that counts. */
#ifndef NDP_TESTS_CORE_CASES_H
#define NDP_TESTS_CORE_CASES_H

#include <stdlib.h>

#include "check.h"
#include "core/factory.h"

#define DIMS(...) ((int64_t[]){__VA_ARGS__})
#define SAME_DIMS(actual, ...) (!memcmp(actual, DIMS(__VA_ARGS__), sizeof DIMS(__VA_ARGS__)))

#define F32 ((DLDataType){kDLFloat, 32, 1})
#define U8 ((DLDataType){kDLUInt, 8, 1})
#define I4 ((DLDataType){kDLInt, 4, 1})

/* An ndp_deleter whose context is an atomic_int. */
static inline void count_call(void *calls, void *data) {
    (void)data;
    atomic_fetch_add_explicit((atomic_int *)calls, 1, memory_order_relaxed);
}

/* A (2, 3) tensor of the floats 0 to 5, in both forms. Each form's deleter adds to `deleted`. */
typedef struct producer {
    DLManagedTensorVersioned versioned;
    DLManagedTensor legacy;
    int64_t shape[2], strides[2];
    _Alignas(64) float values[6];
    atomic_int deleted;
} producer;

static inline void count_versioned(DLManagedTensorVersioned *self) {
    count_call(self->manager_ctx, NULL);
}

static inline void count_legacy(DLManagedTensor *self) { count_call(self->manager_ctx, NULL); }

static inline void producer_init(producer *made) {
    const DLTensor tensor = {made->values, NDP_CPU, 2, F32, made->shape, made->strides, 0};
    *made = (producer){{{1, 3}, &made->deleted, count_versioned, 0, tensor},
                       {tensor, &made->deleted, count_legacy},
                       {2, 3},
                       {3, 1},
                       {0, 1, 2, 3, 4, 5},
                       0};
}

static inline ndp_array *allocate(ndp_spec spec) {
    ndp_array *array;
    ndp_error error;
    spec.device = NDP_CPU;
    CHECK_OK(ndp_spec_allocate(&spec, NULL, &array, &error));
    return array;
}

static inline ndp_array *view_of(const ndp_array *array) {
    ndp_loan loan;
    ndp_array *view;
    ndp_error error;
    ndp_loan_borrow(&loan, array);
    CHECK_OK(ndp_array_from_loan(&loan, &view, &error));
    return view;
}

#endif
