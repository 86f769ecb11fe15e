/* Plain C functions that know nothing of ndport. */
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

void scale(float *y, const float *x, int n, float k) {
    for (int i = 0; i < n; i++) y[i] = k * x[i];
}

int checked_fill(double *x, int64_t n, double value) {
    if (value < 0) return -22;
    for (int64_t i = 0; i < n; i++) x[i] = value;
    return 0;
}

/* More integers and floats than there are registers for. */
void record(int8_t a, float b, uint8_t c, double d, int16_t e, float f, uint16_t g, double h,
            int32_t i, float j, uint32_t k, double l, int64_t m, float n, bool o, double p,
            int8_t q, float r, double s, double *out) {
    const double all[] = {a, b, c, d, e, f, g, h, i, j, k, l, (double)m, n, o, p, q, r, s};
    memcpy(out, all, sizeof all);
}

double weighted_sum(int pairs, ...) {
    va_list list;
    va_start(list, pairs);
    double sum = 0;
    while (pairs--) {
        const int64_t weight = va_arg(list, int64_t);
        sum += (double)weight * va_arg(list, double);
    }
    va_end(list);
    return sum;
}

/* Called with narrower return types too, it leaves other bits in the rest of the register. */
uint64_t identity(uint64_t x) { return x; }

float halve(float x) { return x / 2; }

int64_t length(const char *text) { return text ? (int64_t)strlen(text) : -1; }

/* Returns whether another thread set flags[1] in answer to flags[0]. */
bool wait_for_answer(volatile int32_t *flags) {
    flags[0] = 1;
    for (int i = 0; i < 20000 && !flags[1]; i++) usleep(1000);
    return flags[1];
}
