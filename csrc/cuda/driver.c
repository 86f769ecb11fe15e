#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

ndp_cu_functions ndp_cu;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static ndp_error load_error;
static bool absent, forked;
static int gpu_count;
static _Atomic(cu_context) primary[NDP_MAX_GPUS];

ndp_status ndp_cuda_failed(cu_result result, const char *call, ndp_error *error) {
    const char *name = NULL, *meaning = NULL;
    ndp_cu.cuGetErrorName(result, &name);
    ndp_cu.cuGetErrorString(result, &meaning);
    const ndp_status status = result == NDP_CU_OUT_OF_MEMORY ? NDP_MEMORY_ERROR : NDP_RUNTIME_ERROR;
    return ndp_set_error(error, status, "the CUDA driver's %s failed with %s (%u): %s", call,
                         name ? name : "an unknown error", result, meaning ? meaning : "no reason");
}

static ndp_status find(void *library, const char *symbol, void *slot, ndp_error *error) {
    void *function = dlsym(library, symbol);
    if (!function)
        return ndp_set_error(error, NDP_RUNTIME_ERROR,
                             "the CUDA driver has no %s; install one for CUDA 11.3 or later",
                             symbol);
    memcpy(slot, &function, sizeof function);
    return NDP_OK;
}

static void note_fork(void) { forked = true; }

static ndp_status start(ndp_error *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        absent = true;
        return ndp_set_error(error, NDP_RUNTIME_ERROR,
                             "this needs the CUDA driver, which could not be loaded (%s)",
                             dlerror());
    }
#define FIND(name, suffix, parameters) NDP_TRY(find(library, #name #suffix, &ndp_cu.name, error));
    NDP_CU_FUNCTIONS(FIND)
#undef FIND
    const cu_result result = ndp_cu.cuInit(0);
    absent = result == NDP_CU_NO_DEVICE || result == NDP_CU_STUB_LIBRARY;
    NDP_TRY(ndp_cuda_check(result, "cuInit", error));
    NDP_TRY(NDP_CU(error, cuDeviceGetCount, &gpu_count));
    if (gpu_count > NDP_MAX_GPUS) gpu_count = NDP_MAX_GPUS;
    return pthread_atfork(NULL, NULL, note_fork) ? ndp_out_of_memory(error) : NDP_OK;
}

/* The driver too gives its first answer for the life of the process. */
static void start_once(void) { start(&load_error); }

ndp_status ndp_cuda_load(ndp_error *error) {
    pthread_once(&once, start_once);
    if (NDP_UNLIKELY(load_error.status != NDP_OK)) {
        if (error) *error = load_error;
        return load_error.status;
    }
    if (NDP_UNLIKELY(forked))
        return ndp_set_error(error, NDP_RUNTIME_ERROR,
                             "CUDA cannot be used in a process that was forked after it started; "
                             "use multiprocessing's \"spawn\" or \"forkserver\" method");
    return NDP_OK;
}

bool ndp_cuda_is_absent(void) {
    pthread_once(&once, start_once);
    return absent;
}

bool ndp_cuda_is_forked(void) { return forked; }

ndp_status ndp_cuda_primary(DLDevice device, cu_context *out, ndp_error *error) {
    NDP_TRY(ndp_cuda_load(error));
    if (device.device_id < 0 || device.device_id >= gpu_count)
        return ndp_set_error(error, NDP_VALUE_ERROR, "there is no %s: the driver reports %d GPU%s",
                             ndp_device_text(device).text, gpu_count, gpu_count == 1 ? "" : "s");
    *out = atomic_load_explicit(&primary[device.device_id], memory_order_acquire);
    if (NDP_LIKELY(*out)) return NDP_OK;
    /* Threads that race here get the same context, which is never released anyway. */
    int gpu;
    NDP_TRY(NDP_CU(error, cuDeviceGet, &gpu, device.device_id));
    NDP_TRY(NDP_CU(error, cuDevicePrimaryCtxRetain, out, gpu));
    atomic_store_explicit(&primary[device.device_id], *out, memory_order_release);
    return NDP_OK;
}

ndp_status ndp_cuda_context(DLDevice device, cu_context *out, ndp_error *error) {
    NDP_TRY(ndp_cuda_load(error));
    *out = NULL;
    if (device.device_type == kDLCUDAHost && (unsigned)device.device_id < (unsigned)gpu_count)
        NDP_TRY(NDP_CU(error, cuCtxGetCurrent, out));
    return *out ? NDP_OK : ndp_cuda_primary(device, out, error);
}

int ndp_cuda_gpu_in_use(void) {
    for (int gpu = 0; gpu < NDP_MAX_GPUS; gpu++)
        if (primary[gpu]) return gpu;
    return 0;
}

ndp_status ndp_cuda_enter_context(cu_context context, bool *pushed, ndp_error *error) {
    cu_context current;
    *pushed = false;
    NDP_TRY(NDP_CU(error, cuCtxGetCurrent, &current));
    if (current == context) return NDP_OK;
    NDP_TRY(NDP_CU(error, cuCtxPushCurrent, context));
    *pushed = true;
    return NDP_OK;
}

ndp_status ndp_cuda_enter(DLDevice device, bool *pushed, ndp_error *error) {
    cu_context context;
    *pushed = false;
    NDP_TRY(ndp_cuda_primary(device, &context, error));
    return ndp_cuda_enter_context(context, pushed, error);
}

/* Undoing a call that succeeded fails only once the driver has shut down. */
void ndp_cuda_leave(bool pushed) {
    cu_context popped;
    if (pushed) ndp_cu.cuCtxPopCurrent(&popped);
}

ndp_status ndp_cuda_relax(cu_enum *saved, ndp_error *error) {
    *saved = NDP_CU_CAPTURE_RELAXED;
    return NDP_CU(error, cuThreadExchangeStreamCaptureMode, saved);
}

void ndp_cuda_unrelax(cu_enum saved) { ndp_cu.cuThreadExchangeStreamCaptureMode(&saved); }

ndp_status ndp_cuda_locate(const void *address, DLDevice *out, ndp_error *error) {
    NDP_TRY(ndp_cuda_load(error));
    unsigned type = 0, managed = 0;
    int ordinal = 0;
    cu_enum asked[] = {NDP_CU_POINTER_MEMORY_TYPE, NDP_CU_POINTER_IS_MANAGED,
                       NDP_CU_POINTER_DEVICE_ORDINAL};
    void *answers[] = {&type, &managed, &ordinal};
    NDP_TRY(NDP_CU(error, cuPointerGetAttributes, 3, asked, answers, (uintptr_t)address));
    if (managed)
        *out = (DLDevice){kDLCUDAManaged, ordinal < 0 ? 0 : ordinal};
    else if (type == NDP_CU_MEMORY_DEVICE)
        *out = (DLDevice){kDLCUDA, ordinal};
    else if (type == NDP_CU_MEMORY_HOST)
        *out = (DLDevice){kDLCUDAHost, ordinal < 0 ? 0 : ordinal};
    else
        return ndp_set_error(
            error, NDP_BUFFER_ERROR,
            "address %p is not device, managed or pinned memory of the CUDA driver", address);
    return NDP_OK;
}
