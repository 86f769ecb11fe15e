"""A call looks like one of torch's own: its results, the profiler, meta tensors, its frames."""

import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.profiler import profile

import ndport as nd


@pytest.fixture
def scale(seen):
    op = seen.scale
    op.register_backward(lambda grads, args, results: op(grads[0], args[1]))
    return op


@pytest.fixture(params=["native", "python"])
def twice(request, scale, define):
    schema = "twice(Tensor{T [n]} x) -> Tensor{T [n]}"
    in_python = define(schema, lambda x: 2 * x, lambda grads, args, results: 2 * grads[0])
    return scale if request.param == "native" else in_python


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("size", [0, 3])
def test_a_declared_result_is_an_ordinary_tensor(twice, requires_grad, size):
    y = twice(torch.ones(size, requires_grad=requires_grad))
    assert (type(y), y._base, y._version, y.is_inference()) == (torch.Tensor, None, 0, False)
    y = y.detach().resize_(1000)
    assert y[:size].tolist() == [2] * size
    assert y.untyped_storage().resize_(0).nbytes() == 0


def test_a_native_kernel_writes_straight_into_torchs_memory(seen):
    result = seen.addresses(torch.ones(1))
    assert result.view(torch.int64)[1] == result.data_ptr()
    with profile(profile_memory=True) as profiler:
        seen.addresses(result)
    assert sum(e.cpu_memory_usage for e in profiler.events() if e.name == "seen::addresses") == 16


def test_a_result_follows_its_argument_and_the_mode_but_no_default(twice):
    x = torch.ones(2)
    with torch.device("meta"):
        assert twice(x).tolist() == [2, 2]
    with torch.inference_mode():
        assert twice(x).is_inference()


def test_a_result_that_torch_cannot_allocate_is_a_memory_error(seen):
    with pytest.raises(MemoryError, match="torch could not allocate"):
        seen.spread(torch.ones(1).expand(2**55))


def calls_seen(op, run):
    with profile(record_shapes=True) as profiler:
        run()
    return [event for event in profiler.events() if event.name.startswith(op.name)]


@pytest.mark.parametrize("registered", [False, True])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_the_profiler_sees_each_call_once(twice, registered, device):
    x = torch.ones(5, device=device)
    functions = [twice, twice.register_torch()] if registered else [twice]
    for f in functions:
        (event,) = calls_seen(twice, lambda f=f: f(x))
        assert (event.name, event.input_shapes[0]) == (twice.name, [5])


def test_the_profiler_is_noticed_after_its_flag_has_moved(twice):
    twice(x := torch.ones(5))
    names = vars(torch.autograd.profiler)
    names["_is_profiler_enabled"] = names.pop("_is_profiler_enabled")
    assert len(calls_seen(twice, lambda: twice(x))) == 1


def test_the_profiler_sees_the_forward_and_the_backward(scale):
    x = torch.ones(5, requires_grad=True)
    events = calls_seen(scale, lambda: scale(x).sum().backward())
    assert [event.name for event in events] == [scale.name, f"{scale.name}Backward", scale.name]
    assert x.grad.tolist() == [2] * 5


def test_the_profiler_sees_a_call_that_is_cast_or_fails(scale):
    scale.register_autocast("float32")
    with torch.autocast("cpu"):
        assert len(calls_seen(scale, lambda: scale(torch.ones(1).bfloat16()))) == 1

    def fail():
        with pytest.raises(ValueError, match="NaN"):
            scale(torch.tensor([torch.nan]))

    assert len(calls_seen(scale, fail)) == 1


@pytest.mark.parametrize("registered", [False, True])
def test_meta_tensors_give_meta_results_and_gradients(twice, registered):
    if registered:
        twice.register_torch()
    x = torch.empty(2**40, device="meta", requires_grad=True)
    y = twice(x)
    y.sum().backward()
    assert [(t.is_meta, t.shape, t.dtype) for t in (y, x.grad)] == [(True, x.shape, x.dtype)] * 2


def test_meta_tensors_are_checked_and_may_be_written(scale, blend, multiply_):
    x = torch.empty(3, device="meta")
    assert (multiply_(x, x) is x, x._version) == (True, 1)
    assert [y.dtype for y in blend([x], None, x.int())] == [x.dtype, torch.int32, x.dtype]
    with pytest.raises(TypeError, match="x has dtype float64"):
        scale(x.double())
    with pytest.raises(BufferError, match="y has data"):
        multiply_(x, torch.ones(3))


@pytest.mark.parametrize("needs_results", [False, True])
@pytest.mark.parametrize("writes", [False, True])
def test_needs_results_says_whether_they_are_saved(define, needs_results, writes):
    given = []

    def backward(grads, args, results):
        given.append(results)
        return -grads[0], None

    count = "Tensor(a!)" if writes else "Tensor"
    op = define(f"f(Tensor x, {count} count) -> Tensor", lambda x, count: -x)
    op.register_backward(backward, needs_results=needs_results)
    x = torch.ones(1, requires_grad=True)
    op(x, torch.tensor(0)).backward()
    assert given == [(-x,) if needs_results else None]
    changed = op(x, torch.tensor(0)).relu_()
    if needs_results:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            changed.backward()
    else:
        changed.backward()


def test_needs_results_is_a_bool(seen):
    with pytest.raises(TypeError, match="needs_results is 'no', expected True or False"):
        seen.scale.register_backward(print, needs_results="no")


def our_frames(run):
    """The Python functions of the package that a second call runs."""
    run()
    names, package = [], str(Path(nd.__file__).parent)

    def note(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        run()
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.parametrize(
    "backend", [None, "aot_eager", pytest.param("inductor", marks=pytest.mark.extended)]
)
@pytest.mark.parametrize("by_name", [False, True])
def test_no_python_of_ours_runs(scale, backend, by_name):
    custom = scale.register_torch()
    op = custom if by_name else scale

    def f(x):
        return op(op(x), k=3.0)

    if backend:
        torch.compiler.reset()
        f = torch.compile(f, backend=backend, fullgraph=True)
    x, leaf = torch.ones(2), torch.ones(2, requires_grad=True)
    assert our_frames(lambda: f(x)) == []
    if backend or not by_name:
        assert our_frames(lambda: f(leaf).sum().backward()) == []
        assert leaf.grad.tolist() == [12, 12]


def test_no_python_of_ours_runs_in_a_graph_that_writes(scale, monkeypatch):
    monkeypatch.setattr("ndport._frameworks.torch.compile.shared_memory._sharing_was_traced", False)
    torch.compiler.reset()
    f = torch.compile(lambda total, x: total.add_(scale(x)), backend="aot_eager", fullgraph=True)
    assert our_frames(lambda: f(torch.ones(2), torch.ones(2))) == []


@pytest.mark.parametrize(
    ("braces", "view"),
    [("contiguous", lambda x: x[:, 1:]), ("rows", lambda x: x.T), ("align=16", lambda x: x[1:])],
)
def test_a_meta_tensor_must_have_the_layout_of_a_real_one(define, braces, view):
    op = define(f"f(Tensor{{T [n, d] {braces}}} x) -> Tensor{{T [n, d]}}", np.negative)
    for device in ("cpu", "meta"):
        x = torch.ones(3, 3, device=device)
        assert op(x).device == x.device
        with pytest.raises(ValueError, match=f"expected (it )?{braces[:4]}"):
            op(view(x))


@pytest.mark.parametrize("align", [16, 4096])
def test_the_tensors_that_ndport_passes_on_are_aligned(define, align):
    op = define(
        f"f_(Tensor(a!){{T [n] align={align}}} x) -> Tensor(a!)",
        lambda x: np.negative(x, out=x),
        lambda grads, args, results: flip(grads[0]) + 0 * flip(args[0]),
    )
    flip = define(f"flip(Tensor{{T [n] align={align}}} x) -> Tensor{{T [n]}}", np.negative)

    def unaligned():
        return torch.from_numpy(np.ones(5, np.float32)[1:])

    x = torch.ones(4, requires_grad=True)
    op(x * 1).backward(unaligned())
    assert x.grad.tolist() == [-1] * 4
    assert torch.vmap(flip)(unaligned().view(2, 2)).tolist() == [[-1, -1]] * 2


@pytest.mark.parametrize(
    "array_of",
    [
        nd.asarray,
        nd.from_dlpack,
        lambda x: nd.convert(x[:], "ndport")[::-1],
        lambda x: nd.convert_tree([x.detach()], "ndport")[0],
        lambda x: nd.asarray(x.share_memory_(), order="C"),
        lambda x: nd.asarray(x.as_subclass(type("Tagged", (torch.Tensor,), {}))),
    ],
)
@pytest.mark.parametrize("by_operator", [False, True])
def test_a_write_through_an_ndarray_raises_the_tensors_version(multiply_, array_of, by_operator):
    weight, batch = torch.ones(2, requires_grad=True), torch.full((2,), 2.0)
    array, copy = array_of(batch), nd.asarray(batch, copy=True)
    loss = (weight * batch).sum()
    nd.copyto(copy, array)
    assert batch._version == 0
    multiply_(array, copy) if by_operator else nd.copyto(array, 4)
    assert batch.tolist() == [4, 4]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_such_an_array_holds_neither_the_tensor_nor_its_graph(mode):
    saved = torch.ones(2, requires_grad=True) * 1
    x = saved * saved
    with mode():
        arrays = nd.asarray(x), nd.asarray(torch.ones(2))
    references = weakref.ref(x), weakref.ref(saved.untyped_storage())
    del x, saved
    assert [reference() for reference in references] == [None, None]
    for array in arrays:
        nd.copyto(array, 3)
        assert array.tolist() == [3, 3]
