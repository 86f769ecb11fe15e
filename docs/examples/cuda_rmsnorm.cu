// CUDA kernels for the operators that rmsnorm.cpp defines. Load that library first:
//
//     demo = nd.load_inline(Path("rmsnorm.cpp").read_text(), language="c++")
//     nd.load_inline(Path("cuda_rmsnorm.cu").read_text(), language="cuda")
//     y = demo.rms_norm(x.cuda(), weight.cuda())
//
// ndport makes the tensors' GPU current and orders the arguments. The kernels only launch on the
// call's stream and never wait, so a call can be captured into a CUDA graph.
#include <algorithm>

#include <ndport/kernel.hpp>

namespace {

constexpr int warp = 32, threads = 256;

// Every thread of the block gets the sum.
__device__ float block_sum(float value) {
    __shared__ float of_warp[threads / warp];
    for (int step = warp / 2; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
    __syncthreads(); // the sum before this one has been read
    if (threadIdx.x % warp == 0) of_warp[threadIdx.x / warp] = value;
    __syncthreads();
    float total = 0;
    for (const float part : of_warp) total += part;
    return total;
}

template <class T>
__device__ float inverse_rms(const T *row, int64_t d, float eps) {
    float squares = 0;
    for (int64_t i = threadIdx.x; i < d; i += threads) squares += row[i] * row[i];
    return rsqrtf(block_sum(squares) / float(d) + eps);
}

// One block works on one row at a time.
template <class T>
__global__ void normalize(const T *x, ndp::View<const T, 1> w, int64_t rows, float eps, T *y) {
    const int64_t d = w.size();
    for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
        const T *in = x + row * d;
        const float scale = inverse_rms(in, d, eps);
        for (int64_t i = threadIdx.x; i < d; i += threads) y[row * d + i] = in[i] * scale * w(i);
    }
}

template <class T>
__global__ void input_gradient(const T *grad, const T *x, ndp::View<const T, 1> w, int64_t rows,
                               float eps, T *grad_x, float *scales) {
    const int64_t d = w.size();
    for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
        const T *in = x + row * d, *g = grad + row * d;
        const float scale = inverse_rms(in, d, eps);
        float dot = 0;
        for (int64_t i = threadIdx.x; i < d; i += threads) dot += g[i] * w(i) * in[i];
        const float mean = block_sum(dot) * scale / float(d);
        for (int64_t i = threadIdx.x; i < d; i += threads)
            grad_x[row * d + i] = (g[i] * w(i) - in[i] * scale * mean) * scale;
        if (threadIdx.x == 0) scales[row] = scale;
    }
}

// One thread sums one column, so the result does not vary from run to run.
template <class T>
__global__ void weight_gradient(const T *grad, const T *x, const float *scales, int64_t rows,
                                int64_t d, T *grad_weight) {
    const int64_t step = int64_t(gridDim.x) * threads;
    for (int64_t i = int64_t(blockIdx.x) * threads + threadIdx.x; i < d; i += step) {
        double total = 0;
        for (int64_t row = 0; row < rows; row++)
            total += grad[row * d + i] * x[row * d + i] * scales[row];
        grad_weight[i] = total;
    }
}

// A grid may not be empty.
unsigned blocks_for(int64_t items) { return unsigned(std::clamp<int64_t>(items, 1, 1 << 16)); }

void check_launch() {
    if (const cudaError_t error = cudaGetLastError())
        throw std::runtime_error(cudaGetErrorString(error));
}

template <class T>
void launch_forward(cudaStream_t stream, ndp::TensorRef x, ndp::TensorRef weight, float eps,
                    ndp::MutableTensorRef y) {
    const int64_t rows = x.size() / weight.size();
    normalize<<<blocks_for(rows), threads, 0, stream>>>(x.data<T>(), weight.view<T, 1>(), rows, eps,
                                                        y.data<T>());
}

template <class T>
void launch_backward(cudaStream_t stream, ndp::TensorRef grad, ndp::TensorRef x,
                     ndp::TensorRef weight, float eps, ndp::MutableTensorRef grad_x,
                     ndp::MutableTensorRef grad_weight) {
    const int64_t d = weight.size(), rows = x.size() / d;
    // Scratch memory may be dropped as soon as the work that uses it is on the call's stream.
    const auto scales = ndp::Tensor::empty({rows}, ndp::dtype_of<float>(), x.device());
    input_gradient<<<blocks_for(rows), threads, 0, stream>>>(
        grad.data<T>(), x.data<T>(), weight.view<T, 1>(), rows, eps, grad_x.data<T>(),
        scales.data<float>());
    weight_gradient<<<blocks_for((d + threads - 1) / threads), threads, 0, stream>>>(
        grad.data<T>(), x.data<T>(), scales.data<float>(), rows, d, grad_weight.data<T>());
}

void rms_norm(const ndp::Call &call, ndp::TensorRef x, ndp::TensorRef weight, double eps,
              ndp::MutableTensorRef y) {
    if (weight.size() == 0) return;
    ndp::switch_dtype<float, ndp::bfloat16>(x.dtype(), [&](auto zero) {
        launch_forward<decltype(zero)>(cudaStream_t(call.stream()), x, weight, float(eps), y);
    });
    check_launch();
}

void rms_norm_backward(const ndp::Call &call, ndp::TensorRef grad, ndp::TensorRef x,
                       ndp::TensorRef weight, double eps, ndp::MutableTensorRef grad_x,
                       ndp::MutableTensorRef grad_weight) {
    if (weight.size() == 0) return;
    ndp::switch_dtype<float, ndp::bfloat16>(x.dtype(), [&](auto zero) {
        launch_backward<decltype(zero)>(cudaStream_t(call.stream()), grad, x, weight, float(eps),
                                        grad_x, grad_weight);
    });
    check_launch();
}

} // namespace

NDP_LIBRARY(demo_cuda, lib) {
    ndp::impl(lib, "demo::rms_norm", NDP_KEY_CUDA, rms_norm);
    ndp::impl(lib, "demo::rms_norm_backward", NDP_KEY_CUDA, rms_norm_backward);
}
