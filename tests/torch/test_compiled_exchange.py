"""convert, asarray and from_dlpack inside a function that torch.compile runs."""

import inspect
import pickle

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import ndport as nd


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("to", "options"),
    [
        ("torch", {}),
        (torch.Tensor, {"dtype": torch.float32, "copy": False}),
        (torch.ones(1), {"copy": True}),
        ("torch", {"dtype": "bfloat16"}),
        ("torch", {"dtype": nd.float64, "order": "C"}),
        ("torch", {"order": "F"}),
        ("torch", {"order": "C"}),
    ],
)
def test_convert_to_torch_traces_as_it_runs(to, options):
    def f(x):
        y = (x / 3).T
        converted = nd.convert(y, to, **options)
        converted += 1
        return y, converted

    x = torch.arange(6.0).reshape(2, 3)
    traced = torch.compile(f, backend="aot_eager", fullgraph=True)(x)
    torch.testing.assert_close(traced, f(x), rtol=0, atol=0, check_stride=True)


def test_an_ndarray_becomes_a_tensor_on_the_same_memory():
    def f(array):
        nd.convert(array, "torch").add_(1)
        return array * 2

    array = np.ones(2)
    assert torch.compile(f, backend="aot_eager", fullgraph=True)(array).tolist() == [4, 4]
    assert array.tolist() == [2, 2]


def test_a_gradient_passes_through_convert_or_is_refused():
    x = torch.ones(2, requires_grad=True)
    torch.compile(lambda x: nd.convert(x * 2, "torch").sum(), backend="aot_eager")(x).backward()
    assert x.grad.tolist() == [2, 2]
    with pytest.raises(BufferError, match="requires grad"):
        torch.compile(lambda x: nd.convert(x * 2, "torch", copy=True), backend="eager")(x)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"dtype": "int32"}, TypeError),
        ({"dtype": "float64", "copy": False}, nd.CopyRequiredError),
        ({"order": "K!"}, ValueError),
        ({"stream": 1}, TypeError),
    ],
)
def test_what_convert_refuses_is_still_refused(options, error):
    with pytest.raises(error):
        torch.compile(lambda x: nd.convert(x, "torch", **options), backend="eager")(torch.ones(2))


def in_a_helper(y):
    return nd.convert(y, "numpy")[:]


def before_another_break(y):
    array = nd.convert(y, "numpy")
    torch._dynamo.graph_break()
    return array


def after_another_break(y):
    torch._dynamo.graph_break()
    return nd.convert(y, "numpy")


def in_a_loop(y):
    for to in ("ndport", "numpy"):
        y = nd.convert(y, to)
    return y


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.extended)]
)
@pytest.mark.parametrize(
    "share",
    [
        lambda y: nd.convert(y, "numpy"),
        in_a_helper,
        before_another_break,
        after_another_break,
        in_a_loop,
        torch.compiler.disable(lambda y: nd.convert(y, "numpy")),
        lambda y: np.asarray(nd.asarray(y)),
        lambda y: np.from_dlpack(nd.from_dlpack(y)),
        lambda y: nd.convert(nd.convert(y, "ndport"), "torch"),
        lambda y: nd.convert_tree({"y": y}, "numpy")["y"],
    ],
)
def test_a_write_on_either_side_reaches_the_other(share, backend):
    def f(x):
        y = x * 1 + 0
        shared = share(y)
        shared[:1] = 7
        first = y + x
        y[1] = 5
        return first, shared.tolist()

    compiled = torch.compile(f, backend=backend)
    for _ in range(2):
        first, seen = compiled(torch.ones(2))
        assert (first.tolist(), seen) == ([8, 2], [7, 5])


def test_a_helper_may_get_both_sides():
    def write(array, y):
        array[0] = 7
        return y + 1

    def f(x):
        y = x * 2
        return write(nd.convert(y, "numpy"), y)

    compiled = torch.compile(f, backend="aot_eager")
    assert [compiled(torch.ones(2)).tolist() for _ in range(2)] == [[8, 3]] * 2


def test_a_call_with_numpy_values_is_as_it_is_eagerly(product):
    def f(x, array, k):
        return product(x, x, k=k), product(y=x, x=array)

    x = torch.ones(1, dtype=torch.float64)
    scaled, in_numpy = torch.compile(f, backend="aot_eager")(x, np.ones(1), np.float64(3))
    assert (scaled.tolist(), type(in_numpy)) == ([3], np.ndarray)


def test_a_write_through_a_reversed_view_arrives():
    def f(x):
        nd.convert(x, "numpy")[::-1][0] = 7
        return x + 1

    with torch.inference_mode():
        assert torch.compile(f, backend="aot_eager")(torch.ones(2)).tolist() == [2, 8]


def test_a_write_after_the_forward_leaves_its_gradient():
    def f(weight, x):
        y = weight * x.exp()
        nd.convert(x, "numpy")[...] = 7
        return y

    weight = torch.ones(1, requires_grad=True)
    torch.compile(f, backend="aot_eager")(weight, torch.zeros(1)).backward()
    assert weight.grad.tolist() == [1]


def test_a_caller_is_watched_after_a_call_that_shared_nothing():
    def twin(x):
        torch._dynamo.graph_break()
        return nd.convert(nd.asarray(x), "torch")

    def f(source, x):
        twin(source).add_(1)
        return x * 2

    compiled, x = torch.compile(f, backend="aot_eager"), torch.ones(2)
    assert compiled(torch.ones(2), x).tolist() == [2, 2]
    assert compiled(x, x).tolist() == [4, 4]


def test_a_copy_only_breaks_the_graph():
    def f(x):
        array = nd.convert(x.sin(), "numpy", copy=True)
        return x.cos() + torch.from_numpy(array)

    backend, x = CompileCounterWithBackend("eager"), torch.ones(2)
    assert torch.equal(torch.compile(f, backend=backend)(x), x.sin() + x.cos())
    assert backend.frame_count == 2
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=r"only convert\(\) of a tensor or ndarray to torch"):
        torch.compile(f, backend="eager", fullgraph=True)(x)


def read_only(table):
    view = table.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("first_writable", [False, True])
@pytest.mark.parametrize(
    "exchange",
    [
        lambda x: nd.convert(x, "torch"),
        lambda x: nd.convert(x[:], "torch"),
        lambda x: nd.convert(nd.asarray(x), "torch"),
        lambda x: nd.convert_tree([x], "torch")[0],
    ],
)
def test_a_read_only_source_is_spared(exchange, first_writable):
    compiled, table = torch.compile(lambda x: exchange(x).add_(1), backend="aot_eager"), np.ones(2)
    if first_writable:
        compiled(np.ones(2))
    source = read_only(table)
    assert compiled(source).tolist() == [2, 2]
    assert (table.tolist(), source.flags.writeable) == ([1, 1], False)


def test_so_is_one_that_cannot_be_made_writable():
    try:
        torch.compile(lambda x: x + 1, backend="eager")(np.frombuffer(bytes(2), np.uint8))
    except AssertionError:
        pytest.skip("this torch's compiler fails on any such array")
    compiled = torch.compile(lambda x: nd.convert(x, "torch").add_(1), backend="aot_eager")
    assert compiled(np.frombuffer(bytes(2), np.uint8)).tolist() == [1, 1]


@pytest.mark.parametrize("registered", [None, False, True])
def test_a_write_to_an_ndarray_is_made_or_refused_as_it_is_eagerly(define, registered):
    put = define("put(Tensor x, Tensor(a!) out) -> ()", lambda x, out: np.copyto(out, x))
    if registered:
        put.register_torch()

    def f(out, x):
        return nd.copyto(out[::-1], x) if registered is None else put(x, out[::-1])

    compiled, out = torch.compile(f, backend="aot_eager"), np.zeros(2, np.float32)
    with pytest.raises(ValueError, match="read-only"):
        compiled(read_only(out), torch.ones(2))
    torch.compiler.reset()
    compiled(out, torch.tensor([1.0, 2.0]))
    assert out.tolist() == [2, 1]


@pytest.mark.parametrize("name", ["convert", "asarray", "from_dlpack"])
def test_they_are_still_built_in_functions(name):
    function = getattr(nd, name)
    assert inspect.isbuiltin(function)
    assert (function.__name__, function.__module__) == (name, "ndport")
    assert "copy" in inspect.signature(function).parameters
    assert function.__doc__.startswith(("An NDArray", "`x` as another"))
    assert pickle.loads(pickle.dumps(function)) is function
