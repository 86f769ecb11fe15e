"""Where a call goes when an argument requires grad, and the operator has no Autograd kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ndport._operators import Operator


def call(op: Operator, args: list[Any]) -> Any:
    """`args` is every argument as the caller gave it, in the schema's order."""
    raise BufferError(
        f"{op.name}: an argument requires grad, but the operator has no backward, so its gradient "
        "would be lost; call register_backward, pass x.detach(), or use torch.no_grad()"
    )


def register_backward(op: Operator, backward: Callable[..., Any]) -> Any:
    raise NotImplementedError(f"{op.name}: gradients are not supported yet")
