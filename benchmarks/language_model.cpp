// The Llama example's arithmetic as a torch C++ extension, with autograd and autocast in C++.
// Eager calls come through pybind11, which is faster than torch.ops; compiled graphs use torch.ops.
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

#include "arithmetic.hpp"

namespace {

using at::Tensor;
using In = const Tensor &;
using Pair = std::tuple<Tensor, Tensor>;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

template <class Body>
void for_each(In x, int64_t count, int64_t width, Body body) {
    const auto run = [&](auto zero) {
        at::parallel_for(0, count, llama::grain(width), [&](int64_t begin, int64_t end) {
            for (int64_t i = begin; i < end; i++) body(zero, i);
        });
    };
    if (x.scalar_type() == at::kFloat) return run(0.0f);
    TORCH_CHECK(x.scalar_type() == at::kBFloat16, "expected float32 or bfloat16");
    run(at::BFloat16());
}

// Straight from the allocator, with no trip through the dispatcher.
Tensor empty(at::IntArrayRef shape, In like) {
    return at::detail::empty_cpu(shape, like.scalar_type());
}

template <class T>
T *at_offset(In x, int64_t offset = 0) {
    return static_cast<T *>(x.data_ptr()) + offset;
}

void check_dense_like(In x, In other) {
    TORCH_CHECK(x.is_contiguous() && x.sizes() == other.sizes() && x.dtype() == other.dtype());
}

void check_norm(In x, In weight) {
    TORCH_CHECK(x.is_contiguous() && weight.is_contiguous() && x.dtype() == weight.dtype() &&
                weight.dim() == 1 && weight.size(0) == x.size(-1));
}

int64_t count_rows(In x) { return c10::multiply_integers(x.sizes().slice(0, x.dim() - 1)); }

Tensor rms_norm(In x, In weight, double eps) {
    check_norm(x, weight);
    const int64_t d = x.size(-1);
    const Tensor y = empty(x.sizes(), x);
    for_each(x, count_rows(x), d, [&](auto zero, int64_t i) {
        using T = decltype(zero);
        llama::rms_norm(at_offset<T>(x, i * d), at_offset<T>(weight), eps, at_offset<T>(y, i * d),
                        d);
    });
    return y;
}

Pair rms_norm_backward(In grad, In x, In weight, double eps) {
    check_norm(x, weight);
    check_dense_like(grad, x);
    const int64_t d = x.size(-1), rows = count_rows(x), block = 32;
    const int64_t blocks = (rows + block - 1) / block;
    const Tensor grad_x = empty(x.sizes(), x), grad_weight = empty(d, x);
    std::vector<float> sums(blocks * d);
    for_each(x, blocks, block * d, [&](auto zero, int64_t b) {
        using T = decltype(zero);
        for (int64_t i = b * block; i < std::min(rows, (b + 1) * block); i++)
            llama::rms_norm_backward(at_offset<T>(grad, i * d), at_offset<T>(x, i * d),
                                     at_offset<T>(weight), eps, at_offset<T>(grad_x, i * d),
                                     sums.data() + b * d, d);
    });
    for_each(x, d, blocks, [&](auto zero, int64_t j) {
        *at_offset<decltype(zero)>(grad_weight, j) =
            llama::sum(blocks, [&](int64_t b) { return sums[b * d + j]; });
    });
    return {grad_x, grad_weight};
}

Tensor swiglu(In gate, In up) {
    check_dense_like(gate, up), check_dense_like(up, gate);
    const int64_t d = gate.size(-1);
    const Tensor y = empty(gate.sizes(), gate);
    for_each(y, count_rows(y), d, [&](auto zero, int64_t i) {
        using T = decltype(zero);
        llama::swiglu(at_offset<T>(gate, i * d), at_offset<T>(up, i * d), at_offset<T>(y, i * d),
                      d);
    });
    return y;
}

Pair swiglu_backward(In grad, In gate, In up) {
    check_dense_like(grad, gate), check_dense_like(gate, up), check_dense_like(up, gate);
    const int64_t d = gate.size(-1);
    const Tensor grad_gate = empty(gate.sizes(), gate), grad_up = empty(gate.sizes(), gate);
    for_each(grad, count_rows(grad), d, [&](auto zero, int64_t i) {
        using T = decltype(zero);
        llama::swiglu_backward(at_offset<T>(grad, i * d), at_offset<T>(gate, i * d),
                               at_offset<T>(up, i * d), at_offset<T>(grad_gate, i * d),
                               at_offset<T>(grad_up, i * d), d);
    });
    return {grad_gate, grad_up};
}

Tensor rope(In x, In cos, In sin, bool inverse) {
    TORCH_CHECK(x.dim() == 4 && x.size(3) % 2 == 0 && x.stride(3) == 1);
    const int64_t heads = x.size(1), tokens = x.size(2), d = x.size(3) / 2;
    for (const Tensor *table : {&cos, &sin})
        TORCH_CHECK(table->sizes().equals({x.size(0), tokens, d}) && table->stride(2) == 1 &&
                    table->dtype() == x.dtype());
    const Tensor y = empty(x.sizes(), x);
    const auto xs = x.strides(), cs = cos.strides(), ss = sin.strides();
    for_each(x, x.size(0) * heads, tokens * 2 * d, [&](auto zero, int64_t i) {
        using T = decltype(zero);
        const int64_t b = i / heads, h = i % heads;
        const T *from = at_offset<T>(x, b * xs[0] + h * xs[1]);
        const T *c = at_offset<T>(cos, b * cs[0]), *s = at_offset<T>(sin, b * ss[0]);
        T *to = at_offset<T>(y, i * tokens * 2 * d);
        for (int64_t t = 0; t < tokens; t++)
            llama::rope(from + t * xs[2], c + t * cs[1], s + t * ss[1], inverse ? -1 : 1,
                        to + t * 2 * d, d);
    });
    return y;
}

Tensor int8_matvec(In x, In weight, In scale) {
    TORCH_CHECK(x.is_contiguous() && weight.is_contiguous() && scale.is_contiguous() &&
                scale.dim() == 1 && weight.sizes().equals({scale.size(0), x.size(-1)}));
    const int64_t d = x.size(-1), rows = count_rows(x), n = weight.size(0);
    at::DimVector shape(x.sizes());
    shape.back() = n;
    const Tensor y = empty(shape, x);
    const int8_t *weights = weight.const_data_ptr<int8_t>();
    const float *scales = scale.const_data_ptr<float>();
    const void *from = x.data_ptr();
    void *to = y.data_ptr();
    for_each(x, n, rows * d, [&](auto zero, int64_t j) {
        using T = decltype(zero);
        for (int64_t i = 0; i < rows; i++)
            static_cast<T *>(to)[i * n + j] =
                scales[j] *
                llama::int8_dot(static_cast<const T *>(from) + i * d, weights + j * d, d);
    });
    return y;
}

// Calls an operator through the dispatcher, as autograd and torch.compile's tracing need.
#define DISPATCHED(name)                                                                           \
    ([]() -> const auto & {                                                                        \
        static const auto op = c10::Dispatcher::singleton()                                        \
                                   .findSchemaOrThrow("extension::" #name, "")                     \
                                   .typed<decltype(name)>();                                       \
        return op;                                                                                 \
    }())                                                                                           \
        .call

struct RMSNorm : torch::autograd::Function<RMSNorm> {
    static Tensor forward(AutogradContext *ctx, In x, In weight, double eps) {
        ctx->save_for_backward({x, weight});
        ctx->saved_data["eps"] = eps;
        at::AutoDispatchBelowADInplaceOrView below;
        return DISPATCHED(rms_norm)(x, weight, eps);
    }
    static variable_list backward(AutogradContext *ctx, variable_list grads) {
        const auto saved = ctx->get_saved_variables();
        at::AutoDispatchBelowADInplaceOrView below;
        const auto [x, weight] = DISPATCHED(rms_norm_backward)(
            grads[0].contiguous(), saved[0], saved[1], ctx->saved_data["eps"].toDouble());
        return {x, weight, {}};
    }
};

struct SwiGLU : torch::autograd::Function<SwiGLU> {
    static Tensor forward(AutogradContext *ctx, In gate, In up) {
        ctx->save_for_backward({gate, up});
        at::AutoDispatchBelowADInplaceOrView below;
        return DISPATCHED(swiglu)(gate, up);
    }
    static variable_list backward(AutogradContext *ctx, variable_list grads) {
        const auto saved = ctx->get_saved_variables();
        at::AutoDispatchBelowADInplaceOrView below;
        const auto [gate, up] =
            DISPATCHED(swiglu_backward)(grads[0].contiguous(), saved[0], saved[1]);
        return {gate, up};
    }
};

struct Rope : torch::autograd::Function<Rope> {
    static Tensor forward(AutogradContext *ctx, In x, In cos, In sin, bool inverse) {
        ctx->save_for_backward({cos, sin});
        ctx->saved_data["inverse"] = inverse;
        at::AutoDispatchBelowADInplaceOrView below;
        return DISPATCHED(rope)(x, cos, sin, inverse);
    }
    static variable_list backward(AutogradContext *ctx, variable_list grads) {
        const auto saved = ctx->get_saved_variables();
        const Tensor grad = grads[0].sym_stride(3) == 1 ? grads[0] : grads[0].contiguous();
        at::AutoDispatchBelowADInplaceOrView below;
        const bool inverse = ctx->saved_data["inverse"].toBool();
        return {DISPATCHED(rope)(grad, saved[0], saved[1], !inverse), {}, {}, {}};
    }
};

template <class Function, class... Args>
Tensor record(Args... args) {
    return Function::apply(args...);
}

Tensor lowered(In x) { return at::autocast::cached_cast(at::kBFloat16, x, at::kCPU); }
Tensor widened(In x) { return at::autocast::cached_cast(at::kFloat, x, at::kCPU); }
Tensor meta_like(In x) { return at::empty_symint(x.sym_sizes(), x.options()); }

// Nothing to record or cast, so the dispatcher has nothing to add.
bool is_plain() {
    return !at::GradMode::is_enabled() && !at::autocast::is_autocast_enabled(at::kCPU);
}

} // namespace

TORCH_LIBRARY(extension, m) {
    m.def("rms_norm(Tensor x, Tensor weight, float eps) -> Tensor");
    m.def("rms_norm_backward(Tensor grad, Tensor x, Tensor weight, float eps) -> (Tensor, Tensor)");
    m.def("swiglu(Tensor gate, Tensor up) -> Tensor");
    m.def("swiglu_backward(Tensor grad, Tensor gate, Tensor up) -> (Tensor, Tensor)");
    m.def("rope(Tensor x, Tensor cos, Tensor sin, bool inverse=False) -> Tensor");
}

TORCH_LIBRARY_IMPL(extension, CPU, m) {
    m.impl("rms_norm", TORCH_FN(rms_norm));
    m.impl("rms_norm_backward", TORCH_FN(rms_norm_backward));
    m.impl("swiglu", TORCH_FN(swiglu));
    m.impl("swiglu_backward", TORCH_FN(swiglu_backward));
    m.impl("rope", TORCH_FN(rope));
}

TORCH_LIBRARY_IMPL(extension, Meta, m) {
    m.impl("rms_norm", [](In x, In, double) { return meta_like(x); });
    m.impl("rms_norm_backward",
           [](In, In x, In weight, double) { return Pair(meta_like(x), meta_like(weight)); });
    m.impl("swiglu", [](In gate, In) { return meta_like(gate); });
    m.impl("swiglu_backward",
           [](In, In gate, In up) { return Pair(meta_like(gate), meta_like(up)); });
    m.impl("rope", [](In x, In, In, bool) { return meta_like(x); });
}

TORCH_LIBRARY_IMPL(extension, Autograd, m) {
    m.impl("rms_norm", record<RMSNorm, In, In, double>);
    m.impl("swiglu", record<SwiGLU, In, In>);
    m.impl("rope", record<Rope, In, In, In, bool>);
}

TORCH_LIBRARY_IMPL(extension, AutocastCPU, m) {
    using Below = c10::impl::ExcludeDispatchKeyGuard;
    m.impl("rms_norm", [](In x, In weight, double eps) {
        Below below(c10::DispatchKey::AutocastCPU);
        return DISPATCHED(rms_norm)(widened(x), widened(weight), eps);
    });
    m.impl("swiglu", [](In gate, In up) {
        Below below(c10::DispatchKey::AutocastCPU);
        return DISPATCHED(swiglu)(lowered(gate), lowered(up));
    });
    m.impl("rope", [](In x, In cos, In sin, bool inverse) {
        Below below(c10::DispatchKey::AutocastCPU);
        return DISPATCHED(rope)(lowered(x), lowered(cos), lowered(sin), inverse);
    });
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("rms_norm", [](In x, In weight, double eps) {
        return is_plain() ? rms_norm(x, weight, eps) : DISPATCHED(rms_norm)(x, weight, eps);
    });
    m.def("swiglu", [](In gate, In up) {
        return is_plain() ? swiglu(gate, up) : DISPATCHED(swiglu)(gate, up);
    });
    m.def("rope", [](In x, In cos, In sin) {
        return is_plain() ? rope(x, cos, sin, false) : DISPATCHED(rope)(x, cos, sin, false);
    });
    m.def("int8_matvec", int8_matvec);
}
