"""What AOTAutograd's cache must know of a call.

Its key is Dynamo's graph, which names an operator but shows neither its schema nor its backward.
So while Dynamo runs a node on fake tensors, a digest of those is added to the graph, in a call that
does nothing. A kernel needs none, as a graph finds it when it runs.
"""

import functools
import hashlib
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ndport._ops.bound import BoundOperator
from ndport._ops.state import state_of

from ..eager import autograd
from ..exchange.tensors import in_dual_level
from . import private


def unrepeatable() -> str:
    return uuid.uuid4().hex


@functools.cache
def _own_source() -> str:
    """Of the code that decides how a call is traced."""
    layer = Path(__file__).parents[1]
    files = sorted([*layer.rglob("*.py"), *(layer.parents[1] / "_ops").glob("*.py")])
    return "".join(file.read_text("utf-8") for file in files) or unrepeatable()


@torch.fx.node.has_side_effect  # type: ignore[untyped-decorator]
def depend_on(digest: str) -> None:
    pass


def stamp(describe: Callable[[], str]) -> None:
    """Makes the key depend on what `describe` gives, if Dynamo is at a call of an operator."""
    node = private.node_being_traced()
    if node is None or torch.compiler.is_exporting():
        return
    digest = hashlib.sha256((_own_source() + describe()).encode()).hexdigest()[:32]
    private.mark_cacheable(depend_on)
    with node.graph.inserting_before(node):
        node.graph.call_function(depend_on, (digest,))
    if in_dual_level() and node.op == "call_function":
        node.target = private.with_dual_level_shown(node.target)


def backward_text(call: BoundOperator, results: Sequence[Any]) -> str:
    """What the backward does with these fake tensors. Its code would not do, as that may call or
    read anything."""
    function = autograd.function_for(call.op, state_of(call.op).backward)
    slots = call.result_slots

    def run(grads: list[Any], args: list[Any], outputs: list[Any]) -> Any:
        given = slots.unflatten(results, [autograd.prepared(grad, 0) for grad in grads])
        return function.run(given, args, slots.unflatten(results, outputs))

    try:
        with torch.no_grad(), private.symbols_set_aside():
            outputs = slots.tensors(results)
            graph = make_fx(run)(list(map(torch.empty_like, outputs)), call.args, outputs)
    except Exception as error:
        if state_of(call.op).must_trace:  # AOTAutograd runs it next, and reports what is wrong
            return unrepeatable()
        raise RuntimeError(f"{call.op.name}: torch cannot trace its backward: {error}") from error
    if graph.graph.find_nodes(op="get_attr"):  # a constant, which may hold anything
        return unrepeatable()
    return f"{function.kept(call.args, results)} {graph.code}"
