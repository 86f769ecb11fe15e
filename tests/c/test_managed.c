/* DLPack's managed tensors, in and out. */
#include "core/managed.h"
#include "core_cases.h"

static ndp_error error;

static void an_import_owns_the_tensor_and_copies_its_dims(void) {
    for (int legacy = 0; legacy < 2; legacy++) {
        producer source;
        producer_init(&source);
        ndp_array *array;
        CHECK_OK(legacy ? ndp_from_dlpack_legacy(&source.legacy, NULL, &array, &error)
                        : ndp_from_dlpack(&source.versioned, NULL, &array, &error));
        source.shape[0] = source.strides[0] = 99;
        const DLTensor *tensor = ndp_tensor(array);
        CHECK(tensor->data == source.values);
        CHECK(SAME_DIMS(tensor->shape, 2, 3) && SAME_DIMS(tensor->strides, 3, 1));
        CHECK(ndp_flags(array) == (legacy ? DLPACK_FLAG_BITMASK_READ_ONLY : 0));
        CHECK(source.deleted == 0);
        ndp_release(array);
        CHECK(source.deleted == 1);
    }
}

static void optional_fields_are_filled_in_on_the_way_out(void) {
    producer source;
    producer_init(&source);
    source.versioned.version.minor = 99;
    source.versioned.deleter = NULL;
    source.versioned.dl_tensor.strides = NULL;
    source.versioned.dl_tensor.byte_offset = 8;
    source.shape[1] = 2;
    ndp_array *array;
    DLManagedTensorVersioned *out;
    CHECK_OK(ndp_from_dlpack(&source.versioned, NULL, &array, &error));
    CHECK_OK(ndp_to_dlpack(array, &out, &error));
    ndp_release(array);
    CHECK(out->version.major == 1 && out->flags == 0 && SAME_DIMS(out->dl_tensor.strides, 2, 1));
    CHECK(out->dl_tensor.data == source.values + 2 && out->dl_tensor.byte_offset == 0);
    out->deleter(out);
}

static void an_unknown_device_keeps_its_handle_and_offset(void) {
    const DLTensor tensor = {(void *)1, {(DLDeviceType)77, 3}, 1, F32, DIMS(4), NULL, 16};
    ndp_array *array, *host;
    DLManagedTensorVersioned *out;
    CHECK_OK(ndp_wrap(&tensor, 0, NULL, NULL, &array, &error));
    CHECK_OK(ndp_to_dlpack(array, &out, &error));
    CHECK(out->dl_tensor.data == (void *)1 && out->dl_tensor.byte_offset == 16);
    CHECK(ndp_device_equal(out->dl_tensor.device, tensor.device));
    CHECK_OK(ndp_empty(1, DIMS(4), F32, NDP_CPU, NULL, &host, &error));
    CHECK_FAILS(ndp_copy(host, array, 0, &error), NDP_BUFFER_ERROR, "device77:3");
    CHECK_FAILS(ndp_copy(array, host, 0, &error), NDP_BUFFER_ERROR, "device77:3");
    out->deleter(out);
    ndp_release(array);
    ndp_release(host);
}

/* After `change` to `tensor`, both forms are refused and stay the caller's. */
#define MALFORMED(change, words)                                                                   \
    do {                                                                                           \
        producer source;                                                                           \
        producer_init(&source);                                                                    \
        DLTensor *tensor = &source.versioned.dl_tensor;                                            \
        change;                                                                                    \
        source.legacy.dl_tensor = *tensor;                                                         \
        expect_refusal(&source, NULL, NDP_BUFFER_ERROR, words);                                    \
    } while (0)

static void expect_refusal(producer *source, const ndp_requirements *requirements,
                           ndp_status status, const char *words) {
    ndp_array *array = NULL;
    CHECK_FAILS(ndp_from_dlpack(&source->versioned, requirements, &array, &error), status, words);
    CHECK_FAILS(ndp_from_dlpack_legacy(&source->legacy, requirements, &array, &error), status,
                words);
    CHECK(ndp_from_dlpack(&source->versioned, requirements, &array, NULL) == status);
    CHECK(!array && source->deleted == 0);
}

static void a_malformed_tensor_is_refused_by_field(void) {
    MALFORMED(tensor->ndim = -1, "ndim is -1");
    MALFORMED(tensor->ndim = 65, "ndim is 65");
    MALFORMED(tensor->shape = NULL, "shape is NULL");
    MALFORMED(tensor->shape[1] = -3, "shape[1] is -3");
    MALFORMED((tensor->shape[0] = 0, tensor->shape[1] = -3), "shape[1] is -3");
    MALFORMED(tensor->shape[0] = tensor->shape[1] = INT64_C(1) << 32, "size of shape");
    MALFORMED(tensor->shape[0] = INT64_C(1) << 60, "size of shape");
    MALFORMED(tensor->strides[0] = INT64_C(1) << 61, "byte span");
    MALFORMED(tensor->strides[0] = INT64_MIN, "byte span");
    MALFORMED(tensor->data = NULL, "data is NULL");
    MALFORMED(tensor->byte_offset = UINT64_MAX, "byte_offset");
    MALFORMED(tensor->dtype.bits = 0, "dtype.bits is 0");
    MALFORMED(tensor->dtype.lanes = 0, "dtype.lanes is 0");
    MALFORMED(tensor->dtype.code = 200, "dtype.code is 200");
    MALFORMED((tensor->dtype.code = kDLFloat4_e2m1fn, tensor->dtype.bits = 8), "dtype.bits is 8");
}

static void nothing_past_the_flags_is_read_under_another_major_version(void) {
    void *short_struct = calloc(1, offsetof(DLManagedTensorVersioned, dl_tensor));
    *(DLPackVersion *)short_struct = (DLPackVersion){2, 0};
    ndp_array *array;
    CHECK_FAILS(ndp_from_dlpack(short_struct, NULL, &array, &error), NDP_BUFFER_ERROR,
                "version.major is 2");
    free(short_struct);
}

static void unmet_requirements_leave_the_tensor_with_the_caller(void) {
    producer source;
    producer_init(&source);
    source.versioned.dl_tensor.byte_offset = source.legacy.dl_tensor.byte_offset = 4;
    source.shape[1] = 2;
    expect_refusal(&source, &(ndp_requirements){.alignment = 8}, NDP_VALUE_ERROR, "8 bytes");
    expect_refusal(&source, &(ndp_requirements){.alignment = 3}, NDP_VALUE_ERROR, "power of two");
    expect_refusal(&source, &(ndp_requirements){.contiguous = 1}, NDP_VALUE_ERROR, "contiguous");
    ndp_array *array;
    CHECK_OK(ndp_from_dlpack(&source.versioned, &(ndp_requirements){4, 0}, &array, &error));
    ndp_release(array);
    CHECK(source.deleted == 1);
}

static void null_arguments_are_named(void) {
    producer source;
    producer_init(&source);
    ndp_array *array = allocate((ndp_spec){.dtype = F32});
    DLManagedTensorVersioned *versioned;
    DLManagedTensor *legacy;
#define NAMES(call, name) CHECK_FAILS(call, NDP_VALUE_ERROR, name " is NULL")
    NAMES(ndp_from_dlpack(NULL, NULL, &array, &error), "managed");
    NAMES(ndp_from_dlpack_legacy(NULL, NULL, &array, &error), "managed");
    NAMES(ndp_from_dlpack(&source.versioned, NULL, NULL, &error), "out");
    NAMES(ndp_from_dlpack_legacy(&source.legacy, NULL, NULL, &error), "out");
    NAMES(ndp_to_dlpack(NULL, &versioned, &error), "array");
    NAMES(ndp_to_dlpack_legacy(NULL, &legacy, &error), "array");
    NAMES(ndp_to_dlpack(array, NULL, &error), "out");
    NAMES(ndp_to_dlpack_legacy(array, NULL, &error), "out");
#undef NAMES
    CHECK(source.deleted == 0 && ndp_use_count(array) == 1);
    ndp_release(array);
}

static void an_export_says_all_or_is_refused(void) {
    const struct {
        uint32_t flags;
        const char *legacy_refusal;
    } cases[] = {{0, NULL},
                 {NDP_F_READONLY, "read-only"},
                 {NDP_F_READONLY | NDP_F_LEGACY_OK, NULL},
                 {NDP_F_PADDED, "padded"},
                 {NDP_F_PLACEHOLDER, "placeholder"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ndp_array *array = allocate((ndp_spec){.dtype = I4, .flags = cases[i].flags});
        DLManagedTensorVersioned *versioned;
        DLManagedTensor *legacy;
        if (cases[i].legacy_refusal) {
            CHECK_FAILS(ndp_to_dlpack_legacy(array, &legacy, &error), NDP_BUFFER_ERROR,
                        cases[i].legacy_refusal);
        } else {
            CHECK_OK(ndp_to_dlpack_legacy(array, &legacy, &error));
            legacy->deleter(legacy);
        }
        if (cases[i].flags == NDP_F_PLACEHOLDER) {
            CHECK_FAILS(ndp_to_dlpack(array, &versioned, &error), NDP_BUFFER_ERROR, "placeholder");
        } else {
            CHECK_OK(ndp_to_dlpack(array, &versioned, &error));
            CHECK(versioned->flags == (cases[i].flags & ~(uint32_t)NDP_F_LEGACY_OK));
            versioned->deleter(versioned);
        }
        CHECK(ndp_use_count(array) == 1);
        ndp_release(array);
    }
}

static void a_million_reimports_form_no_chain(void) {
    producer source;
    producer_init(&source);
    ndp_array *array;
    CHECK_OK(ndp_from_dlpack(&source.versioned, NULL, &array, &error));
    const ndp_storage *storage = array->storage;
    for (int i = 0; i < 1000000; i++) {
        DLManagedTensorVersioned *out;
        CHECK_OK(ndp_to_dlpack(array, &out, &error));
        ndp_release(array);
        CHECK_OK(ndp_from_dlpack(out, NULL, &array, &error));
    }
    CHECK(array->storage == storage && ndp_use_count(array) == 1 && source.deleted == 0);
    ndp_release(array);
    CHECK(source.deleted == 1);
}

static void a_reimport_takes_the_exports_word_on_read_only(void) {
    ndp_array *array = allocate((ndp_spec){.dtype = F32}), *again;
    DLManagedTensorVersioned *out;
    CHECK_OK(ndp_to_dlpack(array, &out, &error));
    out->flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
    CHECK_OK(ndp_from_dlpack(out, NULL, &again, &error));
    CHECK(ndp_flags(again) == DLPACK_FLAG_BITMASK_READ_ONLY && ndp_flags(array) == 0);
    ndp_release(array);
    ndp_release(again);
}

int main(void) {
    RUN(an_import_owns_the_tensor_and_copies_its_dims);
    RUN(optional_fields_are_filled_in_on_the_way_out);
    RUN(an_unknown_device_keeps_its_handle_and_offset);
    RUN(a_malformed_tensor_is_refused_by_field);
    RUN(nothing_past_the_flags_is_read_under_another_major_version);
    RUN(unmet_requirements_leave_the_tensor_with_the_caller);
    RUN(null_arguments_are_named);
    RUN(an_export_says_all_or_is_refused);
    RUN(a_million_reimports_form_no_chain);
    RUN(a_reimport_takes_the_exports_word_on_read_only);
}
