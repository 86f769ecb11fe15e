/* A schema's Scalar, for C++. */
#ifndef NDPORT_SCALAR_HPP
#define NDPORT_SCALAR_HPP

#include <limits>
#include <type_traits>

#include "error.hpp"

namespace ndp {
namespace detail {
template <class T>
struct Box;
}

/* An int, a float or a bool, which remembers which it is. */
class Scalar {
  public:
    Scalar() : Scalar(0) {}
    Scalar(bool truth) : value_(ndp_value_bool(truth)) {}
    Scalar(double number) : value_(ndp_value_float(number)) {}
    template <class T,
              class = std::enable_if_t<std::is_integral_v<T> && std::numeric_limits<T>::digits<64>>
                  Scalar(T number) : value_(ndp_value_int(number)) {}

    bool is_int() const { return value_.tag == NDP_INT; }
    bool is_float() const { return value_.tag == NDP_FLOAT; }
    bool is_bool() const { return value_.tag == NDP_BOOL; }

    double to_double() const { return is_float() ? value_.as.real : double(value_.as.integer); }
    bool to_bool() const { return to_double() != 0; }

    /* Throws NDP_TYPE_ERROR for a float. */
    int64_t to_int() const {
        if (is_float()) detail::raise(NDP_TYPE_ERROR, "the Scalar is a float, expected an int");
        return value_.as.integer;
    }

  private:
    friend struct detail::Box<Scalar>;
    explicit Scalar(const ndp_value &value) : value_(value) {}

    ndp_value value_;
};

} // namespace ndp

#endif
