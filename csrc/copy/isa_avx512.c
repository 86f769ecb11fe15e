/* The loops for x86-64 with AVX-512 F, BW, DQ and VL. */
#include "copy/vectorize.h"

#include "copy/loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define FEATURES "avx512f,avx512bw,avx512dq,avx512vl,f16c"
#ifdef __clang__
#define TARGET __attribute__((target(FEATURES), min_vector_width(512)))
#else
#define TARGET __attribute__((target(FEATURES ",prefer-vector-width=512")))
#endif
#define NARROWER ndp_avx2_loops
#define HALF_COUNT 16
#define STREAM_STORE _mm512_stream_si512

typedef __m512i vector;

NDP_X86_ZIPS(_mm512)

INLINE vector load_lanes(const char *from, int64_t step) {
    vector lanes = _mm512_castsi128_si512(_mm_loadu_si128((const void *)from));
    lanes = _mm512_inserti32x4(lanes, _mm_loadu_si128((const void *)(from + step)), 1);
    lanes = _mm512_inserti32x4(lanes, _mm_loadu_si128((const void *)(from + 2 * step)), 2);
    return _mm512_inserti32x4(lanes, _mm_loadu_si128((const void *)(from + 3 * step)), 3);
}

INLINE void store_lanes(char *to, int64_t step, vector lanes) {
    _mm_storeu_si128((void *)to, _mm512_castsi512_si128(lanes));
    _mm_storeu_si128((void *)(to + step), _mm512_extracti32x4_epi32(lanes, 1));
    _mm_storeu_si128((void *)(to + 2 * step), _mm512_extracti32x4_epi32(lanes, 2));
    _mm_storeu_si128((void *)(to + 3 * step), _mm512_extracti32x4_epi32(lanes, 3));
}

INLINE void widen_halves(void *out, const void *in) {
    _mm512_storeu_ps(out, _mm512_cvtph_ps(_mm256_loadu_si256(in)));
}

INLINE void narrow_halves(void *out, const void *in) {
    _mm256_storeu_si256(out, _mm512_cvtps_ph(_mm512_loadu_ps(in), _MM_FROUND_TO_NEAREST_INT));
}

#include "copy/cast_loops.h"
#include "copy/move_loops.h"

const ndp_loops ndp_avx512_loops = {CAST_LOOPS, MOVE_LOOPS};
#endif
