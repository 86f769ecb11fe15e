"""The RMSNorm example inside the frameworks, on a 4x16 float32 tensor."""

from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ndport as nd
from harness import Case

SOURCE = Path(__file__).parents[1] / "docs/examples/rmsnorm.cpp"


def as_custom_op(kernels: nd.Namespace) -> object:
    """The same two kernels, joined to autograd as torch's manual says."""
    rms_norm, rms_norm_backward = kernels.rms_norm, kernels.rms_norm_backward

    @torch.library.custom_op("peer::rms_norm", mutates_args=())
    def peer(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
        return rms_norm(x, weight, eps)

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.eps = inputs[2]

    def backward(ctx, grad):
        return *rms_norm_backward(grad.contiguous(), *ctx.saved_tensors, ctx.eps), None

    peer.register_autograd(backward, setup_context=setup_context)
    return peer


def cases() -> Iterator[Case]:
    demo = nd.load_inline(SOURCE.read_text(), language="c++")
    untouched = nd.load_inline(SOURCE.read_text(), language="c++")
    rms_norm, rms_norm_backward = demo.rms_norm, demo.rms_norm_backward
    rms_norm.register_backward(lambda grads, args, results: rms_norm_backward(*grads, *args))
    rms_norm.register_torch()

    x, weight = torch.randn(4, 16), torch.randn(16)
    names = {"ours": rms_norm, "peer": as_custom_op(untouched), "plain": untouched.rms_norm}
    yield Case(
        "torch, no gradients, after register_torch",
        "ours(x, w, 1e-6)",
        {"torch.library.custom_op": "peer(x, w, 1e-6)"},
        {**names, "x": x, "w": weight},
        references={"plain": "plain(x, w, 1e-6)"},
        note=lambda seconds: f"{seconds['ours'] / seconds['plain']:.2f}x the time it took before",
    )
    names |= {"x": x.clone().requires_grad_(), "w": weight.clone().requires_grad_()}
    names |= {"grad": torch.autograd.grad, "g": torch.randn(4, 16)}
    for name, statement in {
        "forward": "{}(x, w, 1e-6)",
        "forward and backward": "grad({}(x, w, 1e-6), (x, w), g)",
    }.items():
        peers = {"torch.library.custom_op": statement.format("peer")}
        yield Case(f"torch, with gradients: {name}", statement.format("ours"), peers, names, 1)

    def on_host(x, weight):
        return rms_norm(np.asarray(x), np.asarray(weight))

    def through_callback(x, weight):
        return jax.pure_callback(on_host, jax.ShapeDtypeStruct(x.shape, x.dtype), x, weight)

    names = {"ours": jax.jit(rms_norm), "peer": jax.jit(through_callback)}
    names |= {"x": jnp.asarray(x.numpy()), "w": jnp.asarray(weight.numpy())}
    peers = {"jax.pure_callback": "peer(x, w).block_until_ready()"}
    yield Case("under jax.jit", "ours(x, w).block_until_ready()", peers, names, 3)
