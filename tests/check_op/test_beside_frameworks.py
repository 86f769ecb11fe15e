"""check_op forks, in a process where torch, JAX and OpenMP may all have threads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from ndport.testing import check_op

SCHEMA = "f(Tensor{float32 [n] contiguous} x) -> Tensor{float32 [n]}"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", [torch, jnp], ids=["torch", "jax"])
def test_a_backward_may_be_written_for_one_framework(define, library):
    def cos(x):
        return jax.lax.cos(x.at[...].get()) if library is jnp else torch.cos(x)

    op, sign = define(SCHEMA, np.sin), [1]
    op.register_backward(lambda grads, args, results: sign[0] * grads[0] * cos(args[0]))
    check_op(op, sizes={"n": 3}, reference=lambda x: library.sin(library.asarray(x)))
    sign[0] = -1
    with pytest.raises(AssertionError, match="wrong backward"):
        check_op(op, sizes={"n": 3})


def test_a_kernel_may_use_a_team_of_threads_that_the_parent_has_used(define):
    def kernel(x):
        return torch.from_numpy(x) * torch.ones(1 << 18).add(1).mean()

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        op = define(SCHEMA, kernel)
        assert op(np.ones(1, np.float32)) == 2
        check_op(op, sizes={"n": 3}, values={"x": torch.ones(3)})
    finally:
        torch.set_num_threads(threads)
