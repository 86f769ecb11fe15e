#include "copy/plan.h"

/* In a copy without a cast, a contiguous run up to this long moves as one item. */
enum { LONGEST_ITEM = 64 };

/* Traffic beyond a core's own caches, well beyond them, and beyond the one that cores share. */
enum { SPILLING_TRAFFIC = 1 << 20, LARGE_TRAFFIC = 4 << 20, STREAMED_TRAFFIC = 32 << 20 };

/* Fills in `side`, and returns the step that a stride of 1 makes. Lanes that fill whole bytes need
   no unpacking if the bytes are copied `verbatim`. */
static int64_t describe(ndp_side *side, ndp_scalar *scalar, const ndp_array *array, bool verbatim) {
    const DLDataType dtype = array->tensor.dtype;
    const bool packed = dtype.bits < 8 && !(array->flags & NDP_F_PADDED) && !verbatim;
    *scalar =
        (ndp_scalar){ndp_dtype_id(dtype), (array->flags & NDP_F_SWAPPED) && dtype.bits > 8, packed};
    *side = (ndp_side){(char *)array->tensor.data + array->tensor.byte_offset, 0,
                       (dtype.bits + 7) / 8, packed ? dtype.bits : 0};
    if (packed) return dtype.lanes;
    return array->flags & NDP_F_BYTE_STRIDES ? 1 : ndp_array_bits(array) / 8;
}

/* Adds an axis in its place, walking the destination forwards. */
static void insert_axis(ndp_plan *plan, ndp_axis axis) {
    if (axis.to_step < 0) {
        plan->to.start += (axis.extent - 1) * axis.to_step;
        plan->from.start += (axis.extent - 1) * axis.from_step;
        axis.to_step = -axis.to_step;
        axis.from_step = -axis.from_step;
    }
    int i = plan->ndim++;
    for (; i > 0 && plan->axes[i - 1].to_step < axis.to_step; i--)
        plan->axes[i] = plan->axes[i - 1];
    plan->axes[i] = axis;
    plan->count *= axis.extent;
}

static bool continues(int64_t outer_step, int64_t inner_step, int64_t inner_extent) {
    int64_t length;
    return !__builtin_mul_overflow(inner_step, inner_extent, &length) && length == outer_step;
}

static void merge_axes(ndp_plan *plan) {
    int last = 0;
    for (int i = 1; i < plan->ndim; i++) {
        ndp_axis axis = plan->axes[i];
        const ndp_axis *outer = &plan->axes[last];
        if (continues(outer->to_step, axis.to_step, axis.extent) &&
            continues(outer->from_step, axis.from_step, axis.extent))
            axis.extent *= outer->extent;
        else
            last++;
        plan->axes[last] = axis;
    }
    plan->ndim = last + 1;
}

/* Pixels and vector lanes then transpose like any scalar. */
static void widen_items(ndp_plan *plan) {
    const ndp_axis *inner = &plan->axes[plan->ndim - 1];
    const int64_t size = plan->to.size;
    if (plan->ndim == 1 || plan->cast.count || plan->to.packed_bits || plan->from.packed_bits ||
        inner->to_step != size || inner->from_step != size || inner->extent * size > LONGEST_ITEM)
        return;
    plan->to.size = plan->from.size = inner->extent * size;
    plan->count /= inner->extent;
    plan->ndim--;
}

static ndp_pace choose_pace(const ndp_plan *plan) {
    if (plan->traffic < SPILLING_TRAFFIC) return NDP_CACHED;
    if (plan->traffic >= STREAMED_TRAFFIC) return NDP_STREAMED;
    if (ndp_tuned_for_amd()) return NDP_CACHED;
    /* In a single step, loads and stores overlap by themselves for as long as any cache helps. */
    const bool one_step =
        plan->cast.count <= 1 && plan->axes[plan->ndim - 1].from_step == plan->from.size;
    return one_step && plan->traffic < LARGE_TRAFFIC ? NDP_CACHED : NDP_PREFETCHED;
}

/* Each stage of a cast adds about half of a plain copy's time, as do short rows. Items that are not
   adjacent add a whole one, unless vectors transpose them, which is quick but for bytes. */
static int64_t estimate_effort(const ndp_plan *plan) {
    const ndp_axis *inner = &plan->axes[plan->ndim - 1];
    const bool apart = inner->from_step != plan->from.size || inner->to_step != plan->to.size;
    const bool quick = !plan->cast.count && plan->ndim == 2 && plan->from.size > 1 &&
                       plan->axes[0].from_step == plan->from.size;
    const int halves = 2 + plan->cast.count + (plan->ndim > 1) + 2 * (apart && !quick);
    int64_t effort;
    return __builtin_mul_overflow(plan->traffic / 2, halves, &effort) ? INT64_MAX : effort;
}

void ndp_plan_init(ndp_plan *plan, const ndp_array *to, const ndp_array *from, uint32_t options) {
    const DLTensor *out = &to->tensor, *in = &from->tensor;
    const int64_t bits = out->dtype.bits * out->dtype.lanes;
    const bool verbatim =
        out->dtype.bits < 8 && bits % 8 == 0 && ndp_dtype_equal(out->dtype, in->dtype);
    ndp_scalar to_scalar, from_scalar;
    const int64_t to_unit = describe(&plan->to, &to_scalar, to, verbatim);
    const int64_t from_unit = describe(&plan->from, &from_scalar, from, verbatim);
    ndp_cast_init(&plan->cast, from_scalar, to_scalar, options);

    plan->ndim = 0;
    plan->count = 1;
    for (int32_t axis = 0; axis < out->ndim; axis++) {
        if (out->shape[axis] == 1) continue;
        const int32_t match = axis + in->ndim - out->ndim;
        const int64_t stride = match < 0 || in->shape[match] == 1 ? 0 : in->strides[match];
        insert_axis(plan,
                    (ndp_axis){out->shape[axis], out->strides[axis] * to_unit, stride * from_unit});
    }
    const int64_t lanes = verbatim ? bits / 8 : out->dtype.lanes;
    if (lanes > 1 || plan->ndim == 0)
        insert_axis(plan, (ndp_axis){lanes, plan->to.size, plan->from.size});
    merge_axes(plan);
    widen_items(plan);

    if (__builtin_mul_overflow(plan->count, plan->to.size + plan->from.size, &plan->traffic))
        plan->traffic = INT64_MAX;
    plan->effort = estimate_effort(plan);
    plan->pace = choose_pace(plan);
}
