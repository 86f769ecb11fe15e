"""Arguments in, results out: binding, conversion and a kernel's failures."""

import copy
import gc
import inspect
import pydoc
import sys
import weakref

import numpy as np
import pytest

import ndport as nd

X = np.arange(4, dtype=np.float32)
ECHOED = (-(2**63), 0.5, True, "é\0z", nd.bfloat16, nd.Device("cpu"), [[1], []], ["a", None])


def test_positions_keywords_and_defaults(native):
    assert type(native.scale(X)) is np.ndarray
    assert native.scale(X).tolist() == [0, 2, 4, 6]
    assert native.scale(X, 3).tolist() == [0, 3, 6, 9]
    assert native.scale(k=-1, x=X).tolist() == [0, -1, -2, -3]
    assert native.scale.__call__(X, **{"".join("k"): 3}).tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((), {}, "missing the argument 'a'"),
        ((X, [], [], "", 1.0), {}, "takes 4 positional arguments, got 5"),
        ((X, [], [], "", 1.0, None), {}, "takes 4 positional arguments, got 6"),
        ((X, [], []), {"a": X}, "got multiple values for the argument 'a'"),
        ((X, [], []), {"z": 1}, "got an unexpected keyword argument 'z'"),
        ((None, [], []), {}, "a is None, expected Tensor"),
        (([1.0], [], []), {}, "a is of type list, expected Tensor"),
        ((X, X, []), {}, r"more is of type numpy.ndarray, expected Tensor\[\]"),
        ((X, [X, 1], []), {}, r"more\[1\] is of type int, expected Tensor"),
        ((X, [], [1, 2.0]), {}, r"sizes\[1\] is of type float, expected int"),
        ((X, [], [True]), {}, r"sizes\[0\] is of type bool, expected int"),
        ((X, [], [], b"s"), {}, "name is of type bytes, expected str"),
        ((X, [], []), {"k": "1"}, "k is of type str, expected float"),
        ((X, [], []), {"k": np.complex64(1j)}, "k is of type numpy.complex64, expected float"),
        ((X, [], []), {"k": np.array(1.0)}, "k is of type numpy.ndarray, expected float"),
    ],
)
def test_a_bad_call_names_the_operator_and_the_argument(native, args, keywords, message):
    with pytest.raises(TypeError, match=f"^native::mixed: {message}"):
        native.mixed(*args, **keywords)


def test_every_type_goes_through_a_native_kernel(native):
    assert native.echo(*ECHOED) == ECHOED


def test_every_type_goes_through_a_python_kernel(native, define):
    assert define(native.echo.schema, lambda *args: args)(*ECHOED) == ECHOED


def test_scalars_of_other_types_are_converted(native):
    got = native.echo(np.int8(3), np.float32(2), np.True_, "", np.int16, "cpu", ((1,),), ())
    assert got == (3, 2.0, True, "", nd.int16, nd.Device("cpu"), [[1]], [])
    assert [type(each) for each in got[:3]] == [int, float, bool]


@pytest.mark.parametrize(
    ("index", "value", "error", "message"),
    [
        (0, 2**63, OverflowError, "i does not fit in int64"),
        (1, 10**400, OverflowError, "f: int too large"),
        (2, 1, TypeError, "b is of type int, expected bool"),
        (4, "float31", (TypeError, ValueError), "t: .*float31"),
        (5, "gpu", ValueError, "d: .*gpu"),
    ],
)
def test_a_bad_scalar_is_refused(native, index, value, error, message):
    with pytest.raises(error, match=f"^native::echo: {message}"):
        native.echo(*ECHOED[:index], value, *ECHOED[index + 1 :])


def test_a_list_of_fixed_length(define):
    op = define("f(int[2] size) -> int", sum)
    assert op((3, 4)) == 7
    with pytest.raises(ValueError, match=r"size has 3 items, expected int\[2\]"):
        op([1, 2, 3])


def test_long_lists_of_tensors_are_shared_and_let_go(native):
    arrays = [None if i % 7 == 0 else np.full(2, i) for i in range(300)]
    before = sys.getrefcount(arrays[200])
    got = native.echo_list(arrays)
    assert all(
        b is None if a is None else np.shares_memory(a, b) for a, b in zip(arrays, got, strict=True)
    )
    del got
    with pytest.raises(TypeError, match=r"xs\[300\]"):
        native.echo_list([*arrays, "no"])
    after = sys.getrefcount(arrays[200])
    assert after == before


def test_sixty_four_arguments_and_results(define):
    names = ", ".join(f"Tensor a{i}" for i in range(64))
    op = define(f"f({names}) -> ({names})", lambda *args: args[::-1])
    assert [int(x) for x in op(*map(np.array, range(64)))] == list(range(63, -1, -1))


def test_results_take_the_kind_of_the_first_tensor(native):
    assert type(native.count_to(3)) is nd.NDArray
    assert type(native.count_to(3, nd.ones(1))) is nd.NDArray
    assert type(native.count_to(3, bytearray(1))) is nd.NDArray
    assert native.count_to(3, X).dtype == np.int32
    assert native.count_to(3, X).tolist() == [0, 1, 2]
    assert [type(x) for x in native.echo_list([None, X, nd.ones(1)])[1:]] == [np.ndarray] * 2


def test_a_result_that_is_a_written_argument_is_that_object(native, define):
    x = np.zeros(3, np.float32)
    assert native.fill_(x, 5) is x
    assert x.tolist() == [5, 5, 5]
    assert define("f(Tensor(a!) x) -> Tensor(a!)", lambda x: x)(x) is x


def test_a_result_that_shares_an_argument_stays_read_only(native):
    assert not native.identity(np.frombuffer(b"abcd", np.uint8)).flags.writeable


def test_a_kernel_can_keep_an_argument(native):
    x = np.arange(3)
    alive = weakref.ref(x)
    assert native.swap_kept(x) is None
    del x
    assert native.swap_kept(None).tolist() == [0, 1, 2]
    nd.asarray(X)  # any entry point finishes the releases that were made without the GIL
    gc.collect()
    assert alive() is None


def test_call_boxed_lists_the_results(native):
    assert native.nop.call_boxed([X, X, X]) == []
    assert [x.tolist() for x in native.scale.call_boxed([X])] == [[0, 2, 4, 6]]
    assert native.echo.call_boxed(ECHOED) == list(ECHOED)
    with pytest.raises(TypeError, match="expected a list"):
        native.scale.call_boxed(X)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (1, ValueError),
        (2, TypeError),
        (3, BufferError),
        (4, MemoryError),
        (5, OverflowError),
        (6, IndexError),
        (7, NotImplementedError),
        (8, RuntimeError),
        (99, RuntimeError),
    ],
)
def test_a_status_becomes_its_exception(native, status, error):
    with pytest.raises(error, match=r"^native::give_status: as asked$") as caught:
        native.give_status(status, True)
    assert caught.type is error


def test_a_kernel_that_breaks_its_schema_is_caught(native):
    with pytest.raises(RuntimeError, match="returned -1 without calling ndp_fail"):
        native.give_status(-1, False)
    with pytest.raises(RuntimeError, match="native::forgets: the kernel did not set the result"):
        native.forgets()
    with pytest.raises(ValueError, match=r"the result has shape \(2,\), expected \[n \+ 1\]"):
        native.lies(2)


def test_a_result_that_cannot_be_allocated(native):
    with pytest.raises(MemoryError, match="native::count_to"):
        native.count_to(2**58)
    with pytest.raises(ValueError, match=r"native::count_to: shape\[0\] is -1"):
        native.count_to(-1)


def test_signature_and_help(native):
    assert str(inspect.signature(native.mixed)) == (
        "(a: 'Tensor', more: 'Tensor[]', sizes: 'int[]', name: 'str' = '', *, k: 'float' = 1.0, "
        "b: 'Tensor?' = None) -> None"
    )
    page = pydoc.plain(pydoc.render_doc(native.scale))
    assert native.scale.schema in page
    assert "Keys with kernels: CPU" in page
    assert nd.Operator.__doc__.startswith("An operator")


def test_an_argument_may_have_a_name_that_python_reserves(define):
    op = define("f(int from, int self, int key) -> int", lambda a, b, c: a - b - c)
    assert op.call_with_key("CPU", **{"from": 9, "self": 2, "key": 1}) == 6
    assert list(inspect.signature(op).parameters) == ["from_", "self", "key"]


def test_an_operator_is_one_object(native):
    assert nd.find_op("native::scale") is nd.ops.native.scale is native.scale
    assert copy.deepcopy([native.scale])[0] is native.scale
    with pytest.raises(TypeError, match="comes from"):
        nd.Operator()
    with pytest.raises(TypeError, match="comes from"):
        nd.Operator.__new__(nd.Operator)
