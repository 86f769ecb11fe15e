/* The loops that typed_calls.py times. Each calls one do-nothing function of three tensors. */
#include <ndport/kernel.hpp>

using ndp::TensorRef;
using Nop = void(TensorRef, TensorRef, TensorRef);

/* Out of line and opaque, so that a direct call is really made. */
__attribute__((noinline)) static void nop(TensorRef a, TensorRef b, TensorRef c) {
    __asm__ volatile("" : : "r"(a.array()), "r"(b.array()), "r"(c.array()) : "memory");
}

static void direct_loop(TensorRef a, TensorRef b, TensorRef c, int64_t count) {
    for (int64_t i = 0; i < count; i++) nop(a, b, c);
}

static void typed_loop(const std::string &name, TensorRef a, TensorRef b, TensorRef c,
                       int64_t count) {
    const auto op = ndp::Op(name).typed<Nop>();
    for (int64_t i = 0; i < count; i++) op.call(a, b, c);
}

static int boxed_nop(ndp_call *call) {
    nop(TensorRef(call->args[0].as.tensor), TensorRef(call->args[1].as.tensor),
        TensorRef(call->args[2].as.tensor));
    return NDP_OK;
}

NDP_LIBRARY(typed_calls, lib) {
    ndp_def(lib, "typed(Tensor a, Tensor b, Tensor c) -> ()");
    ndp::impl(lib, "typed", NDP_KEY_CPU, nop);
    ndp_def(lib, "adapted(Tensor a, Tensor b, Tensor c) -> ()");
    ndp::impl(lib, "adapted", NDP_KEY_CPU,
              [](const TensorRef &a, TensorRef b, TensorRef c) { nop(a, b, c); });
    ndp_def(lib, "boxed(Tensor a, Tensor b, Tensor c) -> ()");
    ndp_impl(lib, "boxed", NDP_KEY_CPU, boxed_nop);
    ndp_def(lib, "constrained(Tensor{float32 [m, n]} a, Tensor{float32 [m, n]} b,"
                 " Tensor{float32 [m, n]} c) -> ()");
    ndp::impl(lib, "constrained", NDP_KEY_CPU, nop);

    ndp_def(lib, "direct_loop(Tensor a, Tensor b, Tensor c, int count) -> ()");
    ndp::impl(lib, "direct_loop", NDP_KEY_CPU, direct_loop);
    ndp_def(lib, "typed_loop(str name, Tensor a, Tensor b, Tensor c, int count) -> ()");
    ndp::impl(lib, "typed_loop", NDP_KEY_CPU, typed_loop);
}
