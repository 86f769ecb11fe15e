// The arithmetic of a Llama layer, a row at a time. It knows nothing of ndport or any framework.
// T is float, or a type that converts to and from it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace llama {

// The fewest rows of this width that are worth giving to another thread.
inline int64_t grain(int64_t width) { return 1 + 16384 / (width + 1); }

// Sums term(0) ... term(n - 1). The separate partial sums let a compiler use SIMD.
template <class Term>
float sum(int64_t n, Term term) {
    constexpr int lanes = 32;
    float partial[lanes] = {}, total = 0;
    int64_t i = 0;
    for (; i + lanes <= n; i += lanes)
        for (int lane = 0; lane < lanes; lane++) partial[lane] += term(i + lane);
    for (; i < n; i++) total += term(i);
    for (int lane = 0; lane < 8; lane++)
        total += (partial[lane] + partial[lane + 8]) + (partial[lane + 16] + partial[lane + 24]);
    return total;
}

// A loop that calls std::exp is not vectorised, so this splits exp(-x) into 2^n * exp(r).
inline float sigmoid(float x) {
    x = std::clamp(x, -89.0f, 80.0f);                // at -89, 2^n is infinite
    const float rounded = 0x1.8p23f - x * 1.442695f; // floats of this size are whole numbers
    const float r = -x - (rounded - 0x1.8p23f) * 0.6931472f;
    float series = 1, power;
    for (int k = 7; k > 0; k--) series = 1 + r * (1.0f / k) * series;
    uint32_t bits;
    std::memcpy(&bits, &rounded, 4);
    bits = (bits + 127) << 23;
    std::memcpy(&power, &bits, 4);
    return 1 / (1 + power * series);
}

template <class T>
float inverse_rms(const T *x, int64_t d, float eps) {
    return 1 / std::sqrt(sum(d, [x](int64_t i) { return float(x[i]) * float(x[i]); }) / d + eps);
}

template <class T>
void rms_norm(const T *x, const T *weight, float eps, T *y, int64_t d) {
    const float scale = inverse_rms(x, d, eps);
    for (int64_t i = 0; i < d; i++) y[i] = float(x[i]) * scale * float(weight[i]);
}

// Adds this row's share of the weight's gradient to `grad_weight`.
template <class T>
void rms_norm_backward(const T *grad, const T *x, const T *weight, float eps, T *grad_x,
                       float *grad_weight, int64_t d) {
    const auto weighted = [=](int64_t i) { return float(grad[i]) * float(weight[i]); };
    const float scale = inverse_rms(x, d, eps);
    const float mean = sum(d, [=](int64_t i) { return weighted(i) * float(x[i]); }) * scale / d;
    for (int64_t i = 0; i < d; i++) grad_x[i] = (weighted(i) - float(x[i]) * scale * mean) * scale;
    for (int64_t i = 0; i < d; i++) grad_weight[i] += float(grad[i]) * float(x[i]) * scale;
}

template <class T>
void swiglu(const T *gate, const T *up, T *y, int64_t d) {
    for (int64_t i = 0; i < d; i++) y[i] = float(gate[i]) * sigmoid(gate[i]) * float(up[i]);
}

template <class T>
void swiglu_backward(const T *grad, const T *gate, const T *up, T *grad_gate, T *grad_up,
                     int64_t d) {
    for (int64_t i = 0; i < d; i++) {
        const float x = gate[i], s = sigmoid(x), g = grad[i];
        grad_gate[i] = g * float(up[i]) * s * (1 + x * (1 - s));
        grad_up[i] = g * x * s;
    }
}

// Turns each pair (x[i], x[d + i]) through its angle, or back through it if `sign` is -1.
template <class T>
void rope(const T *x, const T *cos, const T *sin, float sign, T *y, int64_t d) {
    for (int64_t i = 0; i < d; i++) {
        const float a = x[i], b = x[d + i], c = cos[i], s = sign * float(sin[i]);
        y[i] = a * c - b * s;
        y[d + i] = b * c + a * s;
    }
}

template <class T>
float int8_dot(const T *x, const int8_t *weight, int64_t d) {
    return sum(d, [=](int64_t i) { return float(x[i]) * weight[i]; });
}

} // namespace llama
