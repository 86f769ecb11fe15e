/* ndport's declarations of the DLPack 1.3 ABI, with the codes that 1.4 adds.

   C allows one definition of each type, so the include guard is the official header's: the first
   one seen declares the types, and must have every name that later code uses. */

/* tvm-ffi's headers name every code of the DLPack that comes with them, which may be newer. */
#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<tvm/ffi/c_api.h>) && __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifndef DLPACK_DLPACK_H_
#define DLPACK_DLPACK_H_

#include <stddef.h>
#include <stdint.h>

#define DLPACK_MAJOR_VERSION 1
#define DLPACK_MINOR_VERSION 3
#define DLPACK_DLL

#ifdef __cplusplus
#define DLPACK_EXTERN_C extern "C"
#define NDP_INT32_ENUM enum : int32_t
extern "C" {
#else
#define DLPACK_EXTERN_C
#define NDP_INT32_ENUM enum
#endif

typedef struct {
    uint32_t major, minor;
} DLPackVersion;

typedef NDP_INT32_ENUM{
    kDLCPU = 1,          kDLCUDA = 2,    kDLCUDAHost = 3, kDLOpenCL = 4,    kDLVulkan = 7,
    kDLMetal = 8,        kDLVPI = 9,     kDLROCM = 10,    kDLROCMHost = 11, kDLExtDev = 12,
    kDLCUDAManaged = 13, kDLOneAPI = 14, kDLWebGPU = 15,  kDLHexagon = 16,  kDLMAIA = 17,
    kDLTrn = 18,         kDLTPU = 19,    kDLTPUHost = 20, kDLAscend = 21,
} DLDeviceType;

#undef NDP_INT32_ENUM

typedef struct {
    DLDeviceType device_type;
    int32_t device_id;
} DLDevice;

typedef enum {
    kDLInt = 0,
    kDLUInt = 1,
    kDLFloat = 2,
    kDLOpaqueHandle = 3,
    kDLBfloat = 4,
    kDLComplex = 5,
    kDLBool = 6,
    kDLFloat8_e3m4 = 7,
    kDLFloat8_e4m3 = 8,
    kDLFloat8_e4m3b11fnuz = 9,
    kDLFloat8_e4m3fn = 10,
    kDLFloat8_e4m3fnuz = 11,
    kDLFloat8_e5m2 = 12,
    kDLFloat8_e5m2fnuz = 13,
    kDLFloat8_e8m0fnu = 14,
    kDLFloat6_e2m3fn = 15,
    kDLFloat6_e3m2fn = 16,
    kDLFloat4_e2m1fn = 17,
    kDLBcomplex = 18,
} DLDataTypeCode;

/* One element is `lanes` scalars of `bits` bits each. */
typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} DLDataType;

/* The first element is at `data + byte_offset`. Strides count elements. */
typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} DLTensor;

/* The legacy form: no version, and no flags. */
typedef struct DLManagedTensor {
    DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *self);
} DLManagedTensor;

#define DLPACK_FLAG_BITMASK_READ_ONLY 1UL
#define DLPACK_FLAG_BITMASK_IS_COPIED 2UL
#define DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED 4UL

/* Under another major version, only the fields up to `flags` keep their place. */
typedef struct DLManagedTensorVersioned {
    DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;

/* The exchange table. Each function returns 0 on success. The allocator reports a failure through
   its callback; the others set a Python exception. */
typedef int (*DLPackManagedTensorAllocator)(DLTensor *prototype, DLManagedTensorVersioned **out,
                                            void *error_ctx,
                                            void (*set_error)(void *error_ctx, const char *kind,
                                                              const char *message));
typedef int (*DLPackManagedTensorFromPyObjectNoSync)(void *object, DLManagedTensorVersioned **out);
typedef int (*DLPackManagedTensorToPyObjectNoSync)(DLManagedTensorVersioned *tensor, void **out);
typedef int (*DLPackDLTensorFromPyObjectNoSync)(void *object, DLTensor *out);
typedef int (*DLPackCurrentWorkStream)(DLDeviceType device_type, int32_t device_id, void **out);

typedef struct DLPackExchangeAPIHeader {
    DLPackVersion version;
    struct DLPackExchangeAPIHeader *prev_api;
} DLPackExchangeAPIHeader;

typedef struct DLPackExchangeAPI {
    DLPackExchangeAPIHeader header;
    DLPackManagedTensorAllocator managed_tensor_allocator;
    DLPackManagedTensorFromPyObjectNoSync managed_tensor_from_py_object_no_sync;
    DLPackManagedTensorToPyObjectNoSync managed_tensor_to_py_object_no_sync;
    DLPackDLTensorFromPyObjectNoSync dltensor_from_py_object_no_sync;
    DLPackCurrentWorkStream current_work_stream;
} DLPackExchangeAPI;

#ifdef __cplusplus
}
#endif

#endif
