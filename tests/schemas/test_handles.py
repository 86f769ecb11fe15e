"""Handles from C, C++, Python and plain C functions."""

import copy
import ctypes
import gc
import pickle
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndport as nd

X = np.float32([1, 2])


def raises(kind, message):
    return pytest.raises(kind, match=re.escape(message))


class State:
    pass


def test_a_handle_is_freed_once_when_its_last_user_goes(native, alive):
    first = native.make(3)
    second = copy.deepcopy([first])[0]
    assert (first.name, first == second, first == native.make(3)) == ("sized::Factor", True, False)
    del first
    assert (native.scale(second, X).tolist(), alive()) == ([3, 6], 1)
    del second
    assert alive() == 0


def test_a_call_in_flight_is_a_user(native, alive):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda k: native.scale(native.make(k), X, 1000).tolist(), range(40))
        assert list(results) == [[k, 2 * k] for k in range(40)]
    assert alive() == 0


def test_anything_but_a_handle_of_that_name_is_refused(native, define):
    with raises(TypeError, "factor is Handle<sized::Other>, expected Handle<sized::Factor>"):
        native.scale(native.make_other(1), X)
    with raises(TypeError, "factor is of type float, expected Handle<sized::Factor>"):
        native.scale(2.0, X)
    with raises(TypeError, "is Handle<sized_in_python::Factor>"):
        native.scale(define("() -> Handle<Factor>", State)(), X)
    with raises(TypeError, "factor holds a Python object, which a native kernel cannot use"):
        native.scale(define("() -> Handle<sized::Factor>", State)(), X)
    with raises(TypeError, "a Handle<sized::Factor> cannot be pickled"):
        pickle.dumps({"plan": native.make(1)})
    with raises(TypeError, "a Handle comes from an operator"):
        nd.Handle()


def test_a_handle_does_not_pass_to_another_version_of_its_library(source):
    text = source.replace("NDP_LIBRARY(sized", "NDP_LIBRARY(versioned")
    old, new = nd.load_inline(text), nd.load_inline(text + "/* rebuilt */")
    assert old.scale(old.make(2), X).tolist() == [2, 4]
    for maker, taker in [(old, new), (new, old)]:
        with raises(TypeError, "factor is of another version of its library"):
            taker.scale(maker.make(2), X)


@pytest.mark.parametrize("make", [State, lambda: [State()], lambda: (State(), 1)])
def test_a_python_kernel_returns_any_object_and_gets_it_back(define, make):
    made = []
    new = define("() -> Handle<State>", lambda: made.append(make()) or made[0])
    same = define(
        "(Handle<State>[] some, Handle<State>? other=None) -> bool",
        lambda some, other: some[0] is made[0] and other is None,
    )
    handle = new()
    with nd.profile():
        assert same([handle])
    held = weakref.ref(made[0] if make is State else made[0][0])
    made.clear()
    assert held() is not None
    del handle
    gc.collect()
    assert held() is None


def test_c_functions_make_take_and_free_one(define, tmp_path):
    libc, pointer = ctypes.CDLL(None), ctypes.c_void_p
    fopen = ctypes.CFUNCTYPE(pointer, ctypes.c_char_p, ctypes.c_char_p)(("fopen", libc))
    fputs = ctypes.CFUNCTYPE(None, ctypes.c_char_p, pointer)(("fputs", libc))
    fclose = ctypes.CFUNCTYPE(None, pointer)(("fclose", libc))
    opening = define("(str path, str mode) -> Handle<File>", nd.c_kernel(fopen, destroy=fclose))
    put = define("(str text, Handle<File> file) -> ()", nd.c_kernel(fputs))
    file = opening(str(tmp_path / "log"), "w")
    put("closed", file)
    assert not (tmp_path / "log").read_text()
    del file
    assert (tmp_path / "log").read_text() == "closed"
    with raises(RuntimeError, "the function returned NULL"):
        opening(str(tmp_path / "absent"), "r")
    with raises(TypeError, "a result that is a handle needs destroy="):
        define("(str path, str mode) -> Handle<File>", nd.c_kernel(fopen))


def test_a_handle_keeps_its_destructor_alive_after_its_library_has_gone():
    freed = []
    make = ctypes.CFUNCTYPE(ctypes.c_void_p)(lambda: 64)
    destroy = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(freed.append)
    held = weakref.ref(destroy)
    with nd.Library("short_lived") as library:
        op = library.define("make() -> Handle<Thing>")
        library.impl("make", "CPU", nd.c_kernel(make, returns=0, destroy=destroy))
        handle = op()
    del library, op, destroy
    gc.collect()
    assert held() is not None
    del handle
    gc.collect()
    assert (freed, held()) == ([64], None)


def test_a_ctypes_pointer_from_python_serves_a_native_kernel(native, define):
    make = define("() -> Handle<sized::Factor>", lambda: ctypes.pointer(ctypes.c_float(4)))
    assert native.scale(make(), X).tolist() == [4, 8]


def test_in_cpp_it_owns_any_object():
    ops = nd.load_inline(
        r"""
        #include <ndport/kernel.hpp>
        using Text = ndp::Handle<std::string>;
        NDP_LIBRARY(texts, lib) {
            ndp_def(lib, "make(str text, int count) -> Handle<Text>[]");
            ndp::impl(lib, "make", NDP_KEY_CPU, [](std::string text, int64_t count) {
                Text made = text.empty() ? Text() : ndp::make_handle<std::string>(text);
                return std::vector<Text>(size_t(count), made);
            });
            ndp_def(lib, "read(Handle<Text>? text) -> str");
            ndp::impl(lib, "read", NDP_KEY_CPU,
                      [](std::optional<Text> text) { return text ? **text : "none"; });
            ndp_def(lib, "misread(Handle<Text> text) -> int");
            ndp::impl(lib, "misread", NDP_KEY_CPU, [](ndp::Handle<int64_t> text) { return *text; });
            ndp_def(lib, "twice(Handle<Text> text) -> str");
            ndp::impl(lib, "twice", NDP_KEY_CPU, [](Text text) {
                const auto read = ndp::Op("texts::read").typed<std::string(std::optional<Text>)>();
                return read.call(text) + read.call(text);
            });
        }""",
        language="c++",
    )
    first, second = ops.make("ab", 2)
    assert (first == second, ops.read(None), ops.twice(first)) == (True, "none", "abab")
    with raises(TypeError, "text: the handle holds another C++ type than the kernel takes"):
        ops.misread(first)
    with raises(ValueError, "the handle is unset"):
        ops.make("", 1)
