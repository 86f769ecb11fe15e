#include <ndport/kernel.h>

static int nop(ndp_call *call) {
    (void)call;
    return NDP_OK;
}

static int scale(ndp_call *call) {
    const DLTensor *x = ndp_arg_tensor(call, 0);
    const float *in = x->data, *weight = ndp_arg_tensor(call, 1)->data;
    float *out = ndp_result_tensor(call, 0)->data;
    for (int64_t row = 0; row < x->shape[0]; row++)
        for (int64_t i = 0; i < x->shape[1]; i++) *out++ = *in++ * weight[i];
    return NDP_OK;
}

NDP_LIBRARY(bench, lib) {
    ndp_def(lib, "nop(Tensor a, Tensor b, Tensor c) -> ()");
    ndp_def(lib, "nop_with_gil(Tensor a, Tensor b, Tensor c) -> ()");
    ndp_def(lib, "scale(Tensor{float32 [n, d] contiguous} x, Tensor{float32 [d] contiguous} weight)"
                 " -> Tensor{float32 [n, d]}");
    ndp_impl(lib, "nop", NDP_KEY_CPU, nop);
    ndp_impl(lib, "nop_with_gil", NDP_KEY_CPU, nop);
    ndp_impl(lib, "scale", NDP_KEY_CPU, scale);
}
