/* The loops for any CPU: SSE2 on x86-64, and NEON on AArch64. */
#include "copy/vectorize.h"

#include <stdint.h>
#include <string.h>

#define TARGET
#define NARROWER ndp_portable_loops

typedef uint8_t vector __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vector){__VA_ARGS__})
#endif

/* The byte of two vectors that lands at `i` when their items from byte `half` on interleave. */
#define ZIPPED(i, size, half) (half + (i) / (2 * size) * size + (i) % size + (i) / size % 2 * 16)
#define FOUR(i, ...)                                                                               \
    ZIPPED(i, __VA_ARGS__), ZIPPED(i + 1, __VA_ARGS__), ZIPPED(i + 2, __VA_ARGS__),                \
        ZIPPED(i + 3, __VA_ARGS__)
#define ZIP(size, half)                                                                            \
    SHUFFLE(a, b, FOUR(0, size, half), FOUR(4, size, half), FOUR(8, size, half),                   \
            FOUR(12, size, half))
#define DEFINE_ZIP(name, half)                                                                     \
    INLINE vector name(vector a, vector b, int size) {                                             \
        return size == 1   ? ZIP(1, half)                                                          \
               : size == 2 ? ZIP(2, half)                                                          \
               : size == 4 ? ZIP(4, half)                                                          \
                           : ZIP(8, half);                                                         \
    }
DEFINE_ZIP(zip_low, 0)
DEFINE_ZIP(zip_high, 8)

INLINE vector load_lanes(const char *from, int64_t step) {
    (void)step;
    vector lanes;
    memcpy(&lanes, from, sizeof lanes);
    return lanes;
}

INLINE void store_lanes(char *to, int64_t step, vector lanes) {
    (void)step;
    memcpy(to, &lanes, sizeof lanes);
}

#ifdef __x86_64__
#include <emmintrin.h>

#define STREAM_STORE(to, line) _mm_stream_si128(to, (__m128i)(line))
#endif

#ifdef __aarch64__
#include <arm_neon.h>

#define HALF_COUNT 4

INLINE void widen_halves(void *out, const void *in) {
    vst1q_u8(out, vreinterpretq_u8_f32(vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(in)))));
}

INLINE void narrow_halves(void *out, const void *in) {
    vst1_u8(out, vreinterpret_u8_f16(vcvt_f16_f32(vreinterpretq_f32_u8(vld1q_u8(in)))));
}
#endif

#include "copy/cast_loops.h"
#include "copy/move_loops.h"

const ndp_loops ndp_portable_loops = {CAST_LOOPS, MOVE_LOOPS};
