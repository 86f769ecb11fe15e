/* Layouts and views at their limits. fuzz_validator.c compares the ordinary ones with brute force.
 */
#include "core/layout.h"
#include "core/view.h"
#include "core_cases.h"

#define BIG(bits) (INT64_C(1) << (bits))

static ndp_error error;
static ndp_loan loan;
static _Alignas(64) char memory[64];

static ndp_status describe(int32_t ndim, int64_t *shape, int64_t *strides, DLDataType dtype,
                           uint32_t flags) {
    ndp_loan_init(&loan);
    return ndp_loan_describe(&loan, &(DLTensor){memory, NDP_CPU, ndim, dtype, shape, strides, 0},
                             flags, &error);
}

static void the_largest_size_and_span_are_accepted_and_no_more(void) {
    int64_t low, high;
    CHECK_OK(describe(1, DIMS(BIG(61) - 1), NULL, F32, 0));
    CHECK(ndp_nbytes(&loan.array) == INT64_MAX - 3);
    CHECK_FAILS(describe(1, DIMS(BIG(61)), DIMS(0), F32, 0), NDP_BUFFER_ERROR, "size");
    CHECK_OK(describe(1, DIMS(INT64_MAX), NULL, I4, 0));
    CHECK(ndp_nbytes(&loan.array) == BIG(62));
    CHECK_OK(describe(1, DIMS(2), DIMS(2 - BIG(61)), F32, 0));
    ndp_byte_span(&loan.array, &low, &high);
    CHECK(low == INT64_MIN + 8 && high == 4);
    CHECK_FAILS(describe(1, DIMS(2), DIMS(1 - BIG(61)), F32, 0), NDP_BUFFER_ERROR, "span");
    const DLDataType widest = {kDLComplex, 128, UINT16_MAX};
    CHECK_FAILS(describe(1, DIMS(2), DIMS(BIG(44)), widest, 0), NDP_BUFFER_ERROR, "span");
}

static void a_span_of_byte_strides_includes_the_whole_last_item(void) {
    int64_t low, high;
    CHECK_OK(describe(1, DIMS(2), DIMS(INT64_MAX - 4), F32, NDP_F_BYTE_STRIDES));
    ndp_byte_span(&loan.array, &low, &high);
    CHECK(low == 0 && high == INT64_MAX && !ndp_overlaps_itself(&loan.array));
    CHECK_FAILS(describe(1, DIMS(2), DIMS(INT64_MAX - 3), F32, NDP_F_BYTE_STRIDES),
                NDP_BUFFER_ERROR, "span");
}

static void strides_that_are_never_taken_may_be_anything(void) {
    CHECK_OK(describe(3, DIMS(1, 3, 1), DIMS(INT64_MIN, 1, -7), F32, 0));
    CHECK(SAME_DIMS(loan.strides, 1, 1, -7));
    CHECK(ndp_is_contiguous(&loan.array, 'C') && ndp_is_contiguous(&loan.array, 'F'));
    CHECK(!ndp_has_negative_stride(&loan.array) && !ndp_is_contiguous(&loan.array, 'K'));
    CHECK_OK(describe(2, DIMS(0, 5), DIMS(INT64_MAX, -1), F32, 0));
    CHECK(ndp_is_dense(&loan.array) && !loan.array.tensor.data);
}

static void rank_64_works_throughout(void) {
    int64_t shape[NDP_MAX_DIMS], axes[NDP_MAX_DIMS];
    for (int i = 0; i < NDP_MAX_DIMS; i++) shape[i] = i % 16 ? 1 : 2, axes[i] = -1 - i;
    CHECK_OK(describe(NDP_MAX_DIMS, shape, NULL, F32, 0));
    CHECK_OK(ndp_view_permute(&loan, NDP_MAX_DIMS, axes, &error));
    CHECK(ndp_is_contiguous(&loan.array, 'F') && !ndp_is_contiguous(&loan.array, 'C'));
    CHECK_FAILS(ndp_view_index(&loan, 1, &(ndp_index){.kind = NDP_INDEX_NEW_AXIS}, &error),
                NDP_INDEX_ERROR, "more than 64");
    for (int i = 0; i < NDP_MAX_DIMS; i++) shape[i] = INT64_MAX;
    CHECK_FAILS(describe(NDP_MAX_DIMS, shape, NULL, F32, 0), NDP_BUFFER_ERROR, ", ...) in bytes");
}

static void interleaved_axes_overlap_only_where_elements_meet(void) {
    CHECK_OK(describe(2, DIMS(1000, 1001), DIMS(1001, 1000), U8, 0));
    CHECK(!ndp_overlaps_itself(&loan.array));
    CHECK_OK(describe(2, DIMS(1001, 1002), DIMS(1001, 1000), U8, 0));
    CHECK_FAILS(ndp_check_writable(&loan.array, "dst", &error), NDP_VALUE_ERROR, "dst overlaps");
}

static void a_layout_too_tangled_to_decide_counts_as_overlapping(void) {
    /* No two sums of these strides are equal, but showing that takes a very long search. */
    int64_t shape[28], strides[28];
    for (int i = 0; i < 28; i++) shape[i] = 2, strides[i] = BIG(40) + BIG(28 - i);
    CHECK_OK(describe(28, shape, strides, U8, 0));
    CHECK(ndp_overlaps_itself(&loan.array));
}

static bool spans_meet(int offset, int64_t stride) {
    ndp_loan other;
    ndp_loan_init(&other);
    const DLTensor tensor = {memory + offset, NDP_CPU, 1, U8, DIMS(4), &stride, 0};
    CHECK_OK(ndp_loan_describe(&other, &tensor, 0, &error));
    CHECK_OK(describe(1, DIMS(2), NULL, F32, 0));
    const bool meet = ndp_spans_overlap(&loan.array, &other.array);
    CHECK(meet == ndp_spans_overlap(&other.array, &loan.array));
    return meet;
}

static void spans_that_only_touch_do_not_meet(void) {
    CHECK(spans_meet(7, 1) && !spans_meet(8, 1));
    CHECK(spans_meet(10, -1) && !spans_meet(11, -1));
}

static ndp_status slice(int64_t start, int64_t stop, int64_t step) {
    return ndp_view_index(&loan, 1, &(ndp_index){NDP_INDEX_SLICE, start, stop, step}, &error);
}

static void extreme_slices_neither_overflow_nor_split_a_byte(void) {
    CHECK_OK(describe(1, DIMS(5), DIMS(2), F32, 0));
    CHECK_OK(slice(INT64_MAX, INT64_MIN, -INT64_MAX));
    CHECK(loan.array.size == 1 && loan.array.tensor.data == memory + 32);
    CHECK_OK(slice(INT64_MIN, INT64_MAX, BIG(60)));
    CHECK(loan.array.size == 1 && loan.strides[0] == 2);
    CHECK_OK(describe(1, DIMS(8), NULL, I4, 0));
    CHECK_OK(slice(2, 8, 1));
    CHECK(loan.array.tensor.data == memory + 1);
    CHECK_FAILS(slice(1, 8, 1), NDP_VALUE_ERROR, "inside a byte");
}

static void a_view_behind_a_handle_keeps_a_valid_offset(void) {
    const int64_t strides[] = {-9, INT64_MAX - 4};
    for (int i = 0; i < 2; i++) {
        const DLTensor tensor = {memory, {kDLOpenCL, 0}, 1, U8, DIMS(2), DIMS(strides[i]), 8};
        CHECK_OK(ndp_loan_describe(&loan, &tensor, 0, &error));
        CHECK_FAILS(slice(1, 2, 1), NDP_VALUE_ERROR, "byte_offset");
    }
}

static void impossible_views_say_why(void) {
#define REFUSES(call, words)                                                                       \
    CHECK_OK(describe(2, DIMS(2, 3), DIMS(1, 2), F32, 0));                                         \
    CHECK_FAILS(call, NDP_VALUE_ERROR, words)
    REFUSES(ndp_view_reshape(&loan, 1, DIMS(6), &error), "contiguous()");
    REFUSES(ndp_view_reshape(&loan, 2, DIMS(-1, -1), &error), "6 elements");
    REFUSES(ndp_view_reshape(&loan, 3, DIMS(BIG(62), 4, -1), &error), "6 elements");
    REFUSES(ndp_view_permute(&loan, 2, DIMS(0, -2), &error), "each of the 2 axes once");
    REFUSES(ndp_view_permute(&loan, 2, DIMS(INT64_MIN, 64), &error), "each of the 2 axes once");
    REFUSES(ndp_view_broadcast(&loan, 2, DIMS(4, 3), &error), "cannot be broadcast");
    REFUSES(ndp_view_broadcast(&loan, 3, DIMS(BIG(60), 2, 3), &error), "does not fit");
    REFUSES(ndp_view_as(&loan, U8, false, &error), "last axis is not contiguous");
#undef REFUSES
}

int main(void) {
    RUN(the_largest_size_and_span_are_accepted_and_no_more);
    RUN(strides_that_are_never_taken_may_be_anything);
    RUN(rank_64_works_throughout);
    RUN(interleaved_axes_overlap_only_where_elements_meet);
    RUN(a_layout_too_tangled_to_decide_counts_as_overlapping);
    RUN(spans_that_only_touch_do_not_meet);
    RUN(extreme_slices_neither_overflow_nor_split_a_byte);
    RUN(a_view_behind_a_handle_keeps_a_valid_offset);
    RUN(impossible_views_say_why);
    RUN(a_span_of_byte_strides_includes_the_whole_last_item);
}
