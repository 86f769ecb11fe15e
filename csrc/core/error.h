/* Reporting failures. */
#ifndef NDP_CORE_ERROR_H
#define NDP_CORE_ERROR_H

#include <stdarg.h>
#include <stdbool.h>

#include "ndport/base.h"

#define NDP_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define NDP_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define NDP_COLD __attribute__((cold, noinline))

/* Returns from the enclosing function unless `call` gives NDP_OK. */
#define NDP_TRY(call)                                                                              \
    do {                                                                                           \
        const ndp_status tried_ = (call);                                                          \
        if (NDP_UNLIKELY(tried_ != NDP_OK)) return tried_;                                         \
    } while (0)

/* Fills `error`, which may be NULL. Long messages are cut. */
void ndp_error_format(ndp_error *error, ndp_status status, const char *format, ...) NDP_COLD
    __attribute__((format(printf, 3, 4)));
void ndp_error_formatv(ndp_error *error, ndp_status status, const char *format, va_list arguments);

/* The same, as an expression whose value is `status`, so that the compiler sees it is not NDP_OK.
   Evaluates `status` twice. */
#define ndp_set_error(error, status, ...)                                                          \
    (ndp_error_format(error, status, __VA_ARGS__), (ndp_status)(status))

#define ndp_out_of_memory(error) ndp_set_error(error, NDP_MEMORY_ERROR, "out of memory")

/* Changes the kind of a failure that is already described. */
static inline ndp_status ndp_error_as(ndp_error *error, ndp_status status) {
    if (error) error->status = status;
    return status;
}

/* The Python exception's name: "ValueError". */
const char *ndp_status_name(ndp_status status);

/* Short text returned by value, for use as an argument: ndp_shape_text(...).text. */
typedef struct ndp_text {
    char text[200];
} ndp_text;

/* "(3, 4)", "(3,)" or "()"; one that is too long ends in "...)". */
ndp_text ndp_shape_text(int32_t ndim, const int64_t *values);

#endif
