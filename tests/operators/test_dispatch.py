"""Keys, the order of lookup, layers, and registrations."""

import gc
import pickle
import threading
import warnings
import weakref

import numpy as np
import pytest

import ndport as nd
from ndport import DispatchKey, DispatchKeySet
from ndport.testing import assert_no_kernel, assert_no_op, dummy_tensor

X = np.arange(4, dtype=np.float32)


def says(word):
    return lambda *args: word


def wraps(word):
    return lambda op, keys, args: f"{word}({op.redispatch(keys, *args)})"


@pytest.fixture
def which(lib):
    op = lib.define("which(Tensor? x=None, Tensor[] more=[], *, Device? device=None) -> str")
    for key in ("CPU", "CUDA", "Meta"):
        lib.impl("which", key, lambda *args, device, key=key: key)
    return op


def test_keys_are_ordered_and_named(low, high):
    assert DispatchKey.CPU < DispatchKey.CUDA < DispatchKey.Meta < DispatchKey.Autograd < low < high
    assert DispatchKey("Low") is DispatchKey.new("Low") is pickle.loads(pickle.dumps(low)) is low
    with pytest.raises(ValueError, match="no dispatch key 'cpu'; expected one of CPU, CUDA"):
        DispatchKey("cpu")
    with pytest.raises(ValueError, match="built-in"):
        DispatchKey.new("Meta")
    with pytest.raises(ValueError, match="identifier"):
        DispatchKey.new("")
    with pytest.raises(TypeError, match="key is int"):
        DispatchKey(1)


def test_running_out_of_layers_names_the_limit(run_python):
    done = run_python("""
        import ndport as nd
        keys = [nd.DispatchKey.new(f"K{i}") for i in range(31)]
        try:
            nd.DispatchKey.new("OneMore")
        except RuntimeError as error:
            print(error, nd.DispatchKey.new("K30") is keys[-1])
    """)
    assert "limit is 31 layers in a process True" in done.stdout


def test_key_sets(low, high):
    keys = DispatchKeySet(high, ["CPU", low])
    assert list(keys) == [DispatchKey.CPU, low, high]
    assert (len(keys), keys.highest(), DispatchKeySet().highest()) == (3, high, None)
    assert "Low" in keys
    assert "CUDA" not in keys
    assert keys - high == low | "CPU"
    assert keys & ["Low", "CUDA"] == DispatchKeySet(low)
    assert {keys: 1}[pickle.loads(pickle.dumps(keys))] == 1


def test_the_backend_follows_the_tensors_then_the_device(which):
    assert which() == which(X) == which(X, device="cuda") == which(device="cuda_host") == "CPU"
    assert which(dummy_tensor("CUDA")) == which(None, [dummy_tensor("CUDA")]) == "CUDA"
    assert which(device="cuda") == which(device="cuda_managed") == "CUDA"
    assert which(X, [nd.placeholder((1,), "int8")]) == "Meta"


def test_tensors_on_two_devices(which):
    second = nd.from_pointer(0, (0,), "int8", device="rocm:1")
    with pytest.raises(ValueError, match=r"more\[1\] is on rocm:1, but x is on cpu"):
        which(X, [X, second])
    with pytest.raises(ValueError, match="is on rocm:1, but x is on rocm:0"):
        which(dummy_tensor("ROCm"), [second])


def test_a_missing_backend_lists_the_keys_that_have_kernels(which):
    with pytest.raises(NotImplementedError, match="for Vulkan; keys with kernels: CPU, CUDA, Meta"):
        which(dummy_tensor("Vulkan"))


def test_kernel_then_catch_all_then_fallback(lib):
    op = lib.define("f(Tensor x) -> str")
    x = dummy_tensor("Metal")
    with nd.register_fallback("Metal", lambda op, keys, args: f"{op.name} {len(args)}"):
        assert op(x) == "mine::f 1"
        with lib.impl("f", None, says("any")):
            with lib.impl("f", "Metal", says("own")):
                assert (op(x), op(X)) == ("own", "any")
            assert op(x) == "any"
            with pytest.raises(NotImplementedError, match="register a Meta kernel"):
                op(dummy_tensor("Meta"))
        assert op(x) == "mine::f 1"
    with pytest.raises(NotImplementedError, match="keys with kernels: none"):
        op(x)


def test_meta_gives_declared_results_as_placeholders(native):
    result = native.gather(nd.placeholder((2, 3), "int8", device="rocm:1"))
    assert (result.has_storage, result.shape, result.dtype) == (False, (2, 3), nd.int8)
    assert result.device == nd.Device("rocm:1")
    with nd.include_keys("Meta"):
        assert not native.scale(X).has_storage
    with pytest.raises(TypeError, match="expected float32"):
        native.scale(nd.placeholder((2,), "int8"))


def test_a_native_kernel_gets_only_storage_on_its_device(native):
    elsewhere = nd.from_pointer(4096, (4,), "float32", device="rocm:0")
    absent = nd.placeholder((4,), "float32")
    for op in (native.address, native.anywhere):
        with pytest.raises(ValueError, match="the CPU kernel cannot take x, which is on rocm:0"):
            op.call_with_key("CPU", elsewhere)
        with pytest.raises(ValueError, match="on rocm:0"):
            op.redispatch("CPU", elsewhere)
        with pytest.raises(BufferError, match="cannot take a placeholder"):
            op.call_with_key("CPU", absent)
        with nd.exclude_keys("Meta"), pytest.raises(BufferError, match="placeholder"):
            op(absent)
    with nd.include_keys("CUDA"), pytest.raises(ValueError, match="CUDA kernel cannot take x"):
        native.anywhere(X)
    assert native.anywhere(elsewhere) == 4096


def test_layers_run_from_the_highest(lib, which, low, high):
    x = nd.asarray(X).with_keys([low, high])
    assert which(x) == "CPU"
    lib.impl("which", low, wraps("low"))
    with nd.register_fallback(high, wraps("high")):
        assert which(x) == which(X, [x[1:]]) == "high(low(CPU))"
        assert which(X) == which(x.with_keys([])) == "CPU"
        assert which.call_with_key(low, x) == which.call_with_key(low, X) == "low(CPU)"
        assert which.call_with_key(high, x) == "high(low(CPU))"
        assert which.redispatch(high | "CUDA", x) == "high(CUDA)"
        with pytest.raises(NotImplementedError, match="an empty set of keys"):
            which.redispatch(high, x)
        with lib.impl("which", high, nd.FALLTHROUGH):
            assert which(x) == "low(CPU)"


def test_only_layers_can_be_carried():
    with pytest.raises(ValueError, match="only layer keys, not CUDA"):
        nd.ones(1).with_keys("CUDA")


def test_thread_keys_nest_and_stay_on_their_thread(lib, which, low):
    lib.impl("which", low, wraps("low"))
    block, seen = nd.include_keys(low), []
    with block:
        with block, nd.exclude_keys(low):
            assert which(dummy_tensor(low)) == "CPU"
            assert which.redispatch(low | "CPU") == "low(CPU)"
        assert which() == "low(CPU)"
        thread = threading.Thread(target=lambda: seen.append(which()))
        thread.start()
        thread.join()
    with pytest.raises(ZeroDivisionError), block:
        seen.append(1 / 0)
    assert [*seen, which()] == ["CPU", "CPU"]


def test_a_layer_over_a_native_kernel_keeps_the_callers_type(native, low):
    def doubled(op, keys, args):
        return op.redispatch(keys, args[0], 2 * args[1])

    with nd.register_fallback(low, doubled), nd.include_keys(low, "NativeLayer"):
        result = native.scale(X, 3)
        with pytest.raises(ValueError, match=r"^native::scale: k must not be zero$"):
            native.scale(X, 0)
    assert (type(result), result.tolist()) == (np.ndarray, [0, 6, 12, 18])


def test_a_layer_may_return_the_list_from_call_boxed(native, low):
    def boxed(op, keys, args):
        with nd.exclude_keys(low):
            return op.call_boxed(args)

    x = X.copy()
    with nd.register_fallback(low, boxed), nd.include_keys(low):
        assert native.nop(x, x, x) is None
        assert native.scale(x).tolist() == [0, 2, 4, 6]
        assert native.fill_(x, 1) is x
    assert x.tolist() == [1] * 4


def test_a_layer_that_calls_itself_is_a_recursion_error(native, low):
    with (
        nd.register_fallback(low, lambda op, keys, args: op.call_boxed(args)),
        nd.include_keys(low),
        pytest.raises(RecursionError, match="redispatch"),
    ):
        native.echo_list([X])


@pytest.mark.parametrize("kibibytes", [256, 1024])
def test_recursion_on_a_small_stack_is_an_error_too(run_python, kibibytes):
    done = run_python(f"""
        import threading, ndport as nd
        lib = nd.Library("mine")
        op = lib.define("f(Tensor[] xs) -> ()")
        lib.impl("f", "CPU", lambda xs: op(xs))
        threading.stack_size({kibibytes} << 10)
        threading.Thread(target=op, args=([nd.ones(1)],)).start()
    """)
    assert "RecursionError: mine::f" in done.stderr


def test_autograd_refuses_without_a_kernel(lib, which):
    with pytest.raises(BufferError, match="requires grad"):
        which(dummy_tensor("Autograd"))
    lib.impl("which", "Autograd", wraps("grad"))
    assert which(dummy_tensor("Autograd", "CUDA")) == "grad(CUDA)"


def test_the_newest_registration_wins_until_it_is_removed(lib, which):
    with pytest.warns(UserWarning, match="CPU kernel of mine::which overrides") as caught:
        older, newer = [lib.impl("which", "CPU", lambda *a, device, w=w: w) for w in "ab"]
    assert caught[0].filename == __file__
    assert which() == "b"
    older.remove()
    assert which() == "b"
    newer.remove()
    newer.remove()
    assert which() == "CPU"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UserWarning):
            lib.impl("which", "CPU", says("c"))
    assert which() == "CPU"


def test_closing_a_library_removes_all_that_it_added(native):
    with nd.Library("mine") as lib:
        op = lib.define("f() -> str")

        @lib.impl("f", "CPU")
        def kernel():
            return "f"

        lib.impl("native::scale", "CUDA", says(None))
        assert nd.ops.mine.f() == kernel() == "f"
        alive = weakref.ref(kernel)
        del kernel
    gc.collect()
    assert alive() is None
    assert not hasattr(nd.ops, "mine")
    assert_no_op("mine::f")
    assert_no_kernel(native.scale, "CUDA")
    with pytest.raises(NotImplementedError, match="library was closed"):
        op()
    with pytest.raises(RuntimeError, match="closed"):
        lib.define("g() -> ()")


def test_a_name_is_defined_once_unless_the_namespace_is_replaced(lib, define):
    old = define("f() -> str", says("old"))
    with pytest.raises(
        ValueError, match=r"already defined, as f\(\) -> str; give this one an over"
    ):
        lib.define("f(int a) -> ()")
    with nd.Library("mine") as second, pytest.raises(ValueError, match="replace=True"):
        second.define("f() -> ()")
    with nd.Library("mine", replace=True) as second:
        new = second.define("f() -> ()")
        assert old() == "old"
        lib.close()
        assert nd.ops.mine.f is new


def test_fallbacks_come_and_go_for_an_operator_that_was_replaced(lib, which, low):
    with nd.register_fallback(low, wraps("early")), nd.include_keys(low):
        nd.Library("mine", replace=True)
        assert which(X) == "early(CPU)"
    with nd.include_keys(low):
        assert which(X) == "CPU"
        with nd.register_fallback(low, nd.FALLTHROUGH):
            assert which(X) == "CPU"
        with nd.register_fallback(low, wraps("late")), nd.register_fallback("Metal", says("any")):
            assert (which(X), which(dummy_tensor("Metal"))) == ("late(CPU)", "late(any)")
    with pytest.raises(NotImplementedError, match="no kernel for Metal"):
        which(dummy_tensor("Metal"))


def test_overloads_are_picked_by_name(define):
    define("f.one(int a) -> str", says("one"))
    assert nd.ops.mine.f.one(1) == "one"
    with pytest.raises(TypeError, match="mine::f: one> is not an operator"):
        nd.ops.mine.f(1)
    plain = define("f() -> str", says("plain"))
    assert nd.ops.mine.f is plain.default is plain
    assert plain.one is nd.find_op("mine::f.one")
    with pytest.raises(AttributeError, match="no attribute or overload 'two'"):
        _ = plain.two
    with pytest.raises(AttributeError, match="no operator mine::g; there are: f"):
        _ = nd.ops.mine.g


def test_bad_registrations(lib, which):
    with pytest.raises(ValueError, match="mine::absent, which is not defined"):
        lib.impl("absent", "CPU", print)
    with pytest.raises(TypeError, match="kernel is NoneType"):
        lib.impl("which", "CPU", None)
    with pytest.raises(TypeError, match="key is NoneType"):
        nd.register_fallback(None, print)
    with pytest.raises(ValueError, match="identifier"):
        nd.Library("a::b")


def test_the_testing_assertions_can_fail(which):
    with pytest.raises(AssertionError, match="expected no operator mine::which"):
        assert_no_op("mine::which")
    with pytest.raises(AssertionError, match="no CPU kernel"):
        assert_no_kernel("mine::which", "CPU")
    with pytest.raises(AssertionError, match="not defined"):
        assert_no_kernel("mine::misspelt", "CPU")
    assert_no_kernel(which, None)
    with pytest.raises(ValueError, match="one device"):
        dummy_tensor("CPU", "CUDA")
