"""Every torch transform and pair of transforms, on each kind of schema, against plain torch."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

import ndport as nd
from transforms import table
from transforms.table import KINDS, PACK, calls, define, mix, mix_backward, mix_jvp

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")

X, W = torch.tensor(table.X, dtype=torch.float64), torch.tensor(table.W, dtype=torch.float64)
TRANSFORMS = table.transforms(torch, func)


def dual(f):
    def tangent(x, w):
        with forward_ad.dual_level():
            y = f(forward_ad.make_dual(x, x.cos()), forward_ad.make_dual(w, w.cos()))
            return forward_ad.unpack_dual(y).tangent

    return tangent


def backward(f, **options):
    def gradients(x, w):
        x, w = (each if each.requires_grad else each.clone().requires_grad_() for each in (x, w))
        found = torch.autograd.grad(f(x, w).sin().sum(), (x, w), create_graph=True, **options)
        return torch.cat([each.ravel() for each in found])

    return gradients


def hessian(f):
    return func.hessian(lambda x, w: f(x, w).sin().sum(), 1)


def per_sample(f):
    gradient = func.grad(lambda x, w: f(x, w).sin().sum(), 1)
    return lambda x, w: torch.vmap(gradient, (0, None))(torch.stack([x, x.cos(), -x]), w)


def compiled(f, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(f, backend=backend, fullgraph=True, **options)


def kind(name):
    return table.kind(name, torch)


def compare(transform, name, ours=None, wrap=lambda f: f):
    assert_close(wrap(transform(ours or kind(name).ours))(X, W), transform(kind(name).theirs)(X, W))


def compare_pair(outer, inner, name, ours=None, wrap=lambda f: f):
    def pair(f):
        return TRANSFORMS[outer](TRANSFORMS[inner](f))

    if name == "written":
        try:
            pair(lambda x, w: (x + 0 * w).mul_(w))(X, W)
        except RuntimeError:
            # The tangent that jacfwd makes cannot take this write, whichever op makes it.
            assert inner == "jacfwd"
            with pytest.raises(RuntimeError, match=r"inplace arithmetic|immutable"):
                pair(ours or kind(name).ours)(X, W)
            return
    compare(pair, name, ours, wrap)


def through_torch_ops(name):
    """The kind's function, calling the custom op in place of the operator."""
    custom = kind(name).op.register_torch()

    def written(x, w):
        x = x + 0 * w
        custom(x, w)
        return x

    def several(x, w):
        counts = torch.arange(4, dtype=torch.int32)
        total, counts, inverse = custom([x, x * w], w, counts, 0.25)
        return total + inverse * counts[:, None]

    return {
        "named last": lambda x, w: custom(x.T, w).T,
        "several": several,
        "written": written,
        "ufunc": lambda x, w: table.as_ufunc(lambda *a: custom(*map(torch.as_tensor, a)), x, w),
        "nested": lambda x, w: custom(x * 1, x * w + 1),
        "saved": lambda x, w: custom(x * w, w)[0],
    }.get(name, custom)


# ---- The table ----

SINGLE = TRANSFORMS | {"dual": dual, "hessian": hessian, "per-sample gradients": per_sample}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("transform", SINGLE)
def test_each_transform(transform, name):
    compare(SINGLE[transform], name)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("outer", TRANSFORMS)
def test_each_pair_of_transforms(outer, name):
    for inner in TRANSFORMS:
        compare_pair(outer, inner, name)


@pytest.mark.parametrize("name", KINDS)
def test_autograd_around_each_transform(name):
    for inner in SINGLE.values():
        compare(lambda f, inner=inner: backward(inner(f), materialize_grads=True), name)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("inner", ["vmap of axis 1", "vmap of both", "grad", "jacrev"])
def test_dual_tensors_around_a_transform(inner, name):
    compare(lambda f: dual(TRANSFORMS[inner](f)), name)


@pytest.mark.parametrize("name", KINDS)
def test_dual_tensors_through_a_backward(name):
    compare(lambda f: dual(backward(f)), name)


@pytest.mark.parametrize("name", KINDS)
def test_three_derivatives_in_any_order(name):
    for order in ["jvp jvp jvp", "grad jvp grad", "jvp grad jvp", "grad grad grad"]:
        a, b, c = (TRANSFORMS[each] for each in order.split())
        compare(lambda f, a=a, b=b, c=c: a(b(c(f))), name)


@pytest.mark.parametrize("name", KINDS)
def test_functionalize(name):
    compare(func.functionalize, name)
    compare(lambda f: func.functionalize(TRANSFORMS["vmap"](f)), name)
    if name != "written":  # what torch makes of a copy_ there has no derivative
        compare(lambda f: TRANSFORMS["grad"](func.functionalize(f)), name)


@pytest.mark.parametrize("name", table.kinds_with_quick("pack", "several", "nested"))
def test_gradcheck_in_both_modes_and_batched(name):
    inputs = X.clone().requires_grad_(), W.clone().requires_grad_()
    batched = {"check_batched_grad": True, "check_batched_forward_grad": True}
    assert torch.autograd.gradcheck(
        kind(name).ours, inputs, check_forward_ad=True, fast_mode=True, **batched
    )
    assert torch.autograd.gradgradcheck(
        kind(name).ours, inputs, check_fwd_over_rev=True, fast_mode=True
    )


@pytest.mark.parametrize("name", KINDS)
def test_each_transform_through_torch_ops(name):
    for transform in SINGLE.values():
        compare(transform, name, through_torch_ops(name))


@pytest.mark.extended
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("outer", TRANSFORMS)
def test_each_pair_of_transforms_through_torch_ops(outer, name):
    for inner in TRANSFORMS:
        compare_pair(outer, inner, name, through_torch_ops(name))


def each_with_one_quick_kind(transforms):
    return [
        pytest.param(each, name, marks=[pytest.mark.extended][at == index % len(KINDS) :])
        for index, each in enumerate(transforms)
        for at, name in enumerate(KINDS)
    ]


@pytest.mark.parametrize(("transform", "name"), each_with_one_quick_kind(SINGLE))
def test_each_transform_compiled(transform, name):
    compare(SINGLE[transform], name, wrap=compiled)


@pytest.mark.parametrize(("transform", "name"), each_with_one_quick_kind(["vmap", "grad", "jvp"]))
def test_a_transform_of_the_custom_op_compiled(transform, name):
    compare(TRANSFORMS[transform], name, through_torch_ops(name), compiled)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("inner", [None, "vmap", pytest.param("grad", marks=pytest.mark.extended)])
def test_a_graph_that_enters_a_dual_level_keeps_the_tangents(inner, backend):
    wrap = TRANSFORMS.get(inner, lambda f: f)
    for f in (through_torch_ops("nested"), kind("nested").ours):
        compare(lambda f: dual(wrap(f)), "nested", f, lambda f: compiled(f, backend))


# In a jacfwd inside another transform, torch cannot compile its own `x * 1`, which one kind has.
# Nor can it compile the other's `x * w` if only w is mapped.
COMPILED_PAIRS = [
    p
    for p in table.pairs(TRANSFORMS, 1)[::8]
    if p.values[1:] != ("jacfwd", "nested")
    and p.values != ("vmap of the weight", "jacfwd", "saved")
]


@pytest.mark.extended
@pytest.mark.parametrize(("outer", "inner", "name"), COMPILED_PAIRS)
def test_each_pair_of_transforms_compiled(outer, inner, name):
    compare_pair(outer, inner, name, wrap=compiled)


@pytest.mark.extended
@pytest.mark.parametrize("name", ["named", "written", "nested"])
def test_inductor(name):
    for transform in (TRANSFORMS["vmap of the last axis"], per_sample, TRANSFORMS["jvp"]):
        compare(transform, name, wrap=lambda f: compiled(f, "inductor"))


@pytest.mark.parametrize("name", table.kinds_with_quick("named"))
def test_one_compiled_vmap_serves_every_size_and_has_gradients(name):
    ours, theirs = (torch.vmap(f, (0, None)) for f in (kind(name).ours, kind(name).theirs))
    ours = compiled(lambda x, w, f=ours: f(x, w), dynamic=True)
    for size in (5, 6):
        x = torch.stack([X / k for k in range(1, size + 1)])
        with torch.compiler.set_stance(
            "fail_on_recompile" if size == 6 and name != "dependent" else "default"
        ):
            outcomes = []
            for f in (ours, theirs):
                inputs = x.clone().requires_grad_(), W.clone().requires_grad_()
                outcomes.append(torch.autograd.grad(f(*inputs).sin().sum(), inputs))
        assert_close(*outcomes)


@pytest.mark.parametrize("name", ["named", "dependent"])
def test_export_of_a_vmap(name):

    class Mapped(torch.nn.Module):
        def forward(self, x, w):
            return torch.vmap(kind(name).ours, (0, None))(x, w)

    x = torch.stack([X, -X])
    program = torch.export.export(Mapped(), (torch.zeros_like(x), W))
    expected = torch.vmap(kind(name).theirs, (0, None))(x, W)
    assert_close(program.module()(x, W), expected)
    assert_close(program.run_decompositions().module()(x, W), expected)


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
def test_linearize():
    compare(lambda f: lambda x, w: func.linearize(f, x, w)[1](x.cos(), w.cos()), "nested")


# ---- vmap ----


def shapes_seen(f, *args):
    calls.clear()
    f(*args)
    return calls[:]


@pytest.mark.parametrize(
    ("name", "axis", "shape"),
    [
        ("pack", 0, (5, 2, 4, 3)),
        ("pack", 1, (5, 4, 2, 3)),
        ("pack", 2, (5, 2, 4, 3)),
        ("named", 0, (40, 3)),
        ("named", 2, (40, 3)),
        ("named last", 1, (3, 40)),
        ("written", 2, (5, 2, 4, 3)),
    ],
)
def test_an_independent_axis_takes_any_vmaps_in_one_call(name, axis, shape):
    x = torch.stack([torch.stack([X, -X], axis) * k for k in range(5)])
    ours, custom, theirs = (
        torch.vmap(torch.vmap(f, (axis, None)), (0, None))
        for f in (kind(name).ours, through_torch_ops(name), kind(name).theirs)
    )
    assert shapes_seen(ours, x, W) == shapes_seen(custom, x, W) == [shape]
    assert shapes_seen(compiled(lambda x, w: ours(x, w)), x, W) == [shape]
    assert_close(ours(x, W), theirs(x, W))
    assert_close(ours(x[:3], -W), theirs(x[:3], -W))


def test_only_the_vmap_of_an_argument_without_the_axis_loops():
    op, x, w = kind("named").op, torch.stack([X] * 5), torch.stack([W, -W])
    rows_outside = torch.vmap(torch.vmap(op, (None, 0)), (0, None))
    rows_inside = torch.vmap(torch.vmap(op, (0, None)), (None, 0))
    assert shapes_seen(rows_outside, x, w) == shapes_seen(rows_inside, x, w) == [(20, 3)] * 2
    assert shapes_seen(torch.vmap(kind("dependent").op, (0, None)), x, W) == [(4, 3)] * 5


@pytest.mark.parametrize("name", ["pack", "named", "dependent"])
def test_a_vmap_of_no_items(name):
    assert torch.vmap(kind(name).op, (0, None))(X.new_zeros(0, 4, 3), W).shape == (0, 4, 3)


def test_a_loop_over_no_items_has_gradients_of_zero():
    mapped = torch.vmap(kind("dependent").op, (0, None))
    assert func.grad(lambda w: mapped(X.new_zeros(0, 4, 3), w).sum())(W).tolist() == [0, 0, 0]


@pytest.mark.parametrize("where", ["", " where b: independent"])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("braces", ["[b, d]", "[*b, d]", "[*b, d] contiguous", "[b, d] align=64"])
def test_a_vmap_writes_the_callers_tensor(braces, axis, where):
    op = define(
        f"f(Tensor(a!){{{braces}}} x, Tensor{{[d]}} w) -> (){where}",
        lambda x, w: [table.mix_in_place(x, w), None][1],
    )
    x = torch.stack([X, X + 1], axis)
    expected = torch.vmap(mix, (axis, None), axis)(x, W)
    torch.vmap(lambda x: [op(x, W), x][1], axis)(x)
    assert_close(x, expected)


def test_a_written_argument_must_be_mapped():
    x = X.clone()
    with pytest.raises(RuntimeError, match=r"x is written.*map x too"):
        torch.vmap(kind("written").op, (None, 0))(x, torch.stack([W, W]))
    assert_close(x, X)


def test_a_loop_stacks_results_that_are_not_declared():
    op = define(
        "f(Tensor x) -> (Tensor, Tensor[], Tensor?)", lambda x: (x[x > 0], [x + 1, -x], None)
    )
    found = torch.vmap(lambda x: op(x)[:2])(X + 1)
    assert_close(found, (X + 1, [X + 2, -X - 1]))
    with pytest.raises(ValueError, match=r"cannot stack result 0.*in a loop"):
        torch.vmap(lambda x: op(x)[0])(X)


def test_a_result_that_is_no_tensor_cannot_be_mapped():
    op = define("f(Tensor x) -> int", lambda x: x.size)
    with pytest.raises(NotImplementedError, match=r"result 0 is of type int.*in a loop"):
        torch.vmap(op)(X)
    assert_close(torch.vmap(lambda x: x * op(W))(X), 3 * X)


def test_another_frameworks_array_is_a_constant():
    op, x_array, w_array = kind("pack").op, X.numpy(), W.numpy()
    compare(per_sample, "pack", lambda x, w: mix(x, w) + op(x, w_array) - op(x, W))
    with pytest.raises(TypeError, match=r"x, which decides .* is ndarray.*nd\.convert"):
        torch.vmap(lambda w: op(x_array, w))(X)


def test_an_error_leaves_the_transforms_in_order():
    op = kind("pack").op

    def recovering(x, w):
        with pytest.raises(ValueError, match="w has"):
            op(x, w[:2])
        return op(x, w)

    compare(per_sample, "pack", recovering)


@pytest.mark.extended
def test_the_quick_reader_is_chosen_even_if_the_first_call_is_in_a_transform(run_python):
    code = """
        import torch, ndport as nd
        from transforms.table import kind

        op, x = kind("pack", torch).op, torch.ones(2, 3)
        if {}:
            torch.vmap(torch.func.grad(lambda x: op(x, x).sum()))(x)
        op(x, x[0])
        nd.show_config()
    """
    assert run_python(code.format(True)).stdout == run_python(code.format(False)).stdout


def test_autocast_casts_before_the_transforms():
    op = define(PACK, mix, mix_backward, mix_jvp)
    op.register_autocast("float32")
    x, w = X.bfloat16(), W.float()
    expected = per_sample(lambda x, w: mix(x.float(), w))(x, w)
    for f in (op, op.register_torch()):
        with torch.autocast("cpu"):
            assert_close(per_sample(f)(x, w), expected)


# ---- Derivatives ----


@pytest.fixture(scope="module")
def demo():
    """Native kernels, of which the backward has no backward."""
    source = Path(__file__).parents[2] / "docs/examples/rmsnorm.cpp"
    demo = nd.load_inline(source.read_text(), language="c++")
    return demo


def rms_norm(x, w):
    return torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)


@pytest.mark.parametrize("is_parameter", [False, True])
@pytest.mark.parametrize("transform", ["grad", "vjp", "jacrev", "per-sample gradients"])
def test_first_derivatives_need_no_backward_of_the_backward(demo, transform, is_parameter):
    x, w = X.float(), W.float().requires_grad_(is_parameter)
    assert_close(SINGLE[transform](demo.rms_norm)(x, w), SINGLE[transform](rms_norm)(x, w))


def test_second_derivatives_name_what_the_backward_lacks(demo):
    grad, x, w = TRANSFORMS["grad"], X.float(), W.float()
    for outer in (grad, backward):
        with pytest.raises(BufferError, match=r"rms_norm_backward: .*register_backward"):
            outer(grad(demo.rms_norm))(x, w)


@pytest.mark.parametrize("transform", ["dual", "jvp", "jacfwd", "hessian"])
def test_forward_mode_without_a_jvp_names_register_jvp(transform):
    op = define(PACK, mix, mix_backward)
    for f in (op, op.register_torch()):
        with pytest.raises(TypeError, match="has no jvp.*register_jvp"):
            SINGLE[transform](f)(X, W)
    assert_close(func.jvp(lambda x: x * op(X, W), (X,), (X,))[1], X * mix(X, W))


def test_forward_mode_needs_no_backward_and_reverse_mode_names_it():
    op = define(PACK, mix, None, mix_jvp)
    compare(TRANSFORMS["jacfwd"], "pack", op)
    with pytest.raises(BufferError, match="has no backward.*register_backward"):
        TRANSFORMS["grad"](op)(X, W)


def test_a_dual_tensor_from_outside_a_transform_keeps_its_tangent():
    compare(lambda f: dual(lambda x, w: func.grad(lambda k: (k * f(x, w)).sum())(X)), "pack")


def test_no_grad_holds_at_every_level():
    def with_constant(f):
        def g(x, w):
            with torch.no_grad():
                constant = f(x, w)
            return constant * f(x, w)

        return TRANSFORMS["grad"](TRANSFORMS["grad"](g))

    compare(with_constant, "pack")


@pytest.mark.parametrize("transform", ["jvp", "jacfwd"])
def test_forward_mode_in_inference_mode(transform):
    with torch.inference_mode():
        if not func.jvp(torch.exp, (X,), (W.expand_as(X),))[1].any():
            pytest.skip("this torch loses the tangents of its own ops there")
    compare(TRANSFORMS[transform], "pack", wrap=torch.inference_mode())


def test_forward_mode_may_write_a_view_in_no_grad():
    def in_a_view(f):
        return TRANSFORMS["jvp"](lambda x, w: f((x * w)[1:], w))

    written = kind("written")
    with torch.no_grad():
        assert_close(in_a_view(written.op)(X, W), in_a_view(mix)(X, W))


def test_a_tangent_that_the_jvp_passes_on_is_not_shared():
    op = define("f(Tensor{T [*s]} x) -> Tensor{T [*s]}", lambda x: x + 1, None, lambda t, *_: t[0])
    for transform in (dual, TRANSFORMS["jvp"]):
        ours, theirs = (
            transform(lambda x, w, f=f: f(x).mul_(3) * x)(X, W) for f in (op, lambda x: x + 1)
        )
        assert_close(ours, theirs)


def test_a_jvp_gets_contiguous_tangents_and_zeros_for_constants():
    seen = []
    op = define(PACK, mix, None, lambda tangents, *_: seen.extend(tangents))
    with forward_ad.dual_level():
        y = op(forward_ad.make_dual(X.T.contiguous().T, X), W)
        assert not forward_ad.unpack_dual(y).tangent.any()
    assert seen[0].is_contiguous()
    assert_close(seen, [X, 0 * W])


def test_a_jvp_of_the_wrong_shape_is_refused():
    op = define(PACK, mix, None, lambda tangents, *_: tangents[1])
    with pytest.raises(ValueError, match=r"tangent of shape \(3,\) for result 0"):
        dual(op)(X, W)


def test_complex_derivatives():
    op = define(
        "f(Tensor{T [*b]} x, Tensor{T [*b]} y) -> Tensor{T [*b]} where b: independent",
        np.multiply,
        lambda grads, args, _: (op(grads[0], args[1].conj()), op(grads[0], args[0].conj())),
        lambda tangents, args, _: op(tangents[0], args[1]) + op(args[0], tangents[1]),
    )
    for transform in (per_sample, hessian):
        ours, theirs = (
            transform(lambda x, w, f=f: f(x + 1j * w, x * w - 2j).abs())(X, W)
            for f in (op, torch.mul)
        )
        assert_close(ours, theirs)


@pytest.mark.parametrize("transform", ["grad", "jvp", "dual"])
def test_a_write_that_is_not_returned_is_refused(transform):
    op = define("f(Tensor(a!) out, Tensor x) -> Tensor{float64 [1]}", print, print, print)
    with pytest.raises(BufferError, match="out is written and not returned"):
        SINGLE[transform](lambda x, w: op(x * 1, w))(X, W)


@pytest.mark.parametrize("transform", ["grad", "jvp", "dual"])
def test_two_written_arguments_and_a_counter(transform):
    def kernel(a, b, count):
        count += 1
        a *= b
        b += a
        return b, a

    def backward(grads, args, _):
        (of_b, of_a), (a, b, _) = grads, args
        return (of_a + of_b) * b, of_b + (of_a + of_b) * a, None

    def jvp(tangents, args, _):
        (da, db, _), (a, b, _) = tangents, args
        return db + da * b + a * db, da * b + a * db

    op = define(
        "f(Tensor(a!) a, Tensor(b!) b, Tensor(c!) count) -> (Tensor(b!), Tensor(a!))",
        kernel,
        backward,
        jvp,
    )

    def ours(x, w):
        a, b, count = x * 1, x * w, torch.zeros(1, dtype=torch.int64)
        op(a, b, count)
        return a.sin() * b * count

    def theirs(x, w):
        return (x * x * w).sin() * (x * w + x * x * w)

    assert_close(SINGLE[transform](ours)(X, W), SINGLE[transform](theirs)(X, W))


def test_a_rule_that_reads_the_results_is_differentiated_through_them():
    op = define(
        "f(Tensor{T [*b]} x) -> Tensor{T [*b]} where b: independent",
        np.exp,
        lambda grads, args, results: grads[0] * results[0],
        lambda tangents, args, results: tangents[0] * results[0],
    )
    grad, jvp = TRANSFORMS["grad"], TRANSFORMS["jvp"]
    for outer, inner in [(jvp, jvp), (jvp, grad), (grad, jvp), (dual, backward), (backward, dual)]:
        ours, theirs = (outer(inner(lambda x, w, f=f: f(x * w)))(X, W) for f in (op, torch.exp))
        assert_close(ours, theirs)


def test_export_refuses_dual_tensors():
    op = kind("nested").op

    class Calling(torch.nn.Module):
        def __init__(self, transform):
            super().__init__()
            self.function = transform(lambda x, w: op(x, x * w) + x)

        def forward(self, x, w):
            return self.function(x, w)

    with pytest.raises(NotImplementedError, match=r"would lose the tangent.*torch\.func\.jvp"):
        torch.export.export(Calling(dual), (X, W))


def test_a_written_argument_may_not_overlap_another():
    with pytest.raises(ValueError, match=r"x is written and overlaps w.*w\.clone\(\)"):
        TRANSFORMS["grad"](lambda x, w: kind("written").op(y := x * w, y[0]))(X, W)


@pytest.mark.parametrize("transform", SINGLE)
def test_a_transform_keeps_no_tensor(transform):
    SINGLE[transform](kind("several").theirs)(X, W)  # torch's first jvp keeps its arguments
    x = X.clone()
    gc.collect()
    gc.disable()
    try:
        results = []

        def noted(x, w):
            y = kind("several").ours(x, w)
            results.append(weakref.ref(y))
            return y

        SINGLE[transform](noted)(x, W)
        alive = weakref.ref(x)
        del x
        assert [each() for each in (alive, *results)] == [None] * (1 + len(results))
    finally:
        gc.enable()
