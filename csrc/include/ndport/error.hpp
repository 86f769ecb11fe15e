/* ndp::Error: a status and its message, as a C++ exception. */
#ifndef NDPORT_ERROR_HPP
#define NDPORT_ERROR_HPP

#if __cplusplus < 201703L || !defined(__cpp_exceptions)
#error "ndport's C++ headers need C++17 and exceptions; <ndport/kernel.h> needs neither"
#endif

#include <cstdio>
#include <stdexcept>
#include <string>

#include "kernel.h"

/* Only for failures: GCC takes whatever follows a call to a cold function for cold too. */
#define NDP_COLD_ __attribute__((cold, noinline))
#define NDP_INLINE_ __attribute__((always_inline)) inline

namespace ndp {

/* Thrown by whatever fails in these headers. One that leaves a kernel fails the call with its
   `status`, so `throw ndp::Error(NDP_TYPE_ERROR, "...")` reaches Python as a TypeError. */
class Error : public std::runtime_error, public ndp_thrown_ {
  public:
    Error(ndp_status kind, const std::string &message)
        : std::runtime_error(message), ndp_thrown_{kind == NDP_OK ? NDP_RUNTIME_ERROR : kind} {}
};

namespace detail {

[[noreturn]] NDP_COLD_ inline void raise(ndp_status status, const char *message) {
    throw Error(status, message);
}

/* Inside a catch block: describes the exception in `error`, after `name` unless that is NULL. */
NDP_COLD_ inline ndp_status report_caught(const char *name, ndp_error *error) {
    const char *message;
    const ndp_status status = ndp_caught_(&message);
    if (!error) return status;
    /* What a layer passes on from the keys below already starts with the operator's name. */
    const size_t length = name ? strlen(name) : 0;
    const bool named = !name || (strncmp(message, name, length) == 0 && message[length] == ':');
    error->status = status;
    snprintf(error->message, sizeof error->message, "%s%s%s", named ? "" : name, named ? "" : ": ",
             message);
    return status;
}

} // namespace detail
} // namespace ndp

#endif
