"""A call as a node in torch's autograd graph."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ndport._arrays import convert
from ndport._autograd import Backward, backward_of, gradients
from ndport._core import _key_names
from ndport._keys import DispatchKey, exclude_keys
from ndport._nested import as_returned, each_tensor, outline, refill, tensors_of
from ndport._schema import Schema, schema_of
from ndport._torch_modes import hidden_from_dynamo

if TYPE_CHECKING:
    from ndport._operators import Operator


class _Thread(threading.local):
    in_backward = False


thread = _Thread()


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


class _Node:
    """What a call leaves for its backward. torch keeps the tensors, and checks their versions."""

    __slots__ = ("args", "backward", "op", "results", "schema")
    results: list[Any]

    def __init__(self, op: Operator, schema: Schema, backward: Backward, args: list[Any]) -> None:
        self.op = op
        self.schema = schema
        self.backward = backward
        self.args = outline(schema.args, args)


def _forward(ctx: Any, node: _Node, run: Callable[[], list[Any]], *inputs: Any) -> tuple[Any, ...]:
    results = run()
    outputs = tensors_of(node.schema.results, results)
    node.results = outline(node.schema.results, results)
    ctx.node = node
    ctx.save_for_backward(*inputs, *(outputs if node.backward.reads_results else ()))
    return tuple(outputs)


@hidden_from_dynamo
def _backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
    node: _Node = ctx.node
    schema = node.schema
    saved = iter(ctx.saved_tensors)
    args = refill(schema.args, node.args, saved)
    results = None
    if node.backward.reads_results:
        results = tuple(refill(schema.results, node.results, saved))
    align = max([param.align for param in schema.args + schema.results])
    given = refill(schema.results, node.results, [_prepared(grad, align) for grad in grads])
    given = [g if p.holds_tensors else None for p, g in zip(schema.results, given, strict=True)]
    before, thread.in_backward = thread.in_backward, True
    try:
        returned = node.backward.function(tuple(given), tuple(args), results)
    finally:
        thread.in_backward = before
    return None, None, *gradients(node.op, returned, args, torch.Tensor)


def _function_of(op: Operator) -> Any:
    """A class for each operator, as torch names a grad_fn after it."""
    if _Node not in op._extras:
        methods = {"forward": staticmethod(_forward), "backward": staticmethod(_backward)}
        op._extras[_Node] = type(op.name, (torch.autograd.Function,), methods)
    return op._extras[_Node]


def _shield(op: Operator, schema: Schema, args: list[Any]) -> tuple[list[Any], list[Any]]:
    """What autograd is to see of each tensor, and what the kernel is to get.

    The backward needs the values from before the call, so it has a copy of those that the kernel
    writes and of those whose changes torch cannot see. A written argument that is returned gets
    its new values, and with them its history, from torch's own copy_.
    """
    returned = {schema.args[r.alias_of].name for r in schema.results if r.alias_of is not None}
    inputs: list[Any] = []
    operands: list[Any] = []
    for param, x in each_tensor(schema.args, args):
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
    schema = schema_of(op)
    node = _Node(op, schema, backward, args)
    inputs, operands = tensors_of(schema.args, args), args
    shielded = any(p.written for p in schema.args) or not all(map(torch.is_tensor, inputs))
    if shielded:
        inputs, tensors = _shield(op, schema, args)
        operands = refill(schema.args, args, tensors)
    outputs = _function_of(op).apply(node, lambda: run(operands), *inputs)
    results = refill(schema.results, node.results, outputs)
    for index, param in enumerate(schema.results if shielded else ()):
        if param.alias_of is not None:
            results[index] = args[param.alias_of].copy_(results[index])
    return results


def run_kernel(op: Operator, args: list[Any]) -> list[Any]:
    """Calls the operator, and copies any result that shares memory with an argument or another
    result. torch takes them for new tensors, so it would miss a write through one to the other.
    """
    schema = schema_of(op)
    results = op.call_boxed(args)
    spans = [_span(x) for x in tensors_of(schema.args, args) if isinstance(x, torch.Tensor)]
    outputs = []
    for param, result in each_tensor(schema.results, results):
        if param.alias_of is None:
            low, high = span = _span(result)
            if any(low < end and start < high for start, end in spans):
                result = result.clone()
            spans.append(span)
        outputs.append(result)
    return refill(schema.results, results, outputs)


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
def call(op: Operator, args: list[Any], past_layers: bool) -> Any:
    """Where a call goes when a tensor requires grad. `args` is every argument, in order."""
    if past_layers:
        keys = map(DispatchKey, _key_names().values())
        with exclude_keys([key for key in keys if key > DispatchKey.Autograd]):
            return call(op, args, False)
    refuse_transforms(op)
    return as_returned(record(op, args, lambda operands: run_kernel(op, operands)))
