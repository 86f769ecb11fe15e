#include "core/error.h"

#include <inttypes.h>
#include <stdio.h>

void ndp_error_formatv(ndp_error *error, ndp_status status, const char *format, va_list arguments) {
    if (!error) return;
    error->status = status;
    vsnprintf(error->message, sizeof error->message, format, arguments);
}

void ndp_error_format(ndp_error *error, ndp_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    ndp_error_formatv(error, status, format, arguments);
    va_end(arguments);
}

const char *ndp_status_name(ndp_status status) {
    switch (status) {
    case NDP_VALUE_ERROR: return "ValueError";
    case NDP_TYPE_ERROR: return "TypeError";
    case NDP_BUFFER_ERROR: return "BufferError";
    case NDP_MEMORY_ERROR: return "MemoryError";
    case NDP_OVERFLOW_ERROR: return "OverflowError";
    case NDP_INDEX_ERROR: return "IndexError";
    case NDP_NOT_IMPLEMENTED_ERROR: return "NotImplementedError";
    default: return "RuntimeError";
    }
}

ndp_text ndp_shape_text(int32_t ndim, const int64_t *values) {
    enum { LONGEST_ENTRY = sizeof ", -9223372036854775808" + sizeof ", ...)" };
    ndp_text out = {"("};
    size_t used = 1;
    int32_t axis = 0;
    for (; axis < ndim && used + LONGEST_ENTRY <= sizeof out.text; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64,
                                 axis ? ", " : "", values[axis]);
    snprintf(out.text + used, sizeof out.text - used, "%s)",
             axis < ndim ? ", ..." : (ndim == 1 ? "," : ""));
    return out;
}
