/* The first include of each isa_*.c: what the compiler needs in order to vectorise the loops. */
#ifndef NDP_COPY_VECTORIZE_H
#define NDP_COPY_VECTORIZE_H

/* GCC keeps a branch around any float operation that might trap. Traps are masked during a cast. */
#ifndef __clang__
#pragma GCC optimize("no-trapping-math")
#endif

/* The file defines TARGET, the attributes that select its instruction set. */
#define INLINE TARGET static inline __attribute__((always_inline))

/* Defines zip_low and zip_high from the x86 intrinsics that start with `prefix`. */
#define NDP_X86_ZIPS(prefix)                                                                       \
    NDP_X86_ZIP(zip_low, prefix##_unpacklo) NDP_X86_ZIP(zip_high, prefix##_unpackhi)
#define NDP_X86_ZIP(name, unpack)                                                                  \
    INLINE vector name(vector a, vector b, int size) {                                             \
        return size == 1   ? unpack##_epi8(a, b)                                                   \
               : size == 2 ? unpack##_epi16(a, b)                                                  \
               : size == 4 ? unpack##_epi32(a, b)                                                  \
                           : unpack##_epi64(a, b);                                                 \
    }

#endif
