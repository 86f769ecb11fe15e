"""PaddlePaddle, in dynamic mode."""

from collections.abc import Sequence
from typing import Any

import paddle

from ndport._frameworks._gradients import Backward, Forward
from ndport._frameworks._registry import REGISTERED, STANDARD_DTYPES, register_framework

# Parts of Paddle take uint16 for bfloat16.
_DTYPES = {*STANDARD_DTYPES, "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"} - {"uint16"}


def _refuse(x: Any) -> str | None:
    if isinstance(x, paddle.pir.Value):
        return "it is part of a static graph, and has no memory; use full_graph=False"
    if not x.is_dense():
        return "it is sparse or distributed; make it a dense tensor first"
    if not x._is_initialized() and 0 not in x.shape:
        return "it has no memory yet"
    return None


def _differentiable(x: Any) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


class _Call(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, forward: Forward, backward: Backward, *inputs: Any) -> tuple[Any, ...]:
        outputs = forward(inputs)
        ctx.rule, ctx.count = backward, len(inputs)
        ctx.wanted = [not x.stop_gradient for x in inputs]
        ctx.save_for_backward(*inputs, *outputs)
        ctx.versions = [x.inplace_version for x in (*inputs, *outputs)]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        saved = ctx.saved_tensor()
        # A PyLayer checks neither of these itself.
        if [x.inplace_version for x in saved] != ctx.versions:
            raise RuntimeError(
                "an operator's argument or result was changed in place after the call"
            )
        inputs, outputs = saved[: ctx.count], saved[ctx.count :]
        given = [
            grad.contiguous() if _differentiable(y) else None
            for grad, y in zip(grads, outputs, strict=True)
        ]
        found = ctx.rule(given, inputs, outputs)
        return tuple(
            None if not wanted else paddle.zeros_like(x) if grad is None else grad
            for grad, x, wanted in zip(found, inputs, ctx.wanted, strict=True)
        )


def _custom_gradient(forward: Forward, backward: Backward, inputs: list[Any]) -> Sequence[Any]:
    outputs = _Call.apply(forward, backward, *inputs)
    return outputs if isinstance(outputs, tuple | list) else [outputs]


register_framework(
    "paddle",
    (paddle.Tensor, paddle.pir.Value),
    from_dlpack=paddle.from_dlpack,
    dtypes=_DTYPES,
    accepts_gaps=True,
    accepts_devices=True,
    writable=True,
    refuse=_refuse,
    export=lambda x: x if x.stop_gradient else x.detach(),
    mark_written=lambda x: x._bump_inplace_version(),
    requires_grad=lambda x: not x.stop_gradient and paddle.is_grad_enabled(),
    custom_gradient=_custom_gradient,
)
REGISTERED["paddle"].advice = "pass x.detach(), or use paddle.no_grad()"
