// RMSNorm, bound twice: as operators, and as the handlers that JAX's manual has one write.
#include <algorithm>
#include <cmath>

#include <ndport/kernel.hpp>
#include <xla/ffi/api/ffi.h>

namespace ffi = xla::ffi;

namespace {

// Never inlined, so that both bindings run the same instructions.
[[gnu::noinline]] void forward(const float *x, const float *w, int64_t size, int64_t d, float *y) {
    for (const float *end = x + size; x < end; x += d, y += d) {
        float squares = 0;
        for (int64_t i = 0; i < d; i++) squares += x[i] * x[i];
        const float scale = 1 / std::sqrt(squares / float(d) + 1e-6f);
        for (int64_t i = 0; i < d; i++) y[i] = x[i] * scale * w[i];
    }
}

[[gnu::noinline]] void backward(const float *g, const float *x, const float *w, int64_t size,
                                int64_t d, float *of_x, float *of_w) {
    std::fill_n(of_w, d, 0);
    for (const float *end = x + size; x < end; g += d, x += d, of_x += d) {
        float squares = 0, dot = 0;
        for (int64_t i = 0; i < d; i++) squares += x[i] * x[i], dot += g[i] * w[i] * x[i];
        const float scale = 1 / std::sqrt(squares / float(d) + 1e-6f);
        const float mean = dot * scale * scale / float(d);
        for (int64_t i = 0; i < d; i++) {
            of_x[i] = (g[i] * w[i] - x[i] * mean) * scale;
            of_w[i] += g[i] * x[i] * scale;
        }
    }
}

void norm(ndp::TensorRef x, ndp::TensorRef w, ndp::MutableTensorRef y) {
    forward(x.data<float>(), w.data<float>(), x.size(), w.size(), y.data<float>());
}

void norm_backward(ndp::TensorRef g, ndp::TensorRef x, ndp::TensorRef w, ndp::MutableTensorRef of_x,
                   ndp::MutableTensorRef of_w) {
    backward(g.data<float>(), x.data<float>(), w.data<float>(), x.size(), w.size(),
             of_x.data<float>(), of_w.data<float>());
}

void negate(ndp::TensorRef x, ndp::MutableTensorRef y) {
    std::transform(x.data<float>(), x.data<float>() + x.size(), y.data<float>(), std::negate<>());
}

using In = ffi::Buffer<ffi::F32>;
using Out = ffi::ResultBuffer<ffi::F32>;

ffi::Error norm_by_hand(In x, In w, Out y) {
    forward(x.typed_data(), w.typed_data(), x.element_count(), w.element_count(), y->typed_data());
    return ffi::Error::Success();
}

ffi::Error norm_backward_by_hand(In g, In x, In w, Out of_x, Out of_w) {
    backward(g.typed_data(), x.typed_data(), w.typed_data(), x.element_count(), w.element_count(),
             of_x->typed_data(), of_w->typed_data());
    return ffi::Error::Success();
}

} // namespace

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(Norm, norm_by_hand, ffi::Ffi::Bind().Arg<In>().Arg<In>().Ret<In>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(NormBackward, norm_backward_by_hand,
                              ffi::Ffi::Bind().Arg<In>().Arg<In>().Arg<In>().Ret<In>().Ret<In>());
#pragma GCC visibility pop

#define ROWS "Tensor{float32 [*batch, d] contiguous}"
#define WEIGHT "Tensor{float32 [d] contiguous}"

NDP_LIBRARY(in_jax, lib) {
    ndp_def(lib, "norm(" ROWS " x, " WEIGHT " w) -> " ROWS " where batch: independent");
    ndp_def(lib, "norm_backward(" ROWS " g, " ROWS " x, " WEIGHT " w) -> (" ROWS ", " WEIGHT ")");
    ndp_def(lib, "negate(" ROWS " x) -> " ROWS);
    ndp::impl(lib, "norm", NDP_KEY_CPU, norm);
    ndp::impl(lib, "norm_backward", NDP_KEY_CPU, norm_backward);
    ndp::impl(lib, "negate", NDP_KEY_CPU, negate);
}
