/* What kernel.hpp offers to CUDA device code. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <ndport/kernel.hpp>

static_assert(ndp::dtype_is<__half>(ndp::dtype_of<ndp::half>()));
static_assert(ndp::dtype_is<__nv_bfloat16>(ndp::dtype_of<ndp::bfloat16>()));

template <class T>
__global__ void scale_elements(ndp::View<const T, 1> x, double k, ndp::View<T, 1> y) {
    const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < x.size()) y(i) = k * x(i);
}

static void scale(const ndp::Call &call, ndp::TensorRef x, double k, ndp::MutableTensorRef y) {
    if (x.size() == 0) return;
    ndp::switch_dtype<ndp::half, ndp::bfloat16>(x.dtype(), [&](auto zero) {
        using T = decltype(zero);
        const auto blocks = unsigned((x.size() + 255) / 256);
        const auto stream = static_cast<cudaStream_t>(call.stream());
        scale_elements<T><<<blocks, 256, 0, stream>>>(x.view<T, 1>(), k, y.view<T, 1>());
    });
    if (const cudaError_t status = cudaGetLastError())
        throw std::runtime_error(cudaGetErrorString(status));
}

NDP_LIBRARY(device_code, lib) {
    ndp_def(lib, "scale(Tensor{T [n]} x, float k) -> Tensor{T [n]} where T: float16 | bfloat16");
    ndp::impl(lib, "scale", NDP_KEY_CUDA, scale);
}
