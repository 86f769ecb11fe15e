"""Where a call goes when a tracer or a transform must see it, or its result would be a constant."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ndport._operators import Operator


def call(op: Operator, args: list[Any]) -> Any:
    """`args` is every argument as the caller gave it, in the schema's order, and unchecked."""
    if "torch" in sys.modules:
        from ndport._torch_modes import recorder

        tensor = sys.modules["torch"].Tensor
        flat = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])]
        if name := recorder([x for x in flat if isinstance(x, tensor)]):
            raise RuntimeError(
                f"{op.name}: cannot run under {name}, which would not see the kernel and would "
                "take its result for a constant; call it outside"
            )
    raise BufferError(
        f"{op.name}: an argument has no memory of its own, as tracers, wrapper subclasses and "
        "tensors inside a transform do not; pass plain tensors, outside the trace"
    )


def register_torch(op: Operator) -> Any:
    raise NotImplementedError(f"{op.name}: torch.compile and torch.export are not supported yet")
