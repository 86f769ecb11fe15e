"""The advice in an error, in torch's terms. An NDArray would cut a tensor off from its gradient."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ndport._core import Operator
from ndport._frameworks.torch import autocast
from ndport._frameworks.torch.layout import TORCH_ALIGNMENT
from ndport._frameworks.torch.private import hidden_from_dynamo
from ndport._ops.state import schema_of

# The dispatcher's messages start with the argument, or the item of one, and end with the advice.
_PLACE = re.compile(r"(\w+)((?:\[\d+\])*) ")
_ADVICE = re.compile(r"(?:pass )?nd\.asarray\(x, (\w+)=(\S+)\)(?: makes it so)?$")
_METHOD = re.compile(r"pass x(\.\w+\(\))$")
_COPY_BACK = ", and as it is written, copy that back with copy_()"
_AUTOCAST = "; for torch.autocast, call the operator's register_autocast with one of " + ", ".join(
    map(repr, autocast.POLICIES)
)


def _remedy(place: str, option: str, value: str) -> str:
    if option == "align" and int(value) > TORCH_ALIGNMENT:
        return (
            f"torch aligns to only {TORCH_ALIGNMENT}, so pass nd.convert(nd.asarray("
            f"torch.empty_like({place}), align={value}), 'torch').copy_({place})"
        )
    return f"pass {place}.{'contiguous' if option == 'order' else 'clone'}()"


@hidden_from_dynamo
def advise(op: Operator, error: BaseException, args: Sequence[Any]) -> None:
    """Changes the message of an error about a torch tensor, and leaves any other alone."""
    if type(error) not in (TypeError, ValueError, BufferError):
        return
    name, _, text = str(error).partition(": ")
    place = _PLACE.match(text)
    params = {param.name: (param, x) for param, x in zip(schema_of(op).args, args, strict=True)}
    if name != op.name or not place or place[1] not in params:
        return
    param, x = params[place[1]]
    for index in map(int, re.findall(r"\d+", place[2])):
        x = x[index] if isinstance(x, list | tuple) and index < len(x) else None
    if not isinstance(x, torch.Tensor):
        return
    where, back = place[0][:-1], _COPY_BACK * param.written
    if advice := _ADVICE.search(text):
        text = text[: advice.start()] + _remedy(where, advice[1], advice[2]) + back
    elif advice := _METHOD.search(text):
        text = f"{text[: advice.start()]}pass {where}{advice[1]}{back}"
    elif param.written:
        text += back * text.endswith("cast it first")
    elif " has dtype " in text and autocast.is_cast(x) and op not in autocast.policies:
        text = text.removesuffix(_AUTOCAST) + _AUTOCAST
    error.args = (f"{name}: {text}",)


@contextlib.contextmanager
def advising(op: Operator, args: Sequence[Any]) -> Iterator[None]:
    """For a call that goes through torch's dispatcher, below which autocast looks to be off."""
    try:
        yield
    except (TypeError, ValueError) as error:
        advise(op, error, args)
        raise
