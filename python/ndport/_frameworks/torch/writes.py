"""What autograd and the compiler allow of a written argument, found out before anything is written.

Both give the kernel a copy, and write that back afterwards. So a kernel would not see an overlap,
and torch could refuse the second of two copies when the first has been made.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ndport._core import Operator
from ndport._frameworks.torch import private
from ndport._ops.schema import Param
from ndport._ops.state import sides_of


def _bytes_of(x: Any) -> tuple[int, list[int], list[int]] | None:
    """The start, shape and strides of its bytes. None if it has none, or they are not known.

    They may be symbolic, and the compiler then guards each comparison that is made of them.
    """
    size = x.dtype.itemsize
    shape, strides = [*x.shape, size], [*(step * size for step in x.stride()), 1]
    start = x.storage_offset() * size
    if None in map(private.traced_value, (start, *shape, *strides)) or 0 in shape:
        return None
    return start, shape, strides


def _end(start: int, shape: list[int], strides: list[int]) -> int:
    return start + 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))


def _as_traced(start: int, shape: list[int], strides: list[int]) -> tuple[Any, Any, Any]:
    """In plain numbers. To guard these would compile the graph again for every size."""
    value = private.traced_value
    return value(start), list(map(value, shape)), list(map(value, strides))


def _distance(a: Any, b: Any) -> int | None:
    """From the start of one's storage to the other's, or None if they cannot be the same memory."""
    if a.layout is not torch.strided or b.layout is not torch.strided:
        return None
    first, second = a.untyped_storage(), b.untyped_storage()
    if private.address_of(first) == private.address_of(second):
        return 0
    # Two storages may be on the same memory, as after from_numpy or nd.convert.
    real = private.has_memory(a) and private.has_memory(b)
    try:
        return second.data_ptr() - first.data_ptr() if real and a.device == b.device else None
    except RuntimeError:  # one only wraps another tensor
        return None


def same_view(a: Any, b: Any) -> bool:
    if a is b:
        return True
    (a, of_a), (b, of_b) = private.innermost(a), private.innermost(b)
    if of_a != of_b or (distance := _distance(a, b)) is None:
        return False
    first, second = _bytes_of(a), _bytes_of(b)
    if first is None or second is None:
        return a is b
    return a.dtype == b.dtype and first == (second[0] + distance, *second[1:])


def shares_storage(a: Any, b: Any) -> bool:
    """torch takes a write to one such tensor for a change to the other."""
    return a is b or _distance(private.innermost(a)[0], private.innermost(b)[0]) == 0


def overlap(a: Any, b: Any) -> bool:
    a, b = private.innermost(a)[0], private.innermost(b)[0]
    distance = _distance(a, b)
    if distance is None:
        return False
    first, second = _bytes_of(a), _bytes_of(b)
    if first is None or second is None:
        return a is b and bool(a.numel())
    second = second[0] + distance, second[1], second[2]
    if _end(*first) <= second[0] or _end(*second) <= first[0]:
        return False
    # Columns of one matrix interleave without meeting.
    first, second = _as_traced(*first), _as_traced(*second)
    low = min(first[0], second[0])
    return _meet(*((start - low, (*shape,), (*steps,)) for start, shape, steps in (first, second)))


@functools.lru_cache(256)
def _meet(first: Any, second: Any) -> bool:
    """This takes a byte for each that they span, so the answer is kept."""
    with private.no_dispatch_modes(), private.plain_torch():
        marks = torch.zeros(max(_end(*first), _end(*second)), dtype=torch.bool, device="cpu")
        marks.as_strided(first[1], first[2], first[0]).fill_(True)
        return bool(marks.as_strided(second[1], second[2], second[0]).any())


def _overlaps_itself(x: Any) -> bool:
    layout = None if x.is_contiguous() else _bytes_of(x)
    if layout is None:
        return False
    _, shape, strides = _as_traced(*layout)
    with private.no_dispatch_modes(), private.plain_torch():
        marks = torch.zeros(_end(0, shape, strides), dtype=torch.bool, device="cpu")
        marks.as_strided(shape, strides).fill_(True)
        return int(marks.count_nonzero()) < math.prod(shape)


def check_overlaps(op: Operator, tensors: Sequence[tuple[Param, Any]], why: str) -> None:
    """A written tensor may meet another only by being the very same view, which is only read."""
    for index, (param, x) in enumerate(tensors):
        for other_index, (other, y) in enumerate(tensors) if param.written else ():
            if other_index == index or (not other.written and same_view(x, y)):
                continue
            if overlap(x, y):
                remedy = "make one call for each" if other.written else f"pass {other.name}.clone()"
                raise ValueError(
                    f"{op.name}: {param.name} is written and overlaps {other.name}, which "
                    f"{why} cannot follow; {remedy}"
                )


def mark_all(op: Operator, args: Sequence[Any]) -> None:
    """Raises the versions that a call would, where no kernel runs."""
    for param, x in sides_of(op)[0].each(args):
        if param.written:
            private.mark_written(x)


def check_written(op: Operator, name: str, x: Any) -> None:
    """Raises if autograd would refuse to put the result in `x`."""
    recording = torch.is_grad_enabled()  # or else it has only a tangent
    if recording and x.requires_grad and private.base_of(x).is_leaf:
        problem = "a leaf that requires grad or a view of one"
    elif recording and private.is_locked_view(x):
        problem = "a view that torch allows no change to, such as a chunk or one made in no_grad"
    elif x.is_inference():
        problem = "an inference tensor"
    elif _overlaps_itself(x):
        raise ValueError(f"{op.name}: {name} is written, but overlaps itself; pass {name}.clone()")
    else:
        return
    raise RuntimeError(
        f"{op.name}: {name} is written, but is {problem}; pass {name}.clone(), and use the result"
    )
