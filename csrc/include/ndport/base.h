/* What every ndport header shares: limits, status codes, errors and the array handle. */
#ifndef NDPORT_BASE_H
#define NDPORT_BASE_H

#include "dlpack.h"

#define NDP_MAX_DIMS 64

/* Codes that DLPack 1.4 adds. */
#define NDP_DEVICE_TPU 19
#define NDP_DEVICE_TPU_HOST 20
#define NDP_DEVICE_ASCEND 21
#define NDP_DTYPE_BCOMPLEX 18

/* NDP_OK, or the kind of failure. Each is named for the Python exception that it becomes. */
typedef int ndp_status;
enum {
    NDP_OK = 0,
    NDP_VALUE_ERROR = 1,
    NDP_TYPE_ERROR = 2,
    NDP_BUFFER_ERROR = 3,
    NDP_MEMORY_ERROR = 4,
    NDP_OVERFLOW_ERROR = 5,
    NDP_INDEX_ERROR = 6,
    NDP_NOT_IMPLEMENTED_ERROR = 7,
    NDP_RUNTIME_ERROR = 8
};

/* Owned by the caller, and written only on failure. Any function accepts NULL in its place. */
typedef struct ndp_error {
    ndp_status status;
    char message[1020];
} ndp_error;

/* A counted reference to a tensor and to the memory under it. */
typedef struct ndp_array ndp_array;

#endif
