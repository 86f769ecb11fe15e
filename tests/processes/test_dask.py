"""Arrays and operators on a real Dask cluster, with worker processes that talk over loopback."""

import os
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import ndport as nd
from processes import cargo

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")


@pytest.fixture(scope="module")
def client(kernels, tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard, the scheduler's status routes would take a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(cargo.load, "travel")
        yield client


def test_arrays_go_from_the_client_through_both_workers_and_back(client):
    first, second = client.nthreads()
    (sent,) = client.scatter([cargo.arrays()], workers=[first])
    on_first = client.submit(cargo.verify, sent, workers=[first])
    on_second = client.submit(cargo.verify, on_first, workers=[second])
    cargo.verify(on_second.result(120))


def test_arrays_travel_inside_a_task(client):
    cargo.verify(client.submit(cargo.verify, cargo.arrays()).result(120))


def test_an_operator_is_mapped_over_scattered_blocks(client, kernels):
    values = np.arange(400_000, dtype=np.float32)
    blocks = client.scatter([nd.asarray(block) for block in np.split(values, 8)])
    results = client.gather(client.map(kernels.scale, blocks, k=3))
    assert {type(result) for result in results} == {nd.NDArray}
    np.testing.assert_array_equal(np.concatenate(results), 3 * values)


def test_operators_chain_in_a_graph(client, kernels):
    scale = dask.delayed(kernels.scale)
    assert client.compute(scale(scale(nd.ones((2,)), k=3), k=5)).result(120).tolist() == [15, 15]


def test_a_kernel_runs_in_the_chosen_worker(client, kernels):
    for worker, pid in client.run(os.getpid).items():
        task = client.submit(cargo.stamped, kernels.scale.stamp, workers=[worker], pure=False)
        assert task.result(120) == pid != os.getpid()


def test_a_task_is_keyed_by_its_operator_and_its_arrays_values(client, kernels):
    def key(operator, value):
        return client.submit(operator, nd.full((100_000,), value, "float32")).key

    assert key(kernels.scale, 1) == key(kernels.scale, 1) != key(kernels.scale, 2)


def test_the_scheduler_knows_how_much_memory_an_array_takes(client):
    future = client.submit(nd.zeros, (1_000_000,), "float32")
    future.result(120)
    assert 4_000_000 <= client.nbytes([future.key], summary=False)[future.key] < 4_001_000


def test_a_kernels_error_reaches_the_client(client, kernels):
    with pytest.raises(ValueError, match="k must not be zero"):
        client.submit(kernels.scale, nd.ones((3,)), k=0).result(120)


def test_a_worker_without_the_library_says_what_to_load_and_lives_on(client):
    cargo.load("late_dask")
    task = client.submit(nd.ops.late_dask.scale, nd.ones((2,)))
    with pytest.raises(RuntimeError, match="late_dask::scale") as caught:
        task.result(120)
    client.run(cargo.load_as_told, str(caught.value))
    assert client.submit(nd.ops.late_dask.scale, nd.ones((3,))).result(120).tolist() == [2, 2, 2]


def test_the_example_runs():
    example = Path(__file__).parents[2] / "docs/examples/dask_cluster.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=300)
    assert output == "4000 row sums from 8 blocks match NumPy's\n"
