"""What an operator call holds, and for how long. Needs only NumPy."""

import builtins
import contextlib
import threading
from functools import partial

import numpy as np
import pytest

import ndport as nd
from lifetime.flatness import drift, failing
from lifetime.library import eventually, isolated, native, together
from lifetime.routes import SHARES, Sources, WithCapsule, WithTable, tensor_of


def define(library, schema, kernel):
    op = library.define(schema)
    library.impl(schema.partition("(")[0], "CPU", kernel)
    return op


@pytest.fixture
def library():
    made = nd.Library("lifetime")
    yield made
    made.close()


ARGUMENTS = [
    *SHARES.values(),
    np.asarray,
    memoryview,
    lambda x: WithCapsule(partial(tensor_of, x)),
    lambda x: WithTable(partial(tensor_of, x)),
]


def test_a_kernel_may_keep_or_return_its_argument(library):
    kept = []
    keep = define(library, "keep(Tensor[] xs) -> ()", kept.extend)
    same = define(library, "same(Tensor x) -> Tensor", lambda x: x)
    for share in ARGUMENTS:
        sources = Sources()
        keep([sources.array(share)])
        kept.append(same(nd.asarray(sources.array(share))))
        assert sources.alive() == 2
        assert [array.tolist() for array in kept] == [[0, 1, 2, 3]] * 2
        kept.clear()
        assert sources.gone()


def test_arguments_outlive_their_list_and_cannot_be_moved(library):
    def kernel(xs):
        del xs[:], given[:]
        assert sources.alive() == len(ARGUMENTS)
        with pytest.raises(BufferError, match="cannot grow"):
            growable.resize(1 << 20)
        with pytest.raises(BufferError):
            memory.extend(bytes(1 << 20))
        return True

    sources, growable, memory = Sources(), nd.empty(4, dynamism="unbounded"), bytearray(4)
    given = [growable, memory, *map(sources.array, ARGUMENTS)]
    assert define(library, "f(Tensor[] xs) -> bool", kernel)(given)
    assert sources.gone()
    growable.resize(1 << 20)


@pytest.mark.counts_memory
def test_calls_leave_nothing_behind_however_they_end(library):
    source, array = np.zeros(4, "float32"), nd.zeros(4)
    good, bad = WithCapsule(partial(native.produce, 4)), WithTable(partial(native.produce, -1))
    many = [source, good, array] * 8
    ends = define(library, "ends(Tensor[] xs) -> (Tensor, Tensor[])", lambda xs: (xs[0], xs[-2:]))
    shaped = define(library, "shaped(Tensor{[n]} x, int k) -> Tensor{[n + k]}", lambda x, k: x)
    raises = define(library, "raises(Tensor(a!) x) -> ()", lambda x: 1 / 0)
    half = define(library, "half(Tensor x) -> (Tensor, Tensor)", lambda x: (x, bad))
    for call in [
        partial(ends, many),
        partial(shaped, good, 0),
        failing(BufferError, ends, [*many, bad]),
        failing(TypeError, shaped, good, "one"),
        failing(ValueError, shaped, good, 1),
        failing(ZeroDivisionError, raises, good),
        failing(BufferError, half, good),
    ]:
        assert drift(call, 5000, source, array, good, bad, many) == {}
        assert array.use_count == 1


@isolated
def test_threads_call_while_others_resize_and_replace_the_kernel():
    library = nd.Library("lifetime")
    op = define(library, "first(Tensor[] xs) -> Tensor", lambda xs: xs[0])
    shared, sources = nd.full(4, 7, "int32", dynamism="unbounded"), Sources()
    layer = nd.DispatchKey.new("Passing")

    def pass_on(op, keys, args):
        return op.redispatch(keys, *args)

    def job(index):
        for step in range(1000):
            if index == 0:
                library.impl("first", layer, pass_on).remove()
            with contextlib.suppress(BufferError):
                shared.resize(4 + step * index)
            arguments = [shared.with_keys(layer) if step % 2 else shared, sources.array()]
            assert nd.ops.lifetime.first(arguments)[3].item() == op(arguments)[0].item() == 7

    together(job)
    assert eventually(lambda: sources.gone() and shared.use_count == 1)


@pytest.mark.parametrize("kibibytes", [256, 1024])
@isolated
def test_a_kernel_that_calls_itself_on_a_small_stack_is_a_recursion_error(kibibytes):
    def call():
        with pytest.raises(RecursionError):
            op(np.zeros(1), [])
        done.set()

    op = define(nd.Library("lifetime"), "f(Tensor x, Tensor[] y) -> ()", lambda x, y: op(x, y))
    done = threading.Event()
    threading.stack_size(kibibytes << 10)
    threading.Thread(target=call).start()
    assert done.wait(30)


@isolated
def test_operators_may_be_called_while_the_interpreter_exits():
    class CallsLate:
        def __del__(self, may_refuse=contextlib.suppress(RuntimeError)):  # noqa: B008
            with may_refuse:
                op(source)

    def call():
        while True:
            op(source)
            running.set()

    op = define(nd.Library("lifetime"), "same(Tensor x) -> Tensor", lambda x: x)
    source, running = nd.zeros(4), threading.Event()
    builtins.late = CallsLate()
    native.release_after_exit([])
    threading.Thread(target=call, daemon=True).start()
    assert running.wait(30)
