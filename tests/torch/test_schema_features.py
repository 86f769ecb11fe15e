"""Scalars, rows and arithmetic in arguments, under each framework's compiler."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import ndport as nd

SCALARS = [1, 1.0, True, 0, 0.0, False, 2, 2.5, 3.5, 3]
KINDS = {int: 2, float: 3, bool: 4}


@pytest.fixture(scope="module")
def tell():
    """Gives the Scalar's tag and its value."""
    return nd.load_inline(
        """
        #include <ndport/kernel.h>
        static int tell(ndp_call *call) {
            float *told = ndp_result_tensor(call, 0)->data;
            told[0] = (float)ndp_arg_tag(call, 1);
            told[1] = (float)ndp_arg_float(call, 1);
            return NDP_OK;
        }
        NDP_LIBRARY(scalar_kinds, lib) {
            ndp_def(lib, "tell(Tensor x, Scalar a=1) -> Tensor{float32 [2]}");
            ndp_impl(lib, "tell", NDP_KEY_CPU, tell);
        }
        """,
        language="c",
    ).tell


def assert_tells(function, x, scalars=SCALARS):
    assert [function(x, a).tolist() for a in scalars] == [[KINDS[type(a)], a] for a in scalars]


def test_a_scalar_eagerly(tell):
    for x in (np.ones(1), torch.ones(1), jnp.ones(1)):
        assert_tells(tell, x)


def test_a_scalar_under_jit(tell):
    assert_tells(jax.jit(lambda x, a: tell(x, a), static_argnums=1), jnp.ones(1))
    assert_tells(
        lambda x, a: jax.vmap(lambda row: tell(row, a))(x)[0], jnp.ones((1, 1)), [1, 1.0, True]
    )
    assert jax.jit(lambda x: tell(x, np.float32(2)))(jnp.ones(1)).tolist() == [3, 2]


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.extended)]
)
def test_a_scalar_under_torch_compile(tell, backend):
    tell.register_torch()
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=len(SCALARS)):
        compiled = torch.compile(lambda x, a: tell(x, a), fullgraph=True, backend=backend)
        assert_tells(compiled, torch.ones(1))


def test_a_fused_gate_with_symbolic_sizes(define):
    gate = define(
        "gate(Tensor{T [n, (d + 1) // 2]} unused, Tensor{T [n, 2 * d] rows} x) -> Tensor{T [n, d]}",
        lambda unused, x: np.multiply(*np.split(x, 2, -1)),
    )

    def model(x):
        return gate(x[:, : x.shape[1] // 4], x)

    graphs = []
    compiled = torch.compile(
        model, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for rows, width in (3, 8), (5, 12):
        x = torch.randn(rows, 2 * width)[:, :width]
        expected = torch.mul(*x.chunk(2, -1))
        assert torch.equal(compiled(x), expected)
        np.testing.assert_array_equal(jax.jit(model)(jnp.array(x.numpy())), expected)
    assert len(graphs) == 1
