/* How each floating-point dtype spends its bits. */
#ifndef NDP_COPY_FORMATS_H
#define NDP_COPY_FORMATS_H

#include "core/dtype.h"

typedef enum ndp_specials {
    NDP_IEEE,     /* the top exponent holds the infinities and NaNs */
    NDP_NAN_TOP,  /* no infinity; the top magnitude is NaN */
    NDP_NAN_ZERO, /* no infinity; NaN takes the place of negative zero */
    NDP_FINITE,   /* every code is a number */
    NDP_POWERS    /* no sign, mantissa or zero; the top code is NaN */
} ndp_specials;

typedef struct ndp_format {
    int exponent_bits, mantissa_bits, bias;
    ndp_specials specials;
} ndp_format;

/* By dtype row. Only the rows of real floats are filled in. */
extern const ndp_format ndp_formats[NDP_DTYPE_COUNT];

/* The code of the largest finite value, in a format of at most 16 bits. */
static inline int32_t ndp_largest_code(ndp_format format) {
    const int32_t ones = (1 << (format.exponent_bits + format.mantissa_bits)) - 1;
    if (format.specials == NDP_IEEE) return ones - (1 << format.mantissa_bits);
    return ones - (format.specials == NDP_NAN_TOP || format.specials == NDP_POWERS);
}

/* The largest finite value of a real float's row. */
double ndp_largest_float(int id);

/* The range of an integer's or bool's row. */
int64_t ndp_smallest_integer(int id);
uint64_t ndp_largest_integer(int id);

/* The row of each half of a complex number. Any other row is its own component. */
int ndp_component_id(int id);

#endif
