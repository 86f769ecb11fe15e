"""Keeps writes in order in a compiled graph whose inputs are on one memory through two storages.

The compiler knows that views of one storage alias. It takes a tensor and an array converted from it
for strangers, and so may read one before it writes the other. Dynamo's own graph has the program's
order, so such a call runs that in place of the compiled one.
"""

from __future__ import annotations

import importlib
import itertools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from typing import Any

import torch

from ndport._frameworks.torch import private
from ndport._frameworks.torch.writes import overlap

_Input = tuple[int, Any]  # a place among the inputs, and a tensor that is there

_sharing_was_traced = False
_problem = ""
_starts: weakref.WeakSet[Callable[[], None]] = weakref.WeakSet()  # of each living graph's watch


def _fake_storage(x: Any) -> int | None:
    """Which one it is, or None for anything but a dense tensor."""
    try:
        return private.address_of(x.untyped_storage()) if isinstance(x, torch.Tensor) else None
    except RuntimeError:
        return None


def _span(x: Any) -> tuple[int, int, int] | None:
    """The start, end and identity of a real tensor's storage, or None if it has no memory."""
    if not private.has_memory(x):
        return None
    try:
        storage = x.untyped_storage()
        start = storage.data_ptr()
    except RuntimeError:  # it is sparse, or only wraps another tensor
        return None
    return start, start + storage.nbytes(), private.address_of(storage)


def _written(nodes: Sequence[Any]) -> set[int | None]:
    """The fake storages that a graph writes."""
    written = []
    for node in nodes:
        value = private.traced_example(node)
        if isinstance(value, torch.Tensor) and (value.is_inference() or private.version_of(value)):
            written.append(value)
        # An op need not raise a version, and one that gives nothing is there for its writes.
        if node.op == "call_function" and (value is None or private.is_mutating(node.target)):
            written += map(private.traced_example, node.all_input_nodes)
        elif node.op == "call_function" and private.keeps_statistics(node.target):
            written += map(private.traced_example, node.all_input_nodes[1:])
    return set(map(_fake_storage, written)) - {None}


def _on_one_memory(values: Sequence[Any]) -> Iterator[tuple[_Input, _Input]]:
    """Each two tensors whose storages differ and meet."""
    by_span: dict[tuple[int, int, int], list[_Input]] = {}
    for place, value in enumerate(values):
        for x in private.inner_tensors(value):
            if span := _span(x):
                by_span.setdefault(span, []).append((place, x))
    begun: list[tuple[int, int, int]] = []
    for span in sorted(by_span):
        begun = [other for other in begun if other[1] > span[0]]
        for other in begun:
            yield from itertools.product(by_span[other], by_span[span])
        begun.append(span)


def _watch(graph: private.CompiledGraph) -> None:
    nodes = list(graph.module.graph.nodes)
    storages = _written(nodes)
    inputs = [node for node in nodes if node.op == "placeholder"]
    fixed = [node for node in nodes if node.op == "get_attr"]
    written = [_fake_storage(private.traced_example(node)) in storages for node in inputs + fixed]
    if not any(written):
        return
    attributes = [operator.attrgetter(node.target)(graph.module) for node in fixed]
    always = any(map(private.is_numpy_input, inputs))

    def run(*args: Any) -> Any:
        nonlocal always
        with private.no_torch_function():
            found = _on_one_memory([*args, *attributes])
            pairs = [(x, y) for (i, x), (j, y) in found if written[i] or written[j]]
            aliased = any(itertools.starmap(overlap, pairs))
        always |= bool(pairs)
        if not (always or _sharing_was_traced):  # most graphs, which so pay for one call alone
            graph.replace(graph.function)
        return graph.run_in_order(*args) if aliased else graph.function(*args)

    def start() -> None:
        graph.replace(torch.compiler.disable(run))

    graph.keep(start)
    _starts.add(start)
    start()


def _refuse_unwatched_sharing() -> None:
    """A torch that works in another way must still compile what has nothing to do with ndport."""
    if _sharing_was_traced and _problem:
        raise BufferError(
            f"this torch.compile cannot follow shared memory ({_problem}); convert with copy=True"
        )


def _after_compiling(*_: object) -> None:
    global _problem
    try:
        if graph := private.CompiledGraph.of(sys._getframe(1)):
            _watch(graph)
    except Exception as error:
        _problem = f"watching a graph raised {error!r}"
        _refuse_unwatched_sharing()


def expect_sharing() -> None:
    global _sharing_was_traced
    if not _sharing_was_traced:
        _sharing_was_traced = True
        for start in list(_starts):
            start()
    _refuse_unwatched_sharing()


class _AfterImport:
    """A finder for sys.meta_path, which hands a module to `then` once it has been run."""

    def __init__(self, name: str, then: Callable[[Any], None]) -> None:
        self._name, self._then = name, then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path, target) if name == self._name else None
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                del spec.loader.exec_module
                execute(module)
                self._then(module)

            spec.loader.exec_module = exec_module
        return spec


def watch_graphs() -> None:
    """Dynamo takes seconds to import, so this waits for the program to do so."""

    def add_hook(module: Any) -> None:
        global _problem
        if not private.add_bytecode_hook(module, _after_compiling):
            _problem = "it has no bytecode hooks"

    if private.HOOK_MODULE in sys.modules:
        add_hook(importlib.import_module(private.HOOK_MODULE))
    else:
        sys.meta_path.insert(0, _AfterImport(private.HOOK_MODULE, add_hook))
