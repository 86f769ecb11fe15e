"""Runs one native kernel on a Dask cluster: python docs/examples/dask_cluster.py

Arrays are pickled with their data. An operator is pickled by name, so each worker loads the library
for itself; a plugin does that on every worker, including those that join or restart later.
"""

import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin

import ndport as nd

SOURCE = r"""
#include <ndport/kernel.h>

static int row_sums(ndp_call *call) {
    const DLTensor *x = ndp_arg_tensor(call, 0);
    const float *value = x->data;
    double *sums = ndp_result_tensor(call, 0)->data;
    for (int64_t row = 0; row < x->shape[0]; row++) {
        sums[row] = 0;
        for (int64_t column = 0; column < x->shape[1]; column++) sums[row] += *value++;
    }
    return NDP_OK;
}

NDP_LIBRARY(stats, lib) {
    ndp_def(lib, "row_sums(Tensor{float32 [n, d] contiguous} x) -> Tensor{float64 [n]}"
                 " where n: independent");
    ndp_impl(lib, "row_sums", NDP_KEY_CPU, row_sums);
}
"""


class LoadKernels(WorkerPlugin):
    def setup(self, worker):
        nd.load_inline(SOURCE)


def main():
    stats = nd.load_inline(SOURCE)
    data = np.random.default_rng(0).random((4000, 256), np.float32)
    blocks = [nd.asarray(block) for block in np.split(data, 8)]

    cluster = LocalCluster(
        n_workers=2,
        host="127.0.0.1",
        dashboard_address=None,
        # Even without a dashboard, the scheduler's status page would take a fixed port.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        client.register_plugin(LoadKernels())
        sums = client.gather(client.map(stats.row_sums, client.scatter(blocks)))

    total = np.concatenate([nd.convert(part, "numpy") for part in sums])
    np.testing.assert_allclose(total, data.sum(axis=1, dtype=np.float64))
    print(f"{len(total)} row sums from {len(blocks)} blocks match NumPy's")


if __name__ == "__main__":
    main()
