/* The loops for x86-64 with AVX2 and F16C. */
#include "copy/vectorize.h"

#include "copy/loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,f16c")))
#define NARROWER ndp_portable_loops
#define HALF_COUNT 8
#define WORD_COUNT 8
#define STREAM_STORE _mm256_stream_si256

typedef __m256i vector;

NDP_X86_ZIPS(_mm256)

INLINE vector load_lanes(const char *from, int64_t step) {
    const vector low = _mm256_castsi128_si256(_mm_loadu_si128((const void *)from));
    return _mm256_inserti128_si256(low, _mm_loadu_si128((const void *)(from + step)), 1);
}

INLINE void store_lanes(char *to, int64_t step, vector lanes) {
    _mm_storeu_si128((void *)to, _mm256_castsi256_si128(lanes));
    _mm_storeu_si128((void *)(to + step), _mm256_extracti128_si256(lanes, 1));
}

INLINE void widen_halves(void *out, const void *in) {
    _mm256_storeu_ps(out, _mm256_cvtph_ps(_mm_loadu_si128(in)));
}

INLINE void narrow_halves(void *out, const void *in) {
    _mm_storeu_si128(out, _mm256_cvtps_ph(_mm256_loadu_ps(in), _MM_FROUND_TO_NEAREST_INT));
}

/* The instruction gives the smallest integer for whatever does not fit, and all its bits flipped
   are the largest. Portable C takes twice the steps, which at this width is slower than the cache.
 */
INLINE void truncate_floats(void *out, const void *in) {
    const __m256 x = _mm256_loadu_ps(in);
    const __m256 above = _mm256_cmp_ps(x, _mm256_set1_ps(0x1p31f), _CMP_GE_OQ);
    const __m256 clamped = _mm256_xor_ps(_mm256_castsi256_ps(_mm256_cvttps_epi32(x)), above);
    _mm256_storeu_ps(out, _mm256_and_ps(clamped, _mm256_cmp_ps(x, x, _CMP_ORD_Q)));
}

/* Two shuffles, where compilers use five. */
INLINE void keep_low_words(void *out, const void *in) {
    const __m256 words =
        _mm256_shuffle_ps(_mm256_loadu_ps(in), _mm256_loadu_ps((const float *)in + 8), 0x88);
    _mm256_storeu_si256(out, _mm256_permute4x64_epi64(_mm256_castps_si256(words), 0xd8));
}

#include "copy/cast_loops.h"
#include "copy/move_loops.h"

const ndp_loops ndp_avx2_loops = {CAST_LOOPS, MOVE_LOOPS};
#endif
