/* ndp::half and ndp::bfloat16: the elements of float16 and bfloat16 tensors, on the host and in
   CUDA device code.

   Both convert to and from float implicitly, so arithmetic on them is done in float, and a value
   is rounded once, to nearest even, when it is stored. */
#ifndef NDPORT_HALF_HPP
#define NDPORT_HALF_HPP

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#define NDP_HOST_DEVICE __host__ __device__
#else
#define NDP_HOST_DEVICE
#endif

namespace ndp {
namespace detail {

template <class To, class From>
NDP_HOST_DEVICE inline To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

/* A mask, not `?:`: compilers will not vectorise a loop with floating-point work under a branch. */
NDP_HOST_DEVICE inline uint32_t select(bool first, uint32_t a, uint32_t b) {
    const uint32_t mask = 0u - first;
    return (a & mask) | (b & ~mask);
}

/* Rounding twice can break a tie that was not there, unless the first rounding is to odd. */
template <class T>
NDP_HOST_DEVICE inline float round_to_odd(T value) {
    if constexpr (std::is_same_v<T, float> || sizeof(T) < 4) {
        return float(value);
    } else {
        auto wide = std::conditional_t<std::is_integral_v<T>, double, T>(value);
        if constexpr (std::is_integral_v<T> && sizeof(T) == 8)
            if (wide >= 0x1p53 || wide <= -0x1p53)
                wide = double((value & ~T(0x7ff)) | (value & 0x7ff ? 0x800 : 0));
        const float near = float(wide);
        if (!(near < wide || near > wide)) return near;
        const bool away_from_zero = (near > wide) == (wide > 0);
        return bit_cast<float>((bit_cast<uint32_t>(near) - away_from_zero) | 1);
    }
}

struct half_format {
    static constexpr int mantissa_bits = 10;

    NDP_HOST_DEVICE static float decode(uint16_t bits) {
#ifdef __CUDA_ARCH__
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
#else
        const int32_t size = bits & 0x7fff;
        const uint32_t rebias = size >= 0x7c00 ? 224u << 23 : 112u << 23;
        const uint32_t normal = (uint32_t(size) << 13) + rebias;
        const uint32_t subnormal = bit_cast<uint32_t>(float(size) * 0x1p-24f);
        return bit_cast<float>(uint32_t(bits & 0x8000) << 16 |
                               select(size < 0x400, subnormal, normal));
#endif
    }

    NDP_HOST_DEVICE static uint16_t encode(float value) {
#ifdef __CUDA_ARCH__
        uint16_t bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
#else
        const uint32_t bits = bit_cast<uint32_t>(value), size = bits & 0x7fffffff;
        const uint32_t normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
        /* Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the sum rounds for us. */
        const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f) - 0x3f000000;
        const uint32_t finite = select(size < 113u << 23, subnormal, normal);
        const uint32_t beyond = size > 0x7f800000 ? 0x7e00 : 0x7c00;
        return uint16_t((bits >> 16 & 0x8000) | select(size < 143u << 23, finite, beyond));
#endif
    }
};

struct bfloat16_format {
    static constexpr int mantissa_bits = 7;

    NDP_HOST_DEVICE static float decode(uint16_t bits) {
        return bit_cast<float>(uint32_t(bits) << 16);
    }

    NDP_HOST_DEVICE static uint16_t encode(float value) {
        const uint32_t bits = bit_cast<uint32_t>(value);
        const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
        const uint32_t nan = (bits & 0x80000000) | 0x7fc00000;
        return uint16_t(((bits & 0x7fffffff) > 0x7f800000 ? nan : rounded) >> 16);
    }
};

template <class Format>
struct float16 {
    uint16_t bits;

    float16() = default;

    template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
    NDP_HOST_DEVICE float16(T value) : bits(Format::encode(round_to_odd(value))) {}

    template <class Other>
    NDP_HOST_DEVICE explicit float16(float16<Other> value) : float16(float(value)) {}

    NDP_HOST_DEVICE static constexpr float16 from_bits(uint16_t pattern) { return {pattern, 0}; }

    NDP_HOST_DEVICE operator float() const { return Format::decode(bits); }

    NDP_HOST_DEVICE float16 &operator+=(float other) { return *this = float(*this) + other; }
    NDP_HOST_DEVICE float16 &operator-=(float other) { return *this = float(*this) - other; }
    NDP_HOST_DEVICE float16 &operator*=(float other) { return *this = float(*this) * other; }
    NDP_HOST_DEVICE float16 &operator/=(float other) { return *this = float(*this) / other; }

  private:
    NDP_HOST_DEVICE constexpr float16(uint16_t pattern, int) : bits(pattern) {}
};

} // namespace detail

using half = detail::float16<detail::half_format>;
using bfloat16 = detail::float16<detail::bfloat16_format>;

} // namespace ndp

/* Without this, a generic kernel that starts a maximum from lowest() would silently get zero. */
template <class Format>
class std::numeric_limits<ndp::detail::float16<Format>> : public std::numeric_limits<float> {
    using T = ndp::detail::float16<Format>;
    static constexpr int mantissa = Format::mantissa_bits, bias = (1 << (14 - mantissa)) - 1;
    static constexpr int all_ones = (2 * bias + 1) << mantissa;

    NDP_HOST_DEVICE static constexpr T of(int bits) { return T::from_bits(uint16_t(bits)); }

  public:
    static constexpr bool is_iec559 = mantissa == 10;
    static constexpr int digits = mantissa + 1;
    static constexpr int digits10 = mantissa * 301 / 1000, max_digits10 = 2 + digits * 301 / 1000;
    static constexpr int min_exponent = 2 - bias, min_exponent10 = (1 - bias) * 301 / 1000;
    static constexpr int max_exponent = bias + 1, max_exponent10 = max_exponent * 301 / 1000;

    NDP_HOST_DEVICE static constexpr T min() { return of(1 << mantissa); }
    NDP_HOST_DEVICE static constexpr T max() { return of(all_ones - 1); }
    NDP_HOST_DEVICE static constexpr T lowest() { return of(0x8000 | (all_ones - 1)); }
    NDP_HOST_DEVICE static constexpr T epsilon() { return of((bias - mantissa) << mantissa); }
    NDP_HOST_DEVICE static constexpr T round_error() { return of((bias - 1) << mantissa); }
    NDP_HOST_DEVICE static constexpr T infinity() { return of(all_ones); }
    NDP_HOST_DEVICE static constexpr T quiet_NaN() { return of(all_ones | 1 << (mantissa - 1)); }
    NDP_HOST_DEVICE static constexpr T signaling_NaN() { return of(all_ones | 1); }
    NDP_HOST_DEVICE static constexpr T denorm_min() { return of(1); }
};

#endif
