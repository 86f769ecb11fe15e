/* From element types to dtypes, and back. */
#ifndef NDPORT_DTYPE_HPP
#define NDPORT_DTYPE_HPP

#include <initializer_list>
#include <utility>

#include "error.hpp"
#include "half.hpp"

#ifdef __CUDACC__
struct __half;
struct __nv_bfloat16;
#endif

namespace ndp {
namespace detail {

template <class T>
constexpr bool never = false;

/* By shape, so that CUDA's complex types count too and nobody pays for including <complex>. */
template <class T, class = void>
constexpr bool is_complex = false;
template <class T>
constexpr bool is_complex<T, std::void_t<decltype(std::declval<const T &>().imag())>> =
    std::is_floating_point_v<typename T::value_type>;

template <class T>
constexpr uint8_t dtype_code() {
    if constexpr (std::is_same_v<T, bool>)
        return kDLBool;
    else if constexpr (std::is_same_v<T, bfloat16>)
        return kDLBfloat;
    else if constexpr (std::is_same_v<T, half>)
        return kDLFloat;
#ifdef __CUDACC__
    else if constexpr (std::is_same_v<T, __nv_bfloat16>)
        return kDLBfloat;
    else if constexpr (std::is_same_v<T, __half>)
        return kDLFloat;
#endif
    else if constexpr (std::is_floating_point_v<T> && sizeof(T) <= 8)
        return kDLFloat;
    else if constexpr (std::is_integral_v<T> && sizeof(T) <= 8)
        return T(-1) < T(1) ? kDLInt : kDLUInt;
    else {
        static_assert(is_complex<T> && sizeof(T) <= 16, "this type is the element of no dtype");
        return kDLComplex;
    }
}

/* As NumPy and ml_dtypes spell it. */
inline std::string dtype_name(DLDataType dtype) {
    const char *const families[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
    const char *const formats[] = {"e3m4",     "e4m3",   "e4m3b11fnuz", "e4m3fn",
                                   "e4m3fnuz", "e5m2",   "e5m2fnuz",    "e8m0fnu",
                                   "e2m3fn",   "e3m2fn", "e2m1fn"};
    const std::string bits = std::to_string(dtype.bits);
    std::string name = "bool";
    if (dtype.code < kDLBool)
        name = families[dtype.code] + bits;
    else if (dtype.code == NDP_DTYPE_BCOMPLEX)
        name = "bcomplex" + bits;
    else if (dtype.code > kDLFloat4_e2m1fn)
        name = "code " + std::to_string(dtype.code);
    else if (dtype.code > kDLBool)
        name = "float" + bits + "_" + formats[dtype.code - kDLFloat8_e3m4];
    return dtype.lanes == 1 ? name : name + "_x" + std::to_string(dtype.lanes);
}

[[noreturn]] NDP_COLD_ inline void refuse_dtype(DLDataType got,
                                                std::initializer_list<DLDataType> expected) {
    std::string names;
    for (const DLDataType dtype : expected)
        names += (names.empty() ? "" : " or ") + dtype_name(dtype);
    throw Error(NDP_TYPE_ERROR, "expected dtype " + names + ", got " + dtype_name(got));
}

} // namespace detail

/* The dtype whose elements are T: bool, an integer, half, bfloat16, float, double or a complex. */
template <class T>
constexpr DLDataType dtype_of() {
    return {detail::dtype_code<std::remove_cv_t<T>>(), uint8_t(8 * sizeof(T)), 1};
}

/* Whether the elements of `dtype` are T. */
template <class T>
constexpr bool dtype_is(DLDataType dtype) {
    return dtype.code == dtype_of<T>().code && dtype.bits == dtype_of<T>().bits && dtype.lanes == 1;
}

namespace detail {

/* `dtype` is one of the types. */
template <class T, class... Rest, class Body>
decltype(auto) pick_dtype([[maybe_unused]] DLDataType dtype, Body &body) {
    if constexpr (sizeof...(Rest) > 0)
        if (!dtype_is<T>(dtype)) return pick_dtype<Rest...>(dtype, body);
    return body(T());
}

} // namespace detail

/* Returns `body(T())` for the T among `Types` that is the element of `dtype`, and throws
   NDP_TYPE_ERROR if none is:

       switch_dtype<float, bfloat16>(x.dtype(), [&](auto zero) { run<decltype(zero)>(x); }); */
template <class... Types, class Body>
decltype(auto) switch_dtype(DLDataType dtype, Body &&body) {
    if (!(dtype_is<Types>(dtype) || ...)) detail::refuse_dtype(dtype, {dtype_of<Types>()...});
    return detail::pick_dtype<Types...>(dtype, body);
}

} // namespace ndp

#endif
