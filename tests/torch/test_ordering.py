"""A compiled graph whose inputs are on one memory, which torch does not know."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch._dynamo.backends.debugging import aot_eager

import ndport as nd


class Backend:
    """aot_eager, which counts the calls that run compiled."""

    calls = 0

    def __call__(self, graph, inputs):
        compiled = aot_eager(graph, inputs)

        def counted(*args):
            self.calls += 1
            return compiled(*args)

        return counted


@pytest.fixture
def backend(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr("ndport._frameworks.torch.compile.shared_memory._sharing_was_traced", False)
    nd.asarray(torch.ones(1))
    return Backend()


def write_then_read(written, read):
    written[0] = 7
    return read + 1


def twin(x):
    return nd.convert(nd.convert(x, "numpy"), "torch")


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("share", "mode"),
    [
        (twin, torch.enable_grad),
        (twin, torch.inference_mode),
        (lambda x: nd.convert(x, "numpy"), torch.enable_grad),
    ],
)
def test_both_sides_may_be_passed_in(backend, share, order, mode, dynamic):
    compiled = torch.compile(write_then_read, backend=backend, fullgraph=True, dynamic=dynamic)
    with mode():
        for _ in range(2):
            x = torch.ones(2)
            assert compiled(*[x, share(x)][::order]).tolist() == [8, 2]
            assert x.tolist() == [7, 1]


def test_a_subclass_is_seen_through(backend):
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(2)
    compiled = torch.compile(write_then_read, backend=backend)
    assert compiled(nd.convert(x, "numpy"), x.as_subclass(Tagged)).tolist() == [8, 2]


@pytest.mark.parametrize("order", [1, -1])
def test_a_wrapper_is_seen_through(backend, order):
    x = torch.ones(2, 1)
    nested = torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 1, 2]))
    compiled = torch.compile(lambda a, b: (a.mul_(7), b + 1)[1], backend=backend)
    result = compiled(*[twin(x), nested][::order])
    assert (result.values() if result.is_nested else result).tolist() == [[8], [8]]


def test_running_statistics_are_seen(backend):
    def f(x, mean, array):
        torch.nn.functional.batch_norm(x, mean, torch.ones(1), training=True, momentum=0.5)
        return array + 1

    mean = torch.zeros(1)
    compiled = torch.compile(f, backend=backend)
    assert compiled(torch.ones(2, 1), mean, nd.convert(mean, "numpy")).tolist() == [1.5]


def test_each_call_with_an_ndarray_is_checked(backend):
    compiled, x = torch.compile(write_then_read, backend=backend), torch.ones(2)
    assert compiled(np.ones(2, "float32"), x).tolist() == [2, 2]
    assert compiled(nd.convert(x, "numpy"), x).tolist() == [8, 2]
    assert compiled(np.ones(2, "float32"), torch.ones(2)).tolist() == [2, 2]
    assert backend.calls == 2


def test_parts_that_do_not_meet_run_compiled_until_they_do(backend):
    compiled, x = torch.compile(write_then_read, backend=backend), torch.ones(2, 2)
    assert (compiled(twin(x[:, 0]), x[:, 1]).tolist(), backend.calls) == ([2, 2], 1)
    assert (compiled(twin(x[:, 1]), x[:, 1]).tolist(), backend.calls) == ([8, 2], 1)


def test_a_graph_is_checked_again_once_a_compiled_function_shares(backend):
    compiled, x = torch.compile(write_then_read, backend=backend), torch.ones(2)
    assert compiled(torch.ones(2), x).tolist() == [2, 2]
    gc.collect()
    other = torch.compile(lambda x: twin(x), backend="eager")(x)
    assert compiled(other, x).tolist() == [8, 2]


def test_inputs_that_are_only_read_may_overlap(backend):
    def f(total, tokens, targets):
        return total.add_(tokens * targets)

    text = np.arange(3.0)
    windows = nd.convert(text[:-1], "torch"), nd.convert(text[1:], "torch")
    assert torch.compile(f, backend=backend)(torch.ones(2), *windows).tolist() == [1, 3]
    assert backend.calls == 1


@pytest.fixture
def unversioned():
    """Ops that write and raise no version, with and without a result."""
    with torch.library._scoped_library("ordering", "DEF") as library:
        library.define("double_(Tensor(a!) x) -> ()")
        library.define("double_and_sum(Tensor(a!) x) -> Tensor")

        def double_(x):
            x.numpy()[...] *= 2

        library.impl("double_", double_, "CPU")
        library.impl("double_and_sum", lambda x: double_(x) or x.sum(), "CPU")
        library.impl("double_", lambda x: None, "Meta")
        library.impl("double_and_sum", lambda x: x.sum(), "Meta")
        yield


@pytest.mark.usefixtures("unversioned")
@pytest.mark.parametrize(
    "write",
    [
        lambda x, op: x.view(2, 1).mul_(2),
        lambda x, op: x.data.mul_(2),
        lambda x, op: torch.full((2,), 2.0, out=x),
        lambda x, op: torch._foreach_mul_([x], 2),
        lambda x, op: torch.ops.ordering.double_(x[:]),
        lambda x, op: torch.ops.ordering.double_and_sum(x),
        lambda x, op: op(x, torch.full((2,), 2.0)),
    ],
)
def test_every_kind_of_write_is_seen(backend, multiply_, write):
    def f(x, array):
        write(x, multiply_)
        return array + 1

    x = torch.ones(2)
    assert torch.compile(f, backend=backend)(x, nd.convert(x, "numpy")).tolist() == [3, 3]


def test_a_buffer_with_a_static_address_is_seen(backend):
    module = torch.nn.Module()
    module.register_buffer("cache", torch.ones(2))
    torch._dynamo.mark_static_address(module.cache, guard=True)
    compiled = torch.compile(lambda array: write_then_read(module.cache, array), backend=backend)
    assert compiled(nd.convert(module.cache, "numpy")).tolist() == [8, 2]


def test_gradients_are_those_of_the_eager_call(backend):
    def f(weight, x, array):
        array[0] = 7
        return torch.utils.checkpoint.checkpoint(torch.dot, weight, x, use_reentrant=False)

    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    torch.compile(f, backend=backend, fullgraph=True)(weight, x, nd.convert(x, "numpy")).backward()
    assert weight.grad.tolist() == [7, 1]


@pytest.mark.parametrize(
    "make", [lambda: torch.ones(2, device="meta"), lambda: torch.ones(0), lambda: torch.ones(())]
)
def test_tensors_with_little_or_no_memory_run_compiled(backend, make):
    torch.compile(lambda x, y: x.add_(y), backend=backend)(make(), make())
    assert backend.calls == 1


def test_no_input_is_kept(backend):
    x = torch.ones(2)
    torch.compile(write_then_read, backend=backend)(twin(x), x)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


PROGRAM = """
    import sys, numpy as np, torch, ndport as nd

    def f(array, x):
        array[0] = 7
        return x + 1

    def share(array):
        torch._dynamo.graph_break()
        return torch.from_dlpack(nd.asarray(array))

    def g(array):
        return f(array, share(array))
"""


def test_the_compiler_may_be_imported_after_the_conversion(run_python):
    code = """
    x = torch.ones(2)
    array = nd.convert(x, "numpy")
    assert "torch._dynamo" not in sys.modules
    print(torch.compile(f, backend="aot_eager")(array, x).tolist())
    print(torch.compile(g, backend="aot_eager")(np.ones(2)).tolist())
    """
    assert run_python(PROGRAM + code).stdout.splitlines() == ["[8.0, 2.0]"] * 2


def test_ndport_need_not_meet_the_tensor(run_python):
    code = """
    print(torch.compile(g, backend="aot_eager")(np.ones(2)).tolist())
    """
    assert run_python(PROGRAM + code).stdout.strip() == "[8.0, 2.0]"


def test_a_compiler_without_hooks_refuses_sharing(run_python):
    code = """
    import pytest, torch._dynamo
    del torch._dynamo.convert_frame.register_bytecode_hook
    with pytest.raises(RuntimeError, match="cannot follow shared memory .*register_bytecode_hook"):
        torch.compile(g, backend="aot_eager")(np.ones(2))
    """
    run_python(PROGRAM + code)


def test_a_compiler_that_cannot_be_watched_refuses_only_sharing(backend, monkeypatch):
    monkeypatch.delattr("ndport._frameworks.torch.compile.shared_memory._watch")
    monkeypatch.setattr("ndport._frameworks.torch.compile.shared_memory._problem", "")

    def share(x, copy):
        torch._dynamo.graph_break()
        return nd.convert(x, "numpy", copy=copy)

    def f(x, copy):
        return write_then_read(share(x, copy), x)

    assert torch.compile(f, backend=backend)(torch.ones(2), True).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="cannot follow shared memory .* convert with copy=True"):
        torch.compile(f, backend=backend)(torch.ones(2), None)


def test_a_program_that_shares_nothing_gets_no_hook(run_python):
    code = """
    import jax
    finders = list(sys.meta_path)
    library = nd.Library("unshared")
    op = library.define("f(Tensor(a!) x) -> Tensor")
    library.impl("f", "CPU", np.negative)
    x = op(torch.ones(2))
    nd.copyto(x, x.flip(0))
    nd.convert(x, "numpy", copy=True), nd.asarray(x, dtype="float64"), nd.convert(x, "jax")
    nd.convert(b"ab", "torch"), nd.convert([1.0], "torch"), nd.convert_tree([x], "numpy", copy=True)
    assert sys.meta_path == finders
    torch.compile(lambda x: nd.convert(op(x + 1), "numpy", copy=True), backend="eager")(x)
    assert not torch._dynamo.convert_frame._bytecode_hooks
    nd.convert_tree([x], "numpy")
    assert torch._dynamo.convert_frame._bytecode_hooks
    """
    pytest.importorskip("jax")
    run_python(PROGRAM + code)


def test_graphs_from_before_the_first_sharing_are_watched_as_later_ones_are(run_python):
    code = """
    from torch._dynamo.testing import CompileCounterWithBackend

    def on_tensors(written, x):
        written[0] = 7
        return x + 1

    backend, x = CompileCounterWithBackend("aot_eager"), torch.ones(2)
    with_array = torch.compile(f, backend="aot_eager")
    on_tensors = torch.compile(on_tensors, backend=backend)
    with_array(np.ones(2, "float32"), x), on_tensors(torch.ones(2), x)
    assert with_array(nd.convert(x, "numpy"), x).tolist() == [8, 2]
    on_tensors(torch.ones(2), x)
    assert backend.frame_count == 1
    x = torch.ones(2)
    twin = torch.compile(lambda x: nd.convert(nd.asarray(x), "torch"), backend="eager")(x)
    assert on_tensors(twin, x).tolist() == [8, 2]
    """
    run_python(PROGRAM + code)


def test_the_watch_leaves_a_lazy_clone_lazy(backend):
    clone = torch.ones(2)._lazy_clone()
    torch.compile(lambda x, y: x.add_(y), backend=lambda graph, _: lambda *args: args[:1])(
        torch.ones(2), clone
    )
    assert torch._C._is_cow_tensor(clone)


def test_columns_of_a_vast_matrix_are_told_apart(backend):
    def columns(x):
        return [
            nd.from_pointer(x.data_ptr() + 4 * i, (4,), "float32", strides=(1 << 40,))
            for i in (0, 1)
        ]

    compiled = torch.compile(
        lambda a, b: a.add_(b), backend=lambda graph, _: lambda *args: args[:1]
    )
    a, b = (nd.convert(column, "torch") for column in columns(torch.ones(2)))
    assert compiled(a, b) is a


def test_hundreds_of_storages_may_share_one_memory():
    def total(columns):
        columns[0].add_(1)
        return torch.stack(columns).sum()

    matrix = np.zeros((2, 260), np.float32)
    columns = [nd.convert(column, "torch") for column in matrix.T]
    assert torch.compile(total, backend="eager")(columns).item() == matrix.sum() == 2


@pytest.mark.parametrize("reverse", [lambda x: x[::-1], np.flip])
def test_a_graph_break_of_ours_keeps_a_reversed_view(reverse):
    def fill(out, values):
        view = reverse(out)
        nd.copyto(view, nd.asarray(values, copy=True))

    out = np.zeros(3)
    torch.compile(fill, backend="aot_eager")(out, torch.arange(3.0).double())
    assert out.tolist() == [2, 1, 0]
