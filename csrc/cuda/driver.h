/* The part of the CUDA driver's ABI that we use, and loading it at first need. */
#ifndef NDP_CUDA_DRIVER_H
#define NDP_CUDA_DRIVER_H

#include "core/device.h"

/* The driver's handles are pointers to incomplete structs, so with these tags the declarations
   below can be compared with the toolkit's. Its enums have no negative value. */
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUgraph_st *cu_graph;
typedef struct CUgraphNode_st *cu_graph_node;
typedef struct CUuserObject_st *cu_user_object;
typedef unsigned long long cu_address;
typedef unsigned cu_enum;
typedef cu_enum cu_result;

/* X(our name, the toolkit's name, value) */
#define NDP_CU_CONSTANTS(X)                                                                        \
    X(SUCCESS, CUDA_SUCCESS, 0)                                                                    \
    X(OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2)                                                  \
    X(STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY, 34)                                                   \
    X(NO_DEVICE, CUDA_ERROR_NO_DEVICE, 100)                                                        \
    X(CAPTURE_IMPLICIT, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                   \
    X(EVENT_BLOCKING_SYNC, CU_EVENT_BLOCKING_SYNC, 1)                                              \
    X(EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING, 2)                                            \
    X(NOT_CAPTURING, CU_STREAM_CAPTURE_STATUS_NONE, 0)                                             \
    X(CAPTURING, CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                               \
    X(CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                          \
    X(HOST_PORTABLE, CU_MEMHOSTALLOC_PORTABLE, 1)                                                  \
    X(ATTACH_GLOBAL, CU_MEM_ATTACH_GLOBAL, 1)                                                      \
    X(POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                    \
    X(POINTER_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                      \
    X(POINTER_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                              \
    X(MEMORY_HOST, CU_MEMORYTYPE_HOST, 1)                                                          \
    X(MEMORY_DEVICE, CU_MEMORYTYPE_DEVICE, 2)                                                      \
    X(NO_DESTRUCTOR_SYNC, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                                    \
    X(USER_OBJECT_MOVE, CU_GRAPH_USER_OBJECT_MOVE, 1)

/* X(name, suffix of the exported symbol, parameters). All are in drivers since CUDA 11.3. */
/* clang-format off */
#define NDP_CU_FUNCTIONS(X)                                                                        \
    X(cuInit, , (unsigned))                                                                        \
    X(cuGetErrorName, , (cu_result, const char **))                                                \
    X(cuGetErrorString, , (cu_result, const char **))                                              \
    X(cuDeviceGetCount, , (int *))                                                                 \
    X(cuDeviceGet, , (int *, int))                                                                 \
    X(cuDevicePrimaryCtxRetain, , (cu_context *, int))                                             \
    X(cuCtxGetCurrent, , (cu_context *))                                                           \
    X(cuCtxPushCurrent, _v2, (cu_context))                                                         \
    X(cuCtxPopCurrent, _v2, (cu_context *))                                                        \
    X(cuStreamGetCtx, , (cu_stream, cu_context *))                                                 \
    X(cuStreamWaitEvent, , (cu_stream, cu_event, unsigned))                                        \
    X(cuStreamSynchronize, , (cu_stream))                                                          \
    X(cuStreamGetCaptureInfo, _v2,                                                                 \
      (cu_stream, cu_enum *, uint64_t *, cu_graph *, const cu_graph_node **, size_t *))            \
    X(cuThreadExchangeStreamCaptureMode, , (cu_enum *))                                            \
    X(cuEventCreate, , (cu_event *, unsigned))                                                     \
    X(cuEventRecord, , (cu_event, cu_stream))                                                      \
    X(cuEventSynchronize, , (cu_event))                                                            \
    X(cuEventDestroy, _v2, (cu_event))                                                             \
    X(cuUserObjectCreate, , (cu_user_object *, void *, void (*)(void *), unsigned, unsigned))      \
    X(cuUserObjectRelease, , (cu_user_object, unsigned))                                           \
    X(cuGraphRetainUserObject, , (cu_graph, cu_user_object, unsigned, unsigned))                   \
    X(cuPointerGetAttributes, , (unsigned, cu_enum *, void **, cu_address))                        \
    X(cuMemAlloc, _v2, (cu_address *, size_t))                                                     \
    X(cuMemAllocManaged, , (cu_address *, size_t, unsigned))                                       \
    X(cuMemFree, _v2, (cu_address))                                                                \
    X(cuMemHostAlloc, , (void **, size_t, unsigned))                                               \
    X(cuMemFreeHost, , (void *))                                                                   \
    X(cuMemcpyAsync, , (cu_address, cu_address, size_t, cu_stream))                                \
    X(cuMemcpyPeerAsync, , (cu_address, cu_context, cu_address, cu_context, size_t, cu_stream))    \
    X(cuMemsetD8Async, , (cu_address, unsigned char, size_t, cu_stream))                           \
    X(cuMemsetD16Async, , (cu_address, unsigned short, size_t, cu_stream))                         \
    X(cuMemsetD32Async, , (cu_address, unsigned, size_t, cu_stream))
/* clang-format on */

enum {
#define NDP_CONSTANT(name, theirs, value) NDP_CU_##name = value,
    NDP_CU_CONSTANTS(NDP_CONSTANT)
#undef NDP_CONSTANT
};

enum { NDP_MAX_GPUS = 64 };

typedef struct ndp_cu_functions {
#define NDP_MEMBER(name, suffix, parameters) cu_result(*name) parameters;
    NDP_CU_FUNCTIONS(NDP_MEMBER)
#undef NDP_MEMBER
} ndp_cu_functions;

/* Filled in once ndp_cuda_load has succeeded. */
extern ndp_cu_functions ndp_cu;

/* Calls the driver. Gives NDP_MEMORY_ERROR or NDP_RUNTIME_ERROR, naming the call and its result. */
#define NDP_CU(error, name, ...) ndp_cuda_check(ndp_cu.name(__VA_ARGS__), #name, error)

ndp_status ndp_cuda_failed(cu_result result, const char *call, ndp_error *error) NDP_COLD;

static inline ndp_status ndp_cuda_check(cu_result result, const char *call, ndp_error *error) {
    return NDP_LIKELY(result == NDP_CU_SUCCESS) ? NDP_OK : ndp_cuda_failed(result, call, error);
}

/* Loads and initialises the driver, once. Fails with NDP_RUNTIME_ERROR, saying why. */
ndp_status ndp_cuda_load(ndp_error *error);

/* Whether this machine has no driver or no GPU, so that no CUDA work can be pending. */
bool ndp_cuda_is_absent(void);

/* Whether the driver was loaded before this process was forked, and so cannot be called. */
bool ndp_cuda_is_forked(void);

/* The primary context of the GPU that `device` names, kept for the life of the process. Loads the
   driver. Fails with NDP_VALUE_ERROR if there is no such GPU. */
ndp_status ndp_cuda_primary(DLDevice device, cu_context *out, ndp_error *error);

/* The context that `device` stands for: its GPU's primary one. Pinned memory is on no GPU, so for
   that it is the thread's current one, if it has any. Fails as ndp_cuda_primary does. */
ndp_status ndp_cuda_context(DLDevice device, cu_context *out, ndp_error *error);

/* A GPU on which we already have a context, or else 0. */
int ndp_cuda_gpu_in_use(void);

/* Make a context current until ndp_cuda_leave, which is needed only after success. */
ndp_status ndp_cuda_enter_context(cu_context context, bool *pushed, ndp_error *error);
ndp_status ndp_cuda_enter(DLDevice device, bool *pushed, ndp_error *error);
void ndp_cuda_leave(bool pushed);

/* While any thread captures a graph, the driver by default refuses allocations and host waits, and
   spoils that capture. Between these two calls this thread may make them. */
ndp_status ndp_cuda_relax(cu_enum *saved, ndp_error *error);
void ndp_cuda_unrelax(cu_enum saved);

/* The device of memory that the driver knows; for pinned memory, the index is that of the GPU that
   pinned it. Fails with NDP_BUFFER_ERROR for any other memory. */
ndp_status ndp_cuda_locate(const void *address, DLDevice *out, ndp_error *error);

#endif
