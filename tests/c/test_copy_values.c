/* The arithmetic of casts, against the formats' definitions. The Python tests compare with NumPy
   and ml_dtypes; these also run under sanitizers and on other architectures. */
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "copy/formats.h"
#include "copy_cases.h"

enum { MOST_CODES = 1 << 16 };

static const int signed_floats[] = {
    NDP_ID_float16,       NDP_ID_bfloat16,           NDP_ID_float8_e3m4,
    NDP_ID_float8_e4m3,   NDP_ID_float8_e4m3b11fnuz, NDP_ID_float8_e4m3fn,
    NDP_ID_float8_e5m2,   NDP_ID_float8_e4m3fnuz,    NDP_ID_float8_e5m2fnuz,
    NDP_ID_float6_e2m3fn, NDP_ID_float6_e3m2fn,      NDP_ID_float4_e2m1fn};

static double values[MOST_CODES];
static float singles[MOST_CODES];
static union {
    uint8_t bytes[MOST_CODES];
    uint16_t words[MOST_CODES];
} codes;

static double value_of(ndp_format format, int magnitude) {
    const int one = 1 << format.mantissa_bits, exponent = magnitude / one;
    return ldexp(magnitude % one + (exponent ? one : 0),
                 (exponent ? exponent : 1) - format.bias - format.mantissa_bits);
}

static int code_at(DLDataType dtype, int i) {
    return dtype.bits > 8 ? codes.words[i] : codes.bytes[i];
}

static void check_widening(int id) {
    const DLDataType dtype = ndp_dtypes[id].dtype;
    const ndp_format format = ndp_formats[id];
    const int sign = 1 << (dtype.bits - 1), largest = ndp_largest_code(format);
    for (int code = 0; code < 2 * sign; code++)
        dtype.bits > 8 ? (codes.words[code] = (uint16_t)code) : (codes.bytes[code] = (uint8_t)code);
    CHECK_OK(cast_flat(values, DTYPE(float64), &codes, dtype, 2 * sign, 0));
    for (int code = 0; code < 2 * sign; code++) {
        const int magnitude = code % sign;
        if (format.specials == NDP_IEEE && magnitude == largest + 1)
            CHECK(values[code] == (code < sign ? INFINITY : -INFINITY));
        else if (magnitude > largest || (format.specials == NDP_NAN_ZERO && code == sign))
            CHECK(isnan(values[code]));
        else
            CHECK(fabs(values[code]) == value_of(format, magnitude) &&
                  !signbit(values[code]) == (code < sign));
    }
}

static void every_narrow_float_widens_exactly(void) {
    for (size_t i = 0; i < sizeof signed_floats / sizeof *signed_floats; i++)
        check_widening(signed_floats[i]);
}

/* Narrows the point halfway from each code to the next, moved one place in `direction`. */
static void check_ties(int id, bool from_double, int direction, uint32_t options) {
    const DLDataType dtype = ndp_dtypes[id].dtype;
    const ndp_format format = ndp_formats[id];
    const int largest = ndp_largest_code(format);
    for (int code = 0; code <= largest; code++) {
        const double tie = (value_of(format, code) + value_of(format, code + 1)) / 2;
        values[code] = direction ? nextafter(tie, direction * DBL_MAX) : tie;
        singles[code] = direction ? nextafterf((float)tie, (float)direction * FLT_MAX) : (float)tie;
    }
    CHECK_OK(cast_flat(&codes, dtype, from_double ? (void *)values : singles,
                       from_double ? DTYPE(float64) : DTYPE(float32), largest + 1, options));
    const int ceiling = largest + (!options && format.specials != NDP_FINITE);
    for (int code = 0; code <= largest; code++) {
        const int nearest = code + (direction ? direction > 0 : code % 2);
        CHECK(code_at(dtype, code) == (nearest < ceiling ? nearest : ceiling));
    }
}

static void narrowing_rounds_once_to_nearest_even(void) {
    for (size_t i = 0; i < sizeof signed_floats / sizeof *signed_floats; i++)
        for (int direction = -1; direction <= 1; direction++) {
            check_ties(signed_floats[i], false, direction, 0);
            check_ties(signed_floats[i], true, direction, 0);
            check_ties(signed_floats[i], true, direction, NDP_COPY_SATURATE);
        }
}

static void powers_of_two_round_ties_up(void) {
    float in[] = {1, 1.49f, 1.5f, 3, 0x1p-127f, 0x1.8p-127f, 0x1p127f, 0x1.8p127f, 0, -1, NAN};
    const uint8_t expected[] = {127, 127, 128, 129, 0, 1, 254, 255, 255, 255, 255};
    CHECK_OK(cast_flat(&codes, DTYPE(float8_e8m0fnu), in, DTYPE(float32), 11, 0));
    CHECK(memcmp(&codes, expected, 11) == 0);
    CHECK_OK(cast_flat(in, DTYPE(float32), &codes, DTYPE(float8_e8m0fnu), 11, 0));
    CHECK(in[0] == 1 && in[3] == 4 && in[4] == 0x1p-127f && in[6] == 0x1p127f && isnan(in[7]));
}

static void floats_truncate_and_clamp_to_every_integer(void) {
    static const float samples[] = {NAN,     INFINITY, -INFINITY, 1e30f,   -1e30f,  0.99f,
                                    -0.99f,  6.7f,     -6.7f,     200.5f,  -200.5f, 0x1p15f,
                                    0x1p31f, -0x1p31f, 0x1p32f,   0x1p63f, 0x1p64f, 0x1.fffffep30f};
    enum { COUNT = 200 }; /* enough for the vector loops, and some over */
    for (int i = 0; i < COUNT; i++)
        values[i] = singles[i] = samples[(size_t)i % (sizeof samples / sizeof *samples)];
    for (int id = NDP_ID_int4; id <= NDP_ID_uint64; id++)
        for (int from_double = 0; from_double < 2; from_double++) {
            const DLDataType dtype = ndp_dtypes[id].dtype;
            CHECK_OK(cast_flat(&codes, dtype, from_double ? (void *)values : singles,
                               from_double ? DTYPE(float64) : DTYPE(float32), COUNT, 0));
            uint64_t results[COUNT];
            CHECK_OK(cast_flat(results, DTYPE(uint64), &codes, dtype, COUNT, 0));
            const __int128 low = dtype.code == kDLInt ? -((__int128)1 << (dtype.bits - 1)) : 0;
            const __int128 high = low + ((__int128)1 << dtype.bits) - 1;
            for (int i = 0; i < COUNT; i++) {
                const __int128 whole =
                    isnan(values[i]) ? 0 : (__int128)fmax(-1e31, fmin(values[i], 1e31));
                CHECK(results[i] == (uint64_t)(whole < low ? low : whole > high ? high : whole));
            }
        }
}

static void wide_integers_round_once(void) {
    int64_t in[] = {(INT64_C(0x101) << 54) + 1, -(INT64_C(0x101) << 54) - 1, INT64_C(0x101) << 54};
    CHECK_OK(cast_flat(&codes, DTYPE(bfloat16), in, DTYPE(int64), 3, 0));
    CHECK(codes.words[0] == 0x5e81 && codes.words[1] == 0xde81 && codes.words[2] == 0x5e80);
}

static void the_threads_rounding_mode_is_ignored_and_kept(void) {
    double in = 1 + 0x1p-40;
    float out;
    CHECK(fesetround(FE_UPWARD) == 0);
    CHECK_OK(cast_flat(&out, DTYPE(float32), &in, DTYPE(float64), 1, 0));
    volatile float one = 1, tiny = 0x1p-40f, sum = one + tiny;
    CHECK(fesetround(FE_TONEAREST) == 0);
    CHECK(out == 1 && sum > 1);
}

static void run_all(void) {
    RUN(every_narrow_float_widens_exactly);
    RUN(narrowing_rounds_once_to_nearest_even);
    RUN(powers_of_two_round_ties_up);
    RUN(floats_truncate_and_clamp_to_every_integer);
    RUN(wide_integers_round_once);
    RUN(the_threads_rounding_mode_is_ignored_and_kept);
}

int main(void) {
    with_each_isa(run_all);
    return 0;
}
