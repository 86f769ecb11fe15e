"""nd.profile(): calls, time and copies."""

import threading
import time

import numpy as np
import pytest

import ndport as nd

X = np.arange(4, dtype=np.float32)


def counts(profile):
    return {name: row.calls for name, row in profile.operators.items()}


def test_it_counts_and_times_calls_nested_ones_too(native, define):
    slow = define("slow(Tensor x) -> Tensor", lambda x: time.sleep(0.01) or native.scale(x))
    with nd.profile() as outer:
        assert native.scale(X).tolist() == [0, 2, 4, 6]
        with nd.profile() as inner:
            assert type(slow(X)) is np.ndarray
        with pytest.raises(ValueError, match=r"^native::scale: k must not be zero$"):
            native.scale(X, 0)
    native.scale(X)
    assert counts(outer) == {"native::scale": 3, "mine::slow": 1}
    assert counts(inner) == {"native::scale": 1, "mine::slow": 1}
    assert outer.operators["mine::slow"].seconds >= 0.01
    assert str(outer).splitlines()[1].split()[:2] == ["mine::slow", "1"]


def test_it_is_a_layer_above_the_others(native, low):
    seen = []

    def layer(op, keys, args):
        seen.append(list(keys))
        return op.redispatch(keys, *args)

    with nd.profile() as p, nd.register_fallback(low, layer), nd.include_keys(low):
        native.scale(X)
        with nd.exclude_keys("Profile"):
            native.scale(X)
    assert counts(p) == {"native::scale": 1}
    assert seen == [[nd.DispatchKey.CPU]] * 2


def test_it_reports_each_copy_with_its_reason():
    with nd.profile() as p:
        nd.asarray(X)
        nd.asarray(X[::2], order="C")
        nd.convert(X, "numpy", dtype="float64")
    nd.asarray(X, copy=True)
    assert [(c.shape, c.dtype, c.nbytes) for c in p.copies] == [
        ((2,), nd.float32, 8),
        ((4,), nd.float64, 32),
    ]
    assert "contiguous" in p.copies[0].reason
    assert "dtype" in p.copies[1].reason
    assert p.copies[0].reason in str(p)


def test_it_sees_only_its_own_thread(native):
    errors = []

    def work():
        nd.asarray(native.scale(X), copy=True)
        try:
            p.__exit__()
        except RuntimeError as error:
            errors.append(str(error))

    with nd.profile() as p:
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        with pytest.raises(RuntimeError, match="already running"), p:
            pass
    assert (p.operators, p.copies) == ({}, [])
    assert errors == ["a profile must end once, on the thread that began it"]
