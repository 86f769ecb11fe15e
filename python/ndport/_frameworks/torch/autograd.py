"""A call as a node in torch's autograd graph."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from ndport._core import Operator, _key_names, convert
from ndport._frameworks.torch.modes import hidden_from_dynamo
from ndport._ops.backward import backward_of, gradients
from ndport._ops.keys import DispatchKey, exclude_keys
from ndport._ops.nested import as_returned
from ndport._ops.state import schema_of, sides_of, state_of


class _Thread(threading.local):
    in_backward = False


thread = _Thread()
# isinstance, without a Python frame.
_is_tensor = functools.partial(type.__instancecheck__, torch.Tensor)


def _differentiable(x: Any) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def _prepared(grad: Any, align: int) -> Any:
    """A gradient laid out as its result was, so that a backward can pass it to a kernel.

    That of a sum is one number broadcast, and that of sgn has no memory at all.
    """
    if not _differentiable(grad):
        return None
    if grad.layout is not torch.strided:
        grad = grad.to_dense()
    if (
        grad._is_zerotensor()
        or grad.is_neg()
        or grad.is_conj()
        or (align and grad.storage_offset() * grad.element_size() % align)
    ):
        return grad.clone(memory_format=torch.contiguous_format)
    return grad.contiguous()


class _Recorder:
    """What one operator's calls share."""

    def __init__(self, op: Operator) -> None:
        self.op = op
        self.args, self.results = sides_of(op)
        self.writes = any(param.written for param in self.args.params)
        self.align = max(param.align for param in (*self.args.params, *self.results.params))
        # A class for each operator, as torch names a grad_fn after it.
        methods = {"forward": staticmethod(_forward), "backward": staticmethod(_backward)}
        function: Any = type(op.name, (torch.autograd.Function,), methods)
        # Function.apply only adds what torch.func needs, and that is refused before.
        self.apply = super(torch.autograd.Function, function).apply  # type: ignore[misc]


def _forward(ctx: Any, call: list[Any], *inputs: Any) -> tuple[Any, ...]:
    """`ctx` holds tensors only through save_for_backward, which checks their versions, frees
    them after use and makes no cycle. The outline of the results is added to `call`."""
    recorder, backward, run, operands = call
    results = run(operands)
    outputs = recorder.results.tensors(results)
    call.append(recorder.results.outline(results))
    ctx.call = recorder, backward, recorder.args.outline(operands), call[-1]
    ctx.save_for_backward(*inputs, *(outputs if backward.reads_results else ()))
    return tuple(outputs)


@hidden_from_dynamo
def _backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
    recorder, backward, args, outline = ctx.call
    saved = iter(ctx.saved_tensors)
    args = tuple(recorder.args.refill(args, saved))
    results = tuple(recorder.results.refill(outline, saved)) if backward.reads_results else None
    given = recorder.results.refill(outline, [_prepared(grad, recorder.align) for grad in grads])
    if len(recorder.results.places) < len(given):
        given = [grad if i in recorder.results.places else None for i, grad in enumerate(given)]
    before, thread.in_backward = thread.in_backward, True
    try:
        returned = backward.function(tuple(given), args, results)
    finally:
        thread.in_backward = before
    return None, *gradients(recorder.op, returned, args, torch.Tensor)


def _clone_written_arguments(op: Operator, args: list[Any]) -> tuple[list[Any], list[Any]]:
    """What autograd is to see of each tensor, and what the kernel is to get.

    The backward needs the values from before the call, so it has a copy of those that the kernel
    writes and of those whose changes torch cannot see. A written argument that is returned gets
    its new values, and with them its history, from torch's own copy_.
    """
    schema = schema_of(op)
    returned = {schema.args[r.alias_of].name for r in schema.results if r.alias_of is not None}
    inputs: list[Any] = []
    operands: list[Any] = []
    for param, x in sides_of(op)[0].each(args):
        if not isinstance(x, torch.Tensor):
            if param.written or not inputs:
                role = "is written" if param.written else "decides the type of the results"
                raise TypeError(
                    f"{op.name}: an argument requires grad, but {param.name}, which {role}, is "
                    f"{type(x).__name__}; pass nd.convert({param.name}, 'torch')"
                )
            inputs.append(convert(x, "torch", copy=True))
        elif not param.written:
            inputs.append(x)
        elif param.name not in returned and _differentiable(x):
            raise BufferError(
                f"{op.name}: an argument requires grad, but {param.name} is written and not "
                "returned, so its gradient would be lost; make it a result in the schema, as in "
                "`-> Tensor(a!)`, or use torch.no_grad()"
            )
        elif x.requires_grad and (x if x._base is None else x._base).is_leaf:
            raise RuntimeError(
                f"{op.name}: {param.name} is written, but is a leaf that requires grad or a view "
                f"of one; pass {param.name}.clone(), or use torch.no_grad()"
            )
        else:
            inputs.append(x.clone())
        operands.append(x.detach().clone() if param.name in returned else x)
    return inputs, operands


def record(op: Operator, args: list[Any], run: Callable[[list[Any]], list[Any]]) -> list[Any]:
    """Gives the results of `run(args)`, which makes the call, with their place in the graph."""
    backward = backward_of(op, "pass x.detach(), or use torch.no_grad()")
    recorder = state_of(op).part(_Recorder)
    inputs, operands = recorder.args.tensors(args), args
    if recorder.writes or not all(map(_is_tensor, inputs)):
        inputs, tensors = _clone_written_arguments(op, args)
        operands = recorder.args.refill(args, tensors)
    call: list[Any] = [recorder, backward, run, operands]
    outputs = recorder.apply(call, *inputs)
    results: list[Any] = recorder.results.refill(call[-1], outputs)
    for index, param in enumerate(recorder.results.params) if recorder.writes else ():
        if param.alias_of is not None:
            results[index] = args[param.alias_of].copy_(results[index])
    return results


def run_kernel(op: Operator, args: list[Any]) -> list[Any]:
    """Calls the operator, and copies any result that shares memory with an argument or another
    result. torch takes them for new tensors, so it would miss a write through one to the other.
    """
    results = op.call_boxed(args)
    taken, given = sides_of(op)
    spans = list(map(_span, filter(_is_tensor, taken.tensors(args))))
    outputs = given.tensors(results)
    for index, result in enumerate(outputs):
        low, high = span = _span(result)
        for start, end in spans:
            if low < end and start < high and not any(result is arg for arg in args):
                outputs[index] = result.clone()
                break
        spans.append(span)
    return given.refill(results, outputs)


def _span(x: Any) -> tuple[int, int]:
    storage = x.untyped_storage()
    start = storage.data_ptr()
    return start, start + storage.nbytes()


def refuse_transforms(op: Operator) -> None:
    if torch._C._are_functorch_transforms_active():
        raise RuntimeError(
            f"{op.name}: cannot run under torch.vmap or a torch.func transform; call it outside, "
            "on the whole batch or in a loop, and take gradients with torch.autograd.grad"
        )


@hidden_from_dynamo
def differentiate(op: Operator, args: list[Any], past_layers: bool) -> Any:
    """Where a call goes when a tensor requires grad. `args` is every argument, in order."""
    if past_layers:
        keys = map(DispatchKey, _key_names().values())
        with exclude_keys([key for key in keys if key > DispatchKey.Autograd]):
            return differentiate(op, args, False)
    refuse_transforms(op)
    return as_returned(record(op, args, functools.partial(run_kernel, op)))
