"""Arguments and results that share memory get torch's own answer, or a refusal before any write."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import gradcheck

import ndport as nd


@pytest.fixture
def both_(define):
    def kernel(x, y):
        x *= 2
        y *= 3
        return x, y

    return define(
        "both_(Tensor(a!) x, Tensor(b!) y) -> (Tensor(a!), Tensor(b!))",
        kernel,
        lambda grads, args, results: (2 * grads[0], 3 * grads[1]),
    )


def tracked(*shape):
    return torch.ones(*shape, dtype=torch.float64, requires_grad=True) * 1


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1], lambda x: x[1:], np.ravel])
@pytest.mark.parametrize("result", ["Tensor", "Tensor[]"])
def test_a_result_never_shares_an_argument(define, view, result, requires_grad):
    wrap = (lambda x: [x]) if result == "Tensor[]" else (lambda x: x)
    op = define(f"f(Tensor x) -> {result}", lambda x: wrap(view(x)), lambda *_: None)
    x = tracked(3) if requires_grad else torch.ones(3)
    y = op(x)
    (y[0] if result == "Tensor[]" else y).mul_(2)
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("declared", ["", "{T [n]}"])
def test_results_never_share_each_other(define, declared):
    op = define(
        f"f(Tensor{{T [n]}} x) -> (Tensor{declared}, Tensor{declared})",
        lambda x: (2 * x,) * 2,
    )
    op.register_backward(lambda grads, args, _: 2 * (grads[0] + grads[1]), needs_results=False)

    def f(x):
        first, second = op(x)
        return first.mul_(3) * second

    assert f(torch.ones(1)).item() == 12
    assert gradcheck(f, tracked(2).detach().requires_grad_())


def test_one_tensor_may_be_read_twice(product):
    assert gradcheck(lambda x: product(x, x), torch.randn(3).double().requires_grad_())


def test_a_tensor_may_be_both_read_and_written(multiply_):
    def f(x):
        y = x * 1
        return multiply_(y, y[:])

    x = torch.tensor([2.0, 3.0], dtype=torch.float64, requires_grad=True)
    assert f(x).tolist() == [4, 9]
    assert gradcheck(f, x)


@pytest.mark.parametrize(
    "split", [lambda y: (y[0], y[1]), lambda y: (y[:, 0], y[:, 1]), lambda y: (y[:0], y[:0])]
)
def test_parts_of_one_tensor_that_do_not_meet_are_both_written(both_, split):
    def f(x, write=both_):
        y = x * 1
        write(*split(y))
        return y

    x = torch.randn(2, 2).double().requires_grad_()
    assert torch.equal(f(x), f(x, lambda a, b: (a.mul_(2), b.mul_(3))))
    assert gradcheck(f, x)


@pytest.mark.parametrize(
    "split",
    [
        lambda y: (y, y),
        lambda y: (y[:2], y[1:]),
        lambda y: (y[0], y[:, 2]),
        lambda y: (y, y.T),
        lambda y: (y, y.detach()),
        lambda y: (y, nd.convert(nd.asarray(y.detach()), "torch")),
    ],
)
def test_written_arguments_that_overlap_are_refused(both_, split):
    y = tracked(3, 3)
    with pytest.raises(ValueError, match="x is written and overlaps y"):
        both_(*split(y))
    assert y.tolist() == [[1] * 3] * 3


@pytest.mark.parametrize("other", [lambda y: y[:2], lambda y: y.detach().numpy()[:2]])
def test_a_write_that_overlaps_a_read_in_part_is_refused(multiply_, other):
    y = tracked(3) * 2
    with pytest.raises(ValueError, match=r"x is written and overlaps y.*pass y\.(clone|copy)\(\)"):
        multiply_(y[1:], other(y))
    assert y.tolist() == [2, 2, 2]


def made_in(mode):
    whole = tracked(4)
    with mode():
        return whole[:2] if mode is torch.no_grad else torch.ones(2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tracked(4).chunk(2)[0], "a view that torch allows no change to"),
        (lambda: tracked(2, 2).unbind()[1], "a view that torch allows no change to"),
        (lambda: torch.ones(4).chunk(2)[0], "a view that torch allows no change to"),
        (lambda: made_in(torch.no_grad), "a view that torch allows no change to"),
        (lambda: made_in(torch.inference_mode), "an inference tensor"),
        (lambda: torch.ones(2, requires_grad=True), "a leaf"),
        (lambda: tracked(1).expand(2), "overlaps itself"),
    ],
)
def test_a_refusal_of_the_second_leaves_the_first_as_it_was(both_, make, words):
    x, y = tracked(2), make()
    history = x._version, x.grad_fn
    with pytest.raises((RuntimeError, ValueError), match=f"y is written, but.*{words}"):
        both_(x, y)
    assert x.tolist() == y.tolist() == [1, 1]
    assert (x._version, x.grad_fn) == history


def test_an_inference_tensor_that_cannot_be_saved_is_copied_for_a_call_that_writes(define):
    def kernel(x, scale, count):
        count += 1
        return x * scale

    op = define(
        "f(Tensor x, Tensor scale, Tensor(a!) count) -> Tensor",
        kernel,
        lambda grads, args, results: (grads[0] * args[1], None, None),
    )
    x, count = torch.ones(2, requires_grad=True), torch.tensor(0)
    op(x, made_in(torch.inference_mode), count).sum().backward()
    assert (count.item(), x.grad.tolist()) == (1, [1, 1])


def test_a_kernel_that_fails_leaves_a_tracked_tensor_as_it_was(define):
    def kernel(x):
        x += 1
        raise ZeroDivisionError

    x = tracked(2)
    with pytest.raises(ZeroDivisionError):
        define("f_(Tensor(a!) x) -> Tensor(a!)", kernel, print)(x)
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("cut", [1, 2])
def test_compiled_writes_are_right_or_refused(both_, inside, cut):
    both_.register_torch()
    torch.compiler.reset()
    y = torch.ones(4)
    options = {"backend": "aot_eager", "fullgraph": True}
    if inside:
        f, args = torch.compile(lambda y: both_(y[:2], y[cut:]), **options), (y,)
    else:
        f, args = torch.compile(lambda a, b: both_(a, b), **options), (y[:2], y[cut:])
    if cut == 1:
        with pytest.raises(RuntimeError, match="x is written and overlaps y"):
            f(*args)
    else:
        f(*args)
    assert y.tolist() == ([1, 1, 1, 1] if cut == 1 else [2, 2, 3, 3])


@pytest.mark.parametrize("way", ["autograd", "compiled", "torch.func"])
def test_a_part_of_the_written_tensor_may_be_read(multiply_, way):
    def f(x):
        y = x * 1
        multiply_(y[0], y[1])
        return multiply_(y[0], y[0]).sum()

    x = torch.tensor([[2.0, 1.0], [3.0, 5.0]], requires_grad=True)
    if way == "compiled":
        multiply_.register_torch()
        torch.compiler.reset()
        f = torch.compile(f, backend="aot_eager", fullgraph=True, dynamic=True)
    if way == "torch.func":
        found = torch.func.grad(f)(x)
        assert torch.autograd.grad(found[0].sum(), x)[0].tolist() == [[18, 50], [24, 20]]
    else:
        (found,) = torch.autograd.grad(f(x), x)
    assert found.tolist() == [[36, 50], [24, 10]]


def test_overlaps_are_found_with_symbolic_sizes_and_fix_none(both_):
    def columns(x):
        y = x * 1
        both_(y[:, 0], y[:, 1])
        return y

    def ends(x):
        y = x * 1
        both_(y[:3], y[-3:])
        return y

    torch.compiler.reset()
    backend = CompileCounterWithBackend("aot_eager")
    columns, ends = (
        torch.compile(f, backend=backend, fullgraph=True, dynamic=True) for f in (columns, ends)
    )
    for rows in (3, 5):
        assert columns(tracked(rows, 2)).tolist() == [[2, 3]] * rows
    assert backend.frame_count == 1
    assert ends(tracked(7)).tolist() == [2, 2, 2, 1, 3, 3, 3]
    with pytest.raises(RuntimeError, match="x is written and overlaps y"):
        ends(tracked(5))


def test_vmap_may_not_write_one_tensor_along_an_axis_and_read_it_along_another(multiply_):
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    with pytest.raises(ValueError, match="x is written and overlaps y"):
        torch.vmap(multiply_, (0, 1))(x, x)
    assert torch.vmap(multiply_, (1, 1), 1)(x, x).tolist() == x.tolist() == [[1, 4], [9, 16]]
