"""Chosen sizes, Meta kernels, scratch and handles under torch's and JAX's compilers."""

import contextlib
import ctypes
import pickle
import re
import runpy
import struct
import time

import jax
import jax.experimental.serialize_executable
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch._dynamo.testing import CompileCounterWithBackend

import ndport as nd
from compiling import ROOT
from jax_versions import enable_x64

X = np.float32([0, 2, -1, 3])


def raises(kind, message):
    return pytest.raises(kind, match=re.escape(message))


@pytest.fixture(autouse=True)
def unbacked_sizes():
    """From torch 2.10, fullgraph=True implies this."""
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=torch.__version__ < "2.10"):
        yield


def compiled(f, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(f, fullgraph=True, backend=backend, **options)


def exported(f, *args, **options):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: f(x)})()
    return torch.export.export(module, args, **options).module()


def scatter(grads, args, results):
    """It assigns, so padding would overwrite the gradient of the first element."""
    (x,), places = args, results[1][0]
    if isinstance(x, torch.Tensor):
        return torch.zeros_like(x).index_put((places,), grads[0])
    return jnp.zeros_like(x).at[places].set(grads[0])


@pytest.fixture(scope="module")
def ops(native):
    native.positive.register_backward(scatter)
    return native


# ---- Chosen sizes ----


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_chosen_size_is_unbacked_in_torch_and_has_gradients(ops, dynamic):
    backend = CompileCounterWithBackend("aot_eager")
    loss = compiled(lambda x: (ops.positive(x)[0] ** 2).sum(), backend, dynamic=dynamic)
    for values in (X, -X, 0 * X, X + 5):
        x = torch.tensor(values, requires_grad=True)
        assert torch.autograd.grad(loss(x), x)[0].tolist() == (2 * values.clip(0)).tolist()
    assert backend.frame_count == 1


@pytest.mark.parametrize("strict", [False, True])
def test_it_exports(ops, strict):
    program = exported(lambda x: ops.positive(x)[1] + 1, torch.tensor(X), strict=strict)
    assert program(torch.tensor(-X)).tolist() == [[3], [1]]


def test_a_plain_underscore_is_unbacked_too(define):
    kept = np.arange(6).reshape(3, 2)
    op = define("(Tensor{[n]} x) -> Tensor{int64 [2, _]}", lambda x: kept[: int(x.sum())].T)
    run = compiled(lambda x: op(x).add_(1).view(-1))
    assert [run(torch.tensor([k])).tolist() for k in (2, 0)] == [[1, 3, 2, 4], []]
    assert kept[0].tolist() == [0, 1]
    with raises(NotImplementedError, "register a Meta kernel"):
        jax.jit(op)(jnp.ones(1))


@pytest.mark.parametrize(
    ("make", "transform"),
    [
        (jnp.asarray, lambda f: jax.jit(jax.vmap(f))),
        (jnp.asarray, jax.vmap),
        (torch.tensor, torch.vmap),
    ],
)
def test_vmap_and_jit_take_the_padded_form_and_name_it(ops, make, transform):
    x = make(np.stack([X, -X]))
    values, _, k = transform(lambda x: ops.positive.padded(x))(x)
    assert (values.tolist(), k.tolist()) == ([[2, 3, 0, 0], [1, 0, 0, 0]], [2, 1])
    with raises(NotImplementedError, "the kernel chooses k; call positive.padded(...)"):
        transform(lambda x: ops.positive(x))(x)


def test_the_padded_form_compiles_in_torch(ops):
    run = compiled(lambda x: ops.positive.padded(x)[0] + 1, dynamic=True)
    assert run(torch.tensor(X)).tolist() == [3, 4, 1, 1]


def test_jax_differentiates_a_chosen_size_outside_jit(ops):
    slope = jax.grad(lambda x: (ops.positive(x)[0] ** 2).sum())
    for values in (X, -X, 0 * X):
        assert slope(jnp.asarray(values)).tolist() == (2 * values.clip(0)).tolist()
    for traced in (jax.jit(slope), lambda x: jax.jit(lambda: slope(x))(), jax.vmap(slope)):
        with raises(NotImplementedError, "call positive.padded"):
            traced(jnp.asarray(X))


def test_a_backward_never_sees_padding(ops, define):
    x = torch.tensor(X + 1, requires_grad=True)
    ops.positive.padded(x)[0].sum().backward()
    slope = jax.grad(lambda x: ops.positive.padded(x)[0].sum())
    assert x.grad.tolist() == slope(jnp.asarray(X + 1)).tolist() == [1, 1, 0, 1]
    with raises(NotImplementedError, "padded.register_backward"):
        jax.jit(slope)(X)
    op = define("(Tensor{T [n]} x) -> Tensor{T [k]} where k <= n", lambda x: x[:2] * 3)
    op.register_backward(scatter)
    op.padded.register_backward(lambda g, _, y: 3 * g[0] * (jnp.arange(len(y[0])) < y[1]))
    assert jax.jit(jax.grad(lambda x: op.padded(x)[0].sum()))(X).tolist() == [3, 3, 0, 0]


# ---- Formulas and Meta kernels ----


def test_formulas_take_symbolic_sizes(define):
    op = define(
        "(Tensor{T [b + 1, n]} x, int[] size) -> Tensor{T [min(b, n), max(n, size[0]), *size]}",
        lambda x, size: np.ones(
            (min(len(x) - 1, x.shape[1]), max(x.shape[1], size[0]), *size), x.dtype
        ),
    )
    backend = CompileCounterWithBackend("aot_eager")
    in_torch = compiled(lambda x: op(x, [3, 2]).sum((2, 3)), backend, dynamic=True)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("a + 1, b"), jnp.float32)
    in_jax = jax.export.export(jax.jit(lambda x: op(x, [3, 2]).sum((2, 3))))(shape).call
    for given, wanted in [((9, 2), (2, 3)), ((4, 5), (3, 5))]:
        assert in_torch(torch.ones(given)).shape == in_jax(jnp.ones(given)).shape == wanted
    assert backend.frame_count == 1


@pytest.fixture(scope="module")
def pieces(define):
    def backward(grads, args, results):
        stack = torch.cat if isinstance(args[0], torch.Tensor) else jnp.concatenate
        return stack(grads[0]) + (0 if grads[1] is None else 2 * grads[1])

    op = define(
        "(Tensor{T [n]} x, int size, bool more) -> (Tensor{T [_]}[], Tensor{T [n]}?)",
        lambda x, size, more: (np.split(x, range(size, len(x), size)), 2 * x if more else None),
        lambda x, size, more: (
            [x[start : start + size] for start in range(0, len(x), size)],
            x if more else None,
        ),
    )
    op.register_backward(backward)
    return op


@pytest.mark.parametrize("more", [False, True])
def test_a_meta_kernel_describes_lists_and_optional_results(pieces, more):
    def loss(x):
        (first, second), rest = pieces(x, 3, more)
        return first.sum() + 5 * second.sum() + (0 if rest is None else rest.sum())

    expected = [1 + 2 * more] * 3 + [5 + 2 * more]
    x = torch.tensor(X, requires_grad=True)
    assert torch.autograd.grad(compiled(loss)(x), x)[0].tolist() == expected
    for wrap in (jax.jit, lambda f: f):
        values, slopes = wrap(jax.vmap(jax.value_and_grad(loss)))(jnp.stack([X, X]))
        assert (values.tolist(), slopes.tolist()) == ([16 + 8 * more] * 2, [expected] * 2)


def test_a_list_of_a_fixed_length_needs_no_meta_kernel(define):
    op = define("(Tensor{T [2 * n]} x) -> Tensor{T [n]}[2]", lambda x: np.split(x, 2))
    for run, x in [(compiled(lambda x: op(x)), torch.tensor(X)), (jax.jit(op), jnp.asarray(X))]:
        assert [y.tolist() for y in run(x)] == [[0, 2], [-1, 3]]


def test_a_meta_kernel_that_is_wrong_is_found_out(define):
    op = define("(Tensor{T [n]} x) -> Tensor{T [_]}", lambda x: x[:3], lambda x: x[:2])
    for run, x in [(compiled(lambda x: op(x)), torch.tensor(X)), (jax.jit(op), jnp.asarray(X))]:
        with pytest.raises(Exception, match="but its Meta kernel gave"):
            run(x).tolist()


@pytest.mark.parametrize(
    ("results", "kernel", "meta", "message"),
    [
        ("Tensor?", lambda x: (x, None), lambda x: (None, x), "0 is a tensor, but .* gave None"),
        ("Tensor?", lambda x: (None, x), lambda x: (x, None), "0 is None, but .* gave a tensor"),
        ("Tensor[]", lambda x: ([x, x], []), lambda x: ([x], [x]), "list of 2, but .* list of 1"),
        ("Tensor?[]", lambda x: ([], [x, None]), lambda x: ([], [None, x]), r"1\[0\] is a tensor"),
    ],
)
def test_under_jit_results_must_be_nested_as_the_meta_kernels(
    define, results, kernel, meta, message
):
    schema = f"(Tensor x) -> ({results}, {results})"
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(jax.jit(define(schema, kernel, meta))(X))
    got = jax.jit(define(schema, kernel, kernel))(X)
    assert jax.tree.map(np.ndarray.tolist, kernel(X)) == jax.tree.map(lambda y: y.tolist(), got)


def test_a_program_that_does_not_say_how_results_are_nested_still_runs(define):
    op = define("(Tensor x) -> (Tensor?, Tensor?)", lambda x: (None, 2 * x), lambda x: (None, x))
    name = re.search(rf"{op.name}#\w+", jax.jit(op).lower(X).as_text())[0]
    call = jax.ffi.ffi_call("ndport_call", X)
    assert_array_equal(call(X, operator=name, arguments=struct.pack("=IIq", 1, 0, 0)), 2 * X)


# ---- Scratch ----


def test_scratch_is_xlas_own_and_does_not_stand_in_the_way(ops):
    x = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    mapped = jax.jit(jax.vmap(ops.total))
    assert "tensor<16xf32>" in mapped.lower(x).as_text()
    for _ in range(2):
        assert_array_equal(mapped(x), x.sum(2))
    assert_array_equal(compiled(torch.vmap(lambda x: ops.total(x)))(torch.tensor(x)), x.sum(2))
    assert_array_equal(jax.jit(jax.grad(lambda x: ops.total(x, 2.0).sum()))(x[0]), 0 * x[0] + 2)


# ---- Handles ----


def test_an_autograd_graph_is_a_user(ops, alive):
    x = torch.ones(2, requires_grad=True)
    y = ops.scale(ops.make(3), x)
    assert (alive(), torch.autograd.grad(y.sum(), x)[0].tolist()) == (1, [3, 3])
    del y
    assert alive() == 0
    y, back = jax.vjp(lambda x: ops.scale(ops.make(3), x), jnp.ones(2))
    assert (alive(), back(y)[0].tolist()) == (1, [9, 9])
    del back
    assert alive() == 0


def test_torch_compiles_once_for_every_handle(ops, alive):
    backend = CompileCounterWithBackend("aot_eager")
    run = compiled(lambda plan, x: ops.scale(plan, ops.scale(x=x, factor=plan)).sum(), backend)
    x = torch.ones(2, requires_grad=True)
    losses = [run(ops.make(k), x) for k in (2, 3)]
    assert alive() == 2
    assert [torch.autograd.grad(loss, x)[0].tolist() for loss in losses] == [[4, 4], [9, 9]]
    assert backend.frame_count == 1
    with raises(TypeError, "factor is Handle<sized::Other>"):
        run(ops.make_other(1), x)
    del losses
    assert alive() == 0


def test_a_handle_is_made_outside_compiled_code(ops):
    with raises(torch._dynamo.exc.Unsupported, "pass the handle in"):
        compiled(lambda x: ops.scale(ops.make(2), x))(torch.ones(2))


def test_a_tree_passes_a_handle_through(ops):
    plan = ops.make(2)
    compiled(lambda x: ops.scale(plan, x))(torch.ones(2))
    assert nd.convert_tree({"plan": plan, "x": X}, "jax")["plan"] is plan


def test_a_handle_is_an_argument_or_a_constant_under_jit(ops, alive):
    def loss(plan, x):
        return jax.vmap(lambda row: ops.scale(plan, row))(x).sum()

    slope = jax.jit(jax.grad(loss, 1))
    assert [slope(ops.make(k), jnp.ones((1, 2))).tolist() for k in (2, 3)] == [[[2, 2]], [[3, 3]]]
    program = jax.jit(lambda x, plan=ops.make(4): ops.scale(plan, x)).lower(X).compile()  # noqa: B008
    del slope
    jax.clear_caches()
    assert (alive(), program(X).tolist()) == (1, (4 * X).tolist())
    del program
    jax.clear_caches()
    assert alive() == 0


def test_a_queued_call_keeps_its_handle_though_its_program_is_dropped(ops, alive):
    def start(x, k, wait):
        plan = ops.make(k)
        return jax.jit(lambda x: ops.scale(plan, jnp.tile(x, 100_000), wait)[:1])(x)

    y = start(start(jnp.ones(1), 2, 1_500_000), 3, 0)
    jax.clear_caches()
    alive()
    assert y.tolist() == [6]
    deadline = time.monotonic() + 20
    while alive() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert alive() == 0


def test_python_may_exit_while_a_dropped_programs_handle_waits(run_python):
    run_python("""
        import gc, sys, time, jax, jax.numpy as jnp, ndport as nd
        lib = nd.Library("leaving")
        make = lib.define("make(int n) -> Handle<Plan>")
        use = lib.define("use(Handle<Plan> plan, Tensor{T [n]} x) -> Tensor{T [n]}")
        lib.impl("make", "CPU", lambda n: object())
        lib.impl("use", "CPU", lambda plan, x: x)
        jax.jit(use)(make(1), jnp.ones(2)).block_until_ready()

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(3)

        sys.slow_exit = SlowExit()
        y = jax.jit(lambda a: a @ a @ a @ a @ a)(jnp.ones((2000, 2000)))
        jax.clear_caches()
        gc.collect()
    """)


def test_a_program_that_is_dropped_at_exit_does_not_start_jax_again(run_python):
    run_python("""
        import atexit, os

        # It runs after JAX's own, which shuts the backends down and drops the programs.
        atexit.register(lambda: os._exit(jax._src.xla_bridge.backends_are_initialized()))
        import jax, ndport as nd
        lib = nd.Library("leaving")
        make = lib.define("make(int n) -> Handle<Plan>")
        use = lib.define("use(Handle<Plan> plan, Tensor{T [n]} x) -> Tensor{T [n]}")
        lib.impl("make", "CPU", lambda n: object())
        lib.impl("use", "CPU", lambda plan, x: x)
        jax.jit(use)(make(1), jax.numpy.ones(2)).block_until_ready()
    """)


def test_scratch_is_as_aligned_as_it_asks_in_every_call_of_a_program(define):
    addresses = []
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(lambda x, w, y: addresses.append(w))
    schema = "(Tensor{float32 [n]} x, scratch Tensor{uint8 [4] align=128} w) -> Tensor{float32 [n]}"
    f, kept = jax.jit(define(schema, nd.c_kernel(kernel))), []
    for size in range(200, 2300, 7):
        with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):  # XLA aligns to 64 only
            kept.append(f(X).block_until_ready())
        kept.append(np.ones(size))  # which moves the next call's buffers
    assert {address % 128 for address in addresses} <= {0}


def test_exporting_a_handle_is_refused_by_name(ops):
    plan = ops.make(2)

    def f(x):
        return ops.scale(plan, x)

    for attempt in [
        lambda: exported(f, torch.tensor(X), strict=False),
        lambda: exported(f, torch.tensor(X), strict=True),
        lambda: jax.export.export(jax.jit(f))(X),
        lambda: pickle.dumps(
            jax.experimental.serialize_executable.serialize(jax.jit(f).lower(X).compile())
        ),
    ]:
        with pytest.raises(Exception, match="Handle<sized::Factor> cannot be pickled or exported"):
            attempt()


# ---- The example ----


@pytest.fixture(scope="module")
def example():
    found = runpy.run_path(str(ROOT / "docs/examples/signals/signals.py"))
    return found["ops"]


def greedy(boxes, scores, iou):
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(
        boxes[:, None, :2], boxes[:, :2]
    )
    common = sides.clip(0).prod(2)
    hides = common / (common.diagonal() + common.diagonal()[:, None] - common) > iou
    kept = []
    for box in np.argsort(-scores, kind="stable"):
        kept += [] if hides[box, kept].any() else [box]
    return np.int64(kept)


def from_torchvision(boxes, scores, iou):
    nms = pytest.importorskip("torchvision.ops").nms
    return nms(torch.tensor(boxes), torch.tensor(scores), iou).numpy()


@pytest.mark.parametrize("reference", [greedy, from_torchvision])
def test_the_example_is_right_everywhere(example, reference):
    rng, plan = np.random.default_rng(0), example.plan(12)
    corners = rng.random((50, 2), np.float32)
    boxes, scores = np.hstack([corners, corners + 0.3]), rng.random(50, np.float32)
    signal = rng.random((3, 12))
    expected = reference(boxes, scores, 0.3), np.fft.fft(signal)

    def both(plan, boxes, scores, signal):
        return example.nms(boxes, scores, 0.3), example.fft(plan, signal)

    def padded(plan, boxes, scores, signal):
        return example.nms.padded(boxes, scores, 0.3), example.fft(plan, signal)

    with enable_x64():
        (kept, k), spectrum = jax.jit(padded)(plan, boxes, scores, signal)
        for got in [
            both(plan, boxes, scores, signal),
            compiled(both, "inductor")(plan, *map(torch.tensor, (boxes, scores, signal))),
            (kept[:k], spectrum),
        ]:
            assert_array_equal(got[0], expected[0])
            assert_allclose(got[1], expected[1], atol=1e-12)
    x = torch.tensor(signal[0] * (1 + 2j), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: example.fft(plan, x), [x])
