"""Operators and convert on four of XLA's host devices, which take a process of their own."""

import jax
import pytest

CODE = """
    import sys, jax
    jax.config.update("jax_num_cpu_devices", 4)
    from transforms import on_four_devices
    on_four_devices.{}
    assert "torch" not in sys.modules
"""


def test_sharded_calls(run_python):
    run_python(CODE.format("sharded_calls()"))


def test_placement(run_python):
    run_python(CODE.format("placement()"))


@pytest.mark.extended
def test_sharded_calls_with_the_older_partitioner(run_python):
    if jax.__version_info__ >= (0, 11):
        pytest.skip("this JAX may have only Shardy")
    run_python(CODE.format("sharded_calls()"), JAX_USE_SHARDY_PARTITIONER="0")


@pytest.mark.extended
@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_every_transform_of_each_kind(run_python, axis_type):
    run_python(CODE.format(f"whole_table({axis_type!r})"), timeout=900)
