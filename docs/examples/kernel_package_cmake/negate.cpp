#include <ndport/kernel.hpp>

static void negate(ndp::View<const float, 1> x, ndp::View<float, 1> y) {
    for (int64_t i = 0; i < x.size(); i++) y(i) = -x(i);
}

NDP_LIBRARY(negate_kernels, lib) {
    ndp_def(lib, "negate(Tensor{float32 [n]} x) -> Tensor{float32 [n]} where n: independent");
    ndp::impl(lib, "negate", NDP_KEY_CPU, negate);
}
