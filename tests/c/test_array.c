/* Making, holding and resizing arrays. */
#include "core/layout.h"
#include "core_cases.h"

static ndp_error error;

static void new_memory_is_aligned_and_all_usable(void) {
    /* On both sides of the sizes at which data leaves the array's block and gets huge pages. */
    const int64_t sizes[] = {1, 63, 2048, 2049, (4 << 20) - 1, 4 << 20};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        for (size_t alignment = 1; alignment <= 8192; alignment *= 2) {
            ndp_array *array = allocate((ndp_spec){.ndim = 1,
                                                   .shape = sizes + i,
                                                   .dtype = U8,
                                                   .alignment = alignment,
                                                   .zeroed = true});
            uint8_t *data = ndp_tensor(array)->data;
            CHECK((uintptr_t)data % alignment == 0 && (uintptr_t)data % 64 == 0);
            CHECK(data[0] == 0 && data[sizes[i] - 1] == 0);
            data[0] = data[sizes[i] - 1] = 255;
            CHECK(ndp_tensor(array)->shape[0] == sizes[i] && ndp_tensor(array)->strides[0] == 1);
            ndp_release(array);
        }
}

static void scalars_and_empty_arrays(void) {
    ndp_array *scalar, *empty, *packed;
    CHECK_OK(ndp_empty(0, NULL, F32, NDP_CPU, NULL, &scalar, &error));
    CHECK_OK(ndp_empty(3, DIMS(2, 0, 5), F32, NDP_CPU, NULL, &empty, &error));
    CHECK_OK(ndp_empty(1, DIMS(5), I4, NDP_CPU, NULL, &packed, &error));
    CHECK(ndp_size(scalar) == 1 && ndp_nbytes(scalar) == 4 && ndp_tensor(scalar)->strides);
    CHECK(ndp_size(empty) == 0 && ndp_nbytes(empty) == 0 && !ndp_tensor(empty)->data);
    CHECK(ndp_is_contiguous(empty, 'C') && ndp_is_contiguous(empty, 'F'));
    CHECK(ndp_nbytes(packed) == 3);
    ndp_release(scalar);
    ndp_release(empty);
    ndp_release(packed);
}

typedef struct {
    _Alignas(64) char memory[64];
    size_t asked, alignment;
    int released;
} arena;

static void *from_arena(void *context, size_t nbytes, size_t alignment) {
    arena *from = context;
    from->asked = nbytes;
    from->alignment = alignment;
    return nbytes <= sizeof from->memory ? from->memory : NULL;
}

static void to_arena(void *context, void *data) {
    CHECK(data == ((arena *)context)->memory);
    ((arena *)context)->released++;
}

static void a_callers_allocator_gives_and_gets_back_the_memory(void) {
    arena memory = {0};
    ndp_allocator allocator = {from_arena, to_arena, &memory};
    const DLDevice gpu = {kDLCUDA, 1};
    ndp_array *array;
    CHECK_OK(ndp_empty(1, DIMS(0), F32, gpu, &allocator, &array, &error));
    ndp_release(array);
    CHECK(memory.alignment == 0 && memory.released == 0);
    CHECK_FAILS(ndp_empty(1, DIMS(17), F32, gpu, &allocator, &array, &error), NDP_MEMORY_ERROR,
                "68 bytes on cuda:1");
    CHECK_OK(ndp_empty(2, DIMS(2, 3), F32, gpu, &allocator, &array, &error));
    allocator = (ndp_allocator){0};
    CHECK(memory.asked == 24 && memory.alignment == 64 && ndp_tensor(array)->data == memory.memory);
    CHECK(memory.released == 0);
    ndp_release(array);
    CHECK(memory.released == 1);
}

static void remember_data(void *slot, void *data) { *(void **)slot = data; }

static void wrapping_copies_the_dims_and_returns_the_callers_pointer(void) {
    float values[8];
    int64_t shape[] = {2, 3};
    void *returned = NULL;
    const DLTensor tensor = {values, NDP_CPU, 2, F32, shape, NULL, 8};
    ndp_array *array;
    CHECK_OK(ndp_wrap(&tensor, ~UINT64_C(0), remember_data, &returned, &array, &error));
    shape[0] = 99;
    CHECK(SAME_DIMS(ndp_tensor(array)->shape, 2, 3) && SAME_DIMS(ndp_tensor(array)->strides, 3, 1));
    CHECK(ndp_tensor(array)->data == values + 2 && ndp_tensor(array)->byte_offset == 0);
    CHECK(ndp_flags(array) == DLPACK_FLAG_BITMASK_READ_ONLY);
    ndp_release(array);
    CHECK(returned == values);
}

static void memory_lasts_until_the_last_holder_in_any_order(void) {
    for (int last = 0; last < 4; last++) {
        producer source;
        producer_init(&source);
        ndp_array *holders[4];
        CHECK_OK(
            ndp_wrap(&source.legacy.dl_tensor, 0, count_call, &source.deleted, holders, &error));
        holders[1] = ndp_retain(holders[0]);
        holders[2] = view_of(holders[0]);
        holders[3] = ndp_retain(holders[2]);
        CHECK(ndp_use_count(holders[0]) == 4 && ndp_use_count(holders[3]) == 4);
        for (int i = 1; i < 4; i++) ndp_release(holders[(last + i) % 4]);
        CHECK(source.deleted == 0 && ndp_use_count(holders[last]) == 1);
        CHECK(SAME_DIMS(ndp_tensor(holders[last])->shape, 2, 3));
        ndp_release(holders[last]);
        CHECK(source.deleted == 1);
    }
}

static void a_held_loan_and_its_array_may_end_in_either_order(void) {
    for (int loan_first = 0; loan_first < 2; loan_first++) {
        producer source;
        producer_init(&source);
        ndp_loan loan;
        ndp_array *first, *second;
        ndp_loan_init(&loan);
        CHECK_OK(ndp_loan_describe(&loan, &source.legacy.dl_tensor, 0, &error));
        loan.owner = (ndp_owner){count_call, &source.deleted, NULL};
        CHECK_OK(ndp_array_hold(&loan.array, &first, &error));
        CHECK_OK(ndp_array_hold(&loan.array, &second, &error));
        ndp_release(first);
        loan_first ? ndp_loan_end(&loan) : ndp_release(second);
        CHECK(source.deleted == 0);
        loan_first ? ndp_release(second) : ndp_loan_end(&loan);
        ndp_loan_end(&loan);
        CHECK(source.deleted == 1);
    }
}

static void bad_arguments_give_a_status_and_a_message(void) {
    ndp_array *const untouched = (ndp_array *)&error, *array = untouched;
#define REFUSES(words, ...)                                                                        \
    CHECK_FAILS(ndp_empty(__VA_ARGS__, &array, &error), NDP_VALUE_ERROR, words)
    REFUSES("ndim is -1", -1, DIMS(1), F32, NDP_CPU, NULL);
    REFUSES("ndim is 65", 65, DIMS(1), F32, NDP_CPU, NULL);
    REFUSES("shape is NULL", 1, NULL, F32, NDP_CPU, NULL);
    REFUSES("shape[1] is -3", 2, DIMS(2, -3), F32, NDP_CPU, NULL);
    REFUSES("does not fit in int64", 2, DIMS(INT64_C(1) << 31, INT64_C(1) << 30), F32, NDP_CPU,
            NULL);
    REFUSES("dtype.bits is 0", 1, DIMS(1), (DLDataType){kDLFloat, 0, 1}, NDP_CPU, NULL);
    REFUSES("cuda:0 needs an allocator", 1, DIMS(1), F32, (DLDevice){kDLCUDA, 0}, NULL);
    REFUSES("allocate is NULL", 1, DIMS(1), F32, NDP_CPU, &(ndp_allocator){0});
#undef REFUSES
    CHECK_FAILS(ndp_empty(0, NULL, F32, NDP_CPU, NULL, NULL, &error), NDP_VALUE_ERROR,
                "out is NULL");
    CHECK_FAILS(ndp_empty(1, DIMS(INT64_MAX), U8, NDP_CPU, NULL, &array, &error), NDP_MEMORY_ERROR,
                "9223372036854775807 bytes");
    CHECK(ndp_empty(-1, NULL, F32, NDP_CPU, NULL, &array, NULL) == NDP_VALUE_ERROR);

    atomic_int deleted = 0;
    const DLTensor no_data = {NULL, NDP_CPU, 1, F32, DIMS(3), NULL, 0};
    CHECK_FAILS(ndp_wrap(&no_data, 0, count_call, &deleted, &array, &error), NDP_VALUE_ERROR,
                "data is NULL");
    CHECK_FAILS(ndp_wrap(NULL, 0, count_call, &deleted, &array, &error), NDP_VALUE_ERROR,
                "tensor is NULL");
    CHECK_FAILS(ndp_wrap(&no_data, 0, count_call, &deleted, NULL, &error), NDP_VALUE_ERROR,
                "out is NULL");
    CHECK(array == untouched && deleted == 0);
}

static void queries_accept_null(void) {
    ndp_release(NULL);
    CHECK(!ndp_retain(NULL) && !ndp_tensor(NULL) && !ndp_use_count(NULL) && !ndp_flags(NULL));
    CHECK(!ndp_size(NULL) && !ndp_nbytes(NULL));
    CHECK(!ndp_is_contiguous(NULL, 'C') && !ndp_is_aligned(NULL, 1));
}

static void a_bounded_array_keeps_its_order_and_memory_through_empty(void) {
    ndp_array *array = allocate((ndp_spec){.ndim = 2,
                                           .shape = DIMS(3, 4),
                                           .dtype = F32,
                                           .dim_order = (uint8_t[]){1, 0},
                                           .dynamism = NDP_BOUNDED});
    const void *data = array->tensor.data;
    ndp_array *earlier = view_of(array);
    CHECK_OK(ndp_resize(array, 2, DIMS(1, 0), &error));
    CHECK(!array->tensor.data && ndp_size(array) == 0);
    CHECK_OK(ndp_resize(array, 2, DIMS(6, 2), &error));
    CHECK_FAILS(ndp_resize(array, 2, DIMS(13, 1), &error), NDP_VALUE_ERROR, "at most the 12");
    CHECK_FAILS(ndp_resize(array, 1, DIMS(12), &error), NDP_VALUE_ERROR, "keeps the rank");
    CHECK_FAILS(ndp_resize(array, 2, DIMS(-1, -1), &error), NDP_VALUE_ERROR, "shape[0] is -1");
    CHECK_FAILS(ndp_resize(earlier, 2, DIMS(4, 3), &error), NDP_VALUE_ERROR, "static");
    CHECK(array->tensor.data == data && SAME_DIMS(array->tensor.shape, 6, 2));
    CHECK(SAME_DIMS(array->tensor.strides, 1, 6));
    CHECK(SAME_DIMS(earlier->tensor.shape, 3, 4) && SAME_DIMS(earlier->tensor.strides, 1, 3));
    ndp_release(array);
    ndp_release(earlier);
}

static void an_unbounded_array_grows_keeping_bytes_and_alignment(void) {
    ndp_array *array = allocate((ndp_spec){
        .ndim = 1, .shape = DIMS(0), .dtype = U8, .dynamism = NDP_UNBOUNDED, .alignment = 256});
    const long before = allocation_count();
    for (int64_t size = 1; size <= 20000; size++) {
        CHECK_OK(ndp_resize(array, 1, &size, &error));
        CHECK(ndp_is_aligned(array, 256));
        ((uint8_t *)array->tensor.data)[size - 1] = (uint8_t)(size % 251);
    }
    CHECK(allocation_count() - before < 30);
    for (int i = 0; i < 20000; i++) CHECK(((uint8_t *)array->tensor.data)[i] == (i + 1) % 251);

    ndp_array *view = view_of(array);
    CHECK_FAILS(ndp_resize(array, 1, DIMS(1 << 20), &error), NDP_BUFFER_ERROR, "use_count is 2");
    ndp_release(view);
    CHECK_FAILS(ndp_resize(array, 1, DIMS(INT64_MAX), &error), NDP_MEMORY_ERROR, "cannot allocate");
    CHECK(ndp_size(array) == 20000);
    ndp_release(array);
}

int main(void) {
    RUN(new_memory_is_aligned_and_all_usable);
    RUN(scalars_and_empty_arrays);
    RUN(a_callers_allocator_gives_and_gets_back_the_memory);
    RUN(wrapping_copies_the_dims_and_returns_the_callers_pointer);
    RUN(memory_lasts_until_the_last_holder_in_any_order);
    RUN(a_held_loan_and_its_array_may_end_in_either_order);
    RUN(bad_arguments_give_a_status_and_a_message);
    RUN(queries_accept_null);
    RUN(a_bounded_array_keeps_its_order_and_memory_through_empty);
    RUN(an_unbounded_array_grows_keeping_bytes_and_alignment);
}
