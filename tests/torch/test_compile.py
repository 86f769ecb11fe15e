"""register_torch: the custom op, torch.compile and torch.export."""

import io

import numpy as np
import pytest
import torch
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import ndport as nd


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def assert_same_with_gradients(ours, theirs, *inputs):
    outcomes = [(y, torch.autograd.grad(y.sum(), inputs)) for y in (ours(*inputs), theirs(*inputs))]
    assert_close(*outcomes)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + x


def test_opcheck(product, blend, multiply_):
    counts = torch.arange(3, dtype=torch.int32)
    for op, args, keywords in [
        (product, (leaf(2, 3), leaf(3, 2).detach().T), {"k": 2.0}),
        (blend, ([leaf(3), leaf(3)], None, counts), {}),
        (multiply_, (torch.randn(3), torch.randn(3)), {}),
    ]:
        report = torch.library.opcheck(op.register_torch(), args, keywords)
        assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("backward_first", [False, True])
def test_one_graph_serves_every_size(seen, backward_first):
    steps = [
        seen.scale.register_torch,
        lambda: seen.scale.register_backward(lambda grads, args, _: seen.scale(*grads, args[1])),
    ]
    for step in reversed(steps) if backward_first else steps:
        step()
    backend = CompileCounterWithBackend("aot_eager")
    f = compiled(lambda x: seen.scale(x.sin(), k=3.0) + x, backend, dynamic=True)
    for size in (3, 5, 8):
        assert_same_with_gradients(f, lambda x: 3 * x.sin() + x, leaf(size))
    assert backend.frame_count == 1


def test_a_size_may_come_from_arithmetic_on_an_argument(define):
    pad = define(
        "pad.end(Tensor{T [n]} x, int by) -> Tensor{T [(n + by) // 2]}",
        lambda x, by: np.pad(x, (0, by))[1::2],
    )
    space = getattr(nd.ops, pad.name.partition("::")[0])
    backend = CompileCounterWithBackend("aot_eager")
    f = compiled(lambda x: space.pad.end(x, by=x.shape[0] + 4) + 1, backend, dynamic=True)
    for size in (4, 7):
        x = torch.randn(size)
        assert_close(f(x), torch.cat([x, torch.zeros(size + 4)])[1::2] + 1)
    assert backend.frame_count == 1


def test_overloads_are_picked_by_name(define):
    op = define("f(Tensor{T [n]} x) -> Tensor{T [n]}", np.negative)
    for each in (op, define("f.square(Tensor{T [n]} x) -> Tensor{T [n]}", np.square)):
        each.register_torch()
    x = torch.tensor([3.0])
    assert compiled(lambda x: torch.cat([op.default(x), op.square(x)]))(x).tolist() == [-3, 9]
    assert compiled(op)(x).tolist() == [-3]


def test_numpy_arrays_stay_numpys(seen):
    seen.scale.register_torch()
    result = torch.compile(lambda x: seen.scale(x + 1), backend="eager")(np.ones(2, np.float32))
    assert (type(result), result.tolist()) == (np.ndarray, [4, 4])


def test_a_float_may_change_from_call_to_call(product):
    product.register_torch()
    f = compiled(lambda x, k: product(x, x, k=k), dynamic=True)
    assert [f(torch.ones(2), k)[0].item() for k in (0.5, 2.0, 3.0)] == [0.5, 2, 3]


def test_a_backward_registers_the_operators_that_it_calls(define, seen):
    op = define(
        "twice(Tensor{T [n]} x) -> Tensor{T [n]}",
        lambda x: 2 * x,
        lambda grads, args, results: seen.scale(*grads),
    )
    assert_same_with_gradients(compiled(lambda x: op(x)), lambda x: 2 * x, leaf(3))


def test_a_missing_backward_is_named_and_may_still_come(seen):
    seen.scale.register_torch()
    f = compiled(lambda x: seen.scale(x))
    with pytest.raises(RuntimeError, match="seen::scale.*register_backward"):
        f(leaf(3))
    seen.scale.register_backward(lambda grads, args, results: 2 * grads[0])
    assert_same_with_gradients(f, lambda x: 2 * x, leaf(3))


def test_compiled_autograd(exp):
    x = leaf(3)
    with compiled_autograd._enable(torch.compile(backend="eager")):
        exp(x).sum().backward()
    assert_close(x.grad, x.exp())


def test_written_arguments(multiply_):
    multiply_.register_torch()
    x, y = torch.arange(4.0), torch.full((3,), 2.0)
    assert compiled(lambda x, y: multiply_(x[1:], y) + 1)(x, y).tolist() == [3, 5, 7]
    assert x.tolist() == [0, 2, 4, 6]
    f = compiled(lambda x, y: multiply_(x.sin(), y))
    assert_same_with_gradients(f, lambda x, y: x.sin() * y, leaf(3), leaf(3))


def test_written_lists_and_keywords(define):
    def kernel(xs, absent, dtype, out):
        for x in (*xs, out):
            x += 3
        return np.ones((), str(dtype))

    op = define(
        "fill(Tensor(a!)[] xs, Tensor(b!)? absent, ScalarType d=int8, *, Tensor(c!) out)"
        " -> Tensor{d []}",
        kernel,
    )
    tensors = [torch.zeros(1) for _ in range(3)]
    assert compiled(lambda *xs: op(xs[:2], None, out=xs[2]))(*tensors).dtype == torch.int8
    assert torch.cat(tensors).tolist() == [3, 3, 3]


def test_every_type_of_argument_reaches_the_kernel(every_type):
    op, args, received = every_type
    x = torch.arange(3.0)
    assert_close(compiled(lambda x: op(x, *args, flag=True))(x), op(x, *args, flag=True))
    assert received[0] == received[1]


def test_an_operator_without_results_still_runs(define):
    sums = []
    note = define("note(Tensor x) -> ()", lambda x: sums.append(x.sum()))
    compiled(lambda x: (note(x + 1), x * 2)[1])(torch.ones(2))
    assert sums == [4]


def test_a_kernels_own_layout_is_made_the_promised_one(define):
    flip = define("flip(Tensor{T [m, n]} x) -> Tensor{T [n, m]}", lambda x: x.T)
    x = torch.randn(2, 3)
    result = flip.register_torch()(x)
    assert result.is_contiguous()
    assert result.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()
    assert_close(result, x.T)


def test_errors_reach_the_caller(seen):
    seen.scale.register_torch()
    f = compiled(lambda x, k: seen.scale(x, k))
    with pytest.raises(ValueError, match=r"seen::scale: x\[1\] is NaN"):
        f(torch.tensor([1, torch.nan]), 2.0)
    with pytest.raises(RuntimeError, match="seen::scale: x has dtype float64"):
        f(torch.ones(2, dtype=torch.float64), 2.0)
    with pytest.raises(RuntimeError, match="seen::scale: k is of type FakeTensor"):
        f(torch.ones(2), leaf(()))


def test_registering_again_gives_the_same_custom_op(seen):
    assert seen.scale.register_torch() is seen.scale.register_torch()


@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_an_operator_needs_no_registration(product, seen):
    f = compiled(lambda x, y: product(x.sin(), y) + x)
    assert_same_with_gradients(f, lambda x, y: x.sin() * y + x, leaf(3), leaf(3))
    assert seen.scale.__call__(torch.ones(1), k=3).item() == 3
    assert compiled(lambda x: seen.scale(x))(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize("strict", [False, True])
def test_export(seen, strict):
    scale = seen.scale
    custom = scale.register_torch()
    scale.register_backward(lambda grads, args, results: scale(*grads))
    shapes = [{0: torch.export.Dim("n")}]
    program = torch.export.export(
        Calling(scale), (torch.ones(3),), dynamic_shapes=shapes, strict=strict
    )
    (node,) = [node for node in program.graph.nodes if node.target is custom]
    assert custom is torch.ops.seen.scale.default
    assert not node.kwargs
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    assert_same_with_gradients(torch.export.load(file).module(), lambda x: 3 * x, leaf(7))


def test_a_list_that_holds_itself_is_refused(seen):
    custom = seen.scale.register_torch()
    endless = []
    endless.append(endless)
    with pytest.raises(RuntimeError, match="Expected a value of type 'Tensor'"):
        custom(endless)
    with pytest.raises(RuntimeError, match="Expected a value of type 'float'"):
        custom(torch.ones(2), k=endless)


def test_a_redefined_operator_takes_the_name_and_the_old_one_keeps_its_kernel():
    def load(schema, kernel):
        library = nd.Library("again", replace=True)
        op = library.define(schema)
        library.impl("f", "CPU", lambda x, *rest: kernel(np.asarray(x)))
        return op, op.register_torch()

    schema = "f(Tensor{T [n]} x) -> Tensor{T [n]}"
    x, f = torch.tensor([3.0]), compiled(lambda op, x: op(x))
    old, _ = load(schema, np.negative)
    assert f(old, x).item() == -3
    new, _ = load(schema, np.square)
    assert [f(old, x).item(), f(new, x).item(), torch.ops.again.f(x).item()] == [-3, 9, 9]
    other, custom = load("f(Tensor{T [n]} x, int i=0) -> Tensor{T [2 * n]}", lambda x: x.repeat(2))
    assert custom.name() == "again::f_2"
    assert [f(op, x).tolist() for op in (other, new, old)] == [[3, 3], [9], [-3]]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("f(Tensor x) -> Tensor", r"result 0 \(Tensor\) are not declared; declare"),
        ("f(Tensor{T [n]} x) -> (Tensor{T [n]}, int)", r"result 1 \(int\)"),
        ("f(int n) -> Tensor{float32 [n]}", "takes no tensor"),
        ("f(Tensor(a!)[][] x) -> ()", "cannot compile a write to x"),
    ],
)
def test_what_torch_cannot_trace_is_refused_at_once(define, schema, message):
    with pytest.raises(NotImplementedError, match=message):
        define(schema, print).register_torch()


def test_a_backward_that_reads_an_outside_tensor_is_told_to_take_it(define):
    op, slopes = define("f(Tensor{T [n]} x) -> Tensor{T [n]}", np.negative), -torch.ones(2)
    op.register_backward(lambda grads, args, _: grads[0] * slopes)
    op.register_torch()
    with pytest.raises(RuntimeError, match="reads a tensor from outside its arguments"):
        torch.compile(lambda x: op(x), backend="aot_eager")(torch.ones(2, requires_grad=True))
