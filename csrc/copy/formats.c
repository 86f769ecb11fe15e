#include "copy/formats.h"

#include <float.h>
#include <string.h>

#include "copy/copy.h"

const ndp_format ndp_formats[NDP_DTYPE_COUNT] = {
    [NDP_ID_float16] = {5, 10, 15, NDP_IEEE},
    [NDP_ID_float32] = {8, 23, 127, NDP_IEEE},
    [NDP_ID_float64] = {11, 52, 1023, NDP_IEEE},
    [NDP_ID_bfloat16] = {8, 7, 127, NDP_IEEE},
    [NDP_ID_float8_e3m4] = {3, 4, 3, NDP_IEEE},
    [NDP_ID_float8_e4m3] = {4, 3, 7, NDP_IEEE},
    [NDP_ID_float8_e4m3b11fnuz] = {4, 3, 11, NDP_NAN_ZERO},
    [NDP_ID_float8_e4m3fn] = {4, 3, 7, NDP_NAN_TOP},
    [NDP_ID_float8_e4m3fnuz] = {4, 3, 8, NDP_NAN_ZERO},
    [NDP_ID_float8_e5m2] = {5, 2, 15, NDP_IEEE},
    [NDP_ID_float8_e5m2fnuz] = {5, 2, 16, NDP_NAN_ZERO},
    [NDP_ID_float8_e8m0fnu] = {8, 0, 127, NDP_POWERS},
    [NDP_ID_float6_e2m3fn] = {2, 3, 1, NDP_FINITE},
    [NDP_ID_float6_e3m2fn] = {3, 2, 3, NDP_FINITE},
    [NDP_ID_float4_e2m1fn] = {2, 1, 1, NDP_FINITE},
};

double ndp_largest_float(int id) {
    if (id == NDP_ID_float64) return DBL_MAX;
    if (id == NDP_ID_float32) return FLT_MAX;
    const ndp_format format = ndp_formats[id];
    const uint64_t bits = ((uint64_t)ndp_largest_code(format) << (52 - format.mantissa_bits)) +
                          ((uint64_t)(1023 - format.bias) << 52);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

uint64_t ndp_largest_integer(int id) {
    const ndp_dtype_row *row = &ndp_dtypes[id];
    if (row->kind == NDP_KIND_BOOL) return 1;
    return UINT64_MAX >> (64 - row->dtype.bits + (row->kind == NDP_KIND_INT));
}

int64_t ndp_smallest_integer(int id) {
    return ndp_dtypes[id].kind == NDP_KIND_INT ? -(int64_t)ndp_largest_integer(id) - 1 : 0;
}

int ndp_component_id(int id) {
    if (ndp_dtypes[id].kind != NDP_KIND_COMPLEX) return id;
    const DLDataType dtype = ndp_dtypes[id].dtype;
    const uint8_t code = dtype.code == kDLComplex ? kDLFloat : kDLBfloat;
    return ndp_dtype_id((DLDataType){code, (uint8_t)(dtype.bits / 2), 1});
}

/* The exponent of the smallest positive value. */
static int smallest_exponent(ndp_format format) {
    return (format.specials != NDP_POWERS) - format.bias - format.mantissa_bits;
}

static bool float_holds_float(int to, int from) {
    const ndp_format wide = ndp_formats[to], narrow = ndp_formats[from];
    if (wide.specials == NDP_POWERS) return narrow.specials == NDP_POWERS;
    if (narrow.specials == NDP_IEEE && wide.specials != NDP_IEEE) return false;
    if (narrow.specials != NDP_FINITE && wide.specials == NDP_FINITE) return false;
    return wide.mantissa_bits >= narrow.mantissa_bits &&
           smallest_exponent(wide) <= smallest_exponent(narrow) &&
           ndp_largest_float(to) >= ndp_largest_float(from);
}

static bool float_holds_integer(int to, int from) {
    if (to == NDP_ID_float64) return true; /* NumPy says so even of 64-bit integers */
    const double largest = (double)ndp_largest_integer(from);
    const double smallest = (double)ndp_smallest_integer(from);
    const double magnitude = largest > -smallest ? largest : -smallest;
    return ndp_formats[to].specials != NDP_POWERS && magnitude <= ndp_largest_float(to) &&
           magnitude <= (double)(2 << ndp_formats[to].mantissa_bits);
}

/* Whether every value survives, given that the kind does not fall. */
static bool is_safe(int from, int to) {
    from = ndp_component_id(from);
    to = ndp_component_id(to);
    if (ndp_dtypes[to].kind != NDP_KIND_FLOAT)
        return ndp_largest_integer(to) >= ndp_largest_integer(from);
    return ndp_dtypes[from].kind == NDP_KIND_FLOAT ? float_holds_float(to, from)
                                                   : float_holds_integer(to, from);
}

bool ndp_can_cast(DLDataType from, DLDataType to, ndp_casting casting) {
    if (ndp_dtype_equal(from, to)) return true;
    const ndp_kind from_kind = ndp_dtype_kind(from), to_kind = ndp_dtype_kind(to);
    if (from.lanes != to.lanes || from_kind == NDP_KIND_OPAQUE || to_kind == NDP_KIND_OPAQUE)
        return false;
    switch (casting) {
    case NDP_CASTING_UNSAFE: return true;
    case NDP_CASTING_SAME_KIND: return from_kind <= to_kind;
    case NDP_CASTING_SAFE:
        return from_kind <= to_kind && is_safe(ndp_dtype_id(from), ndp_dtype_id(to));
    default: return false;
    }
}
