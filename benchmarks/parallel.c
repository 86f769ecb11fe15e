/* One loop body, shared among threads by ndport and by OpenMP. */
#include <ndport/kernel.h>
#include <omp.h>

enum { WIDTH = 64 };

__attribute__((noinline)) static int update_rows(void *data, int64_t begin, int64_t end,
                                                 ndp_error *error) {
    (void)error;
    float *x = data;
    for (int64_t i = begin * WIDTH; i < end * WIDTH; i++) x[i] = 1 / (1 + x[i] * x[i]);
    return NDP_OK;
}

static int with_ndport(ndp_call *call) {
    const DLTensor *x = ndp_arg_tensor(call, 0);
    return ndp_parallel_for(x->shape[0], 16, update_rows, x->data, call->error);
}

static int with_openmp(ndp_call *call) {
    const DLTensor *x = ndp_arg_tensor(call, 0);
#pragma omp parallel num_threads(ndp_arg_int(call, 1))
    {
        const int64_t own = omp_get_thread_num(), all = omp_get_num_threads();
        update_rows(x->data, x->shape[0] * own / all, x->shape[0] * (own + 1) / all, NULL);
    }
    return NDP_OK;
}

NDP_LIBRARY(parallel_benchmark, lib) {
    ndp_def(lib, "with_ndport(Tensor(a!){float32 [n, 64] contiguous} x) -> ()");
    ndp_impl(lib, "with_ndport", NDP_KEY_CPU, with_ndport);
    ndp_def(lib, "with_openmp(Tensor(a!){float32 [n, 64] contiguous} x, int threads) -> ()");
    ndp_impl(lib, "with_openmp", NDP_KEY_CPU, with_openmp);
}
