"""Under torch.autocast, an operator is cast as torch's own are."""

import numpy as np
import pytest
import torch

import ndport as nd

HALF, BRAIN, SINGLE, DOUBLE = torch.float16, torch.bfloat16, torch.float32, torch.float64


def run_eagerly(op):
    return op


def run_custom_op(op):
    return op.register_torch()


def run_compiled(op):
    op.register_torch()
    torch.compiler.reset()
    return torch.compile(lambda *args: op(*args), backend="aot_eager", fullgraph=True)


WAYS = pytest.mark.parametrize("way", [run_eagerly, run_custom_op, run_compiled])


@pytest.fixture
def times(define):
    op = define("times(Tensor{T [n]} x, Tensor{T [n]} y) -> Tensor{T [n]}", np.multiply)
    op.register_backward(lambda grads, args, _: (op(grads[0], args[1]), op(grads[0], args[0])))
    return op


@WAYS
@pytest.mark.parametrize(
    ("policy", "cases"),
    [
        ("lower", [(SINGLE, BRAIN, BRAIN), (DOUBLE, DOUBLE, DOUBLE)]),
        ("float32", [(BRAIN, BRAIN, SINGLE), (torch.int32,) * 3]),
        ("widest", [(BRAIN, SINGLE, SINGLE), (BRAIN, BRAIN, BRAIN)]),
    ],
)
def test_each_policy(times, way, policy, cases):
    times.register_autocast(policy)
    f = way(times)
    for first, second, expected in cases:
        x, y = torch.tensor([1, 2], dtype=first), torch.tensor([3, 4], dtype=second)
        inputs = [each.requires_grad_() for each in (x, y) if each.is_floating_point()]
        with torch.autocast("cpu"):
            result = f(x, y)
        assert (result.dtype, result.tolist()) == (expected, [3, 8])
        if inputs:
            result.sum().backward()
            assert (x.grad.dtype, x.grad.tolist(), y.grad.tolist()) == (first, [3, 4], [1, 2])


@WAYS
def test_the_dtype_is_autocasts_and_nothing_is_cast_outside(times, way):
    f, x = way(times), torch.ones(2)
    times.register_autocast("lower")
    with torch.autocast("cpu", HALF):
        assert f(x, x).dtype is HALF
        with torch.autocast("cpu", enabled=False):
            assert f(x, x).dtype is SINGLE
    assert f(x, x).dtype is SINGLE


@WAYS
def test_a_new_policy_replaces_the_old(times, way):
    f, x = way(times), torch.ones(2)
    for policy, dtype in [("lower", BRAIN), ("float32", SINGLE)]:
        times.register_autocast(policy)
        with torch.autocast("cpu"):
            assert f(x, x).dtype is dtype


def test_autocast_may_be_entered_inside_a_compiled_function(seen):
    seen.scale.register_autocast("float32")

    @torch.compile(backend="aot_eager", fullgraph=True)
    def f(x):
        with torch.autocast("cpu"):
            return seen.scale((x @ x)[0], k=3.0)

    assert (f(torch.ones(2, 2)).dtype, f(torch.ones(2, 2)).tolist()) == (SINGLE, [6, 6])


def test_lists_and_optionals_are_cast_and_integers_are_not(blend):
    blend.register_autocast("float32")
    x, counts = torch.ones(2, dtype=BRAIN), torch.ones(2, dtype=torch.int32)
    with torch.autocast("cpu"):
        for bias in (None, x):
            assert [y.dtype for y in blend([x, x], bias, counts)] == [SINGLE, torch.int32, SINGLE]


def test_a_written_argument_is_never_cast(multiply_):
    multiply_.register_autocast("float32")
    x, y = torch.ones(2), torch.full((2,), 3, dtype=BRAIN)
    with torch.autocast("cpu"):
        assert multiply_(x, y) is x
        with pytest.raises(TypeError, match="dtype"):
            multiply_(y, x)
    assert x.tolist() == y.tolist() == [3, 3]


def test_a_python_kernel_runs_with_autocast_off(define):
    op = define(
        "square(Tensor{T [n, n]} x) -> Tensor{T [n, n]}",
        lambda x: torch.tensor(x) @ torch.tensor(x),
    )
    op.register_autocast("float32")
    with torch.autocast("cpu"):
        assert op(torch.ones(2, 2, dtype=BRAIN)).dtype is SINGLE


def test_other_frameworks_arrays_are_left_alone(times):
    times.register_autocast("lower")
    with torch.autocast("cpu"):
        assert times(np.ones(2, "f4"), np.ones(2, "f4")).dtype == np.float32


@pytest.fixture
def twice(define):
    op = define("twice(Tensor{float32 [n]} x, float k=2.0) -> Tensor{float32 [n]}", np.multiply)
    op.register_backward(lambda grads, args, results: op(*grads))
    return op


@pytest.mark.skipif(not hasattr(torch.library, "register_autocast"), reason="this torch has none")
@pytest.mark.filterwarnings("ignore:.*Warning only once")
@WAYS
@pytest.mark.parametrize("after_ours", [False, True])
def test_torchs_own_register_autocast(twice, way, after_ours):
    if after_ours:
        twice.register_autocast("float32")
    torch.library.register_autocast(twice.register_torch(), "cpu", SINGLE)
    x = torch.ones(2, dtype=BRAIN, requires_grad=True)
    with torch.autocast("cpu"):
        y = way(twice)(x)
    y.sum().backward()
    assert (y.dtype, y.tolist(), x.grad.tolist()) == (SINGLE, [2, 2], [2, 2])


@WAYS
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_dtype_error_names_the_remedy(twice, way, requires_grad):
    x = torch.ones(2, dtype=BRAIN, requires_grad=requires_grad)
    with torch.autocast("cpu"), pytest.raises((TypeError, RuntimeError), match="register_autocast"):
        way(twice)(x)
    with pytest.raises(TypeError) as caught:
        twice(x)
    assert "autocast" not in str(caught.value)


@WAYS
def test_a_policy_is_not_handed_down_with_the_name(way):
    for policy in ("float32", None):
        library = nd.Library("recast", replace=True)
        op = library.define("f(Tensor{float32 []} x) -> Tensor{float32 []}")
        library.impl("f", "CPU", np.negative)
        op.register_torch()
        if policy:
            op.register_autocast(policy)
    with torch.autocast("cpu"), pytest.raises((TypeError, RuntimeError), match="register_autocast"):
        way(op)(torch.ones((), dtype=BRAIN))


@pytest.mark.parametrize("policy", ["half", None, torch.float32])
def test_an_unknown_policy_is_refused(seen, policy):
    with pytest.raises(ValueError, match="seen::scale.*'lower', 'float32', 'widest'"):
        seen.scale.register_autocast(policy)
