"""What a release has pickled still opens, and new pickles name only the public package."""

import pickle
import pickletools
from pathlib import Path

import pytest

import ndport as nd
import stored_values

STORED = pickle.loads(Path(__file__).with_name("release_0_1.pickle").read_bytes())


@pytest.fixture(scope="module")
def values():
    with nd.Library("stored") as library:
        yield stored_values.every_kind(library)


@pytest.mark.parametrize("kind", STORED)
def test_what_release_0_1_pickled_opens(kind, values):
    assert STORED[kind]
    for stream in STORED[kind].values():
        assert stored_values.summary(pickle.loads(stream)) == stored_values.summary(values[kind])


def test_a_stored_pickle_opens_before_ndport_is_imported(run_python):
    for kind in ("layer", "FALLTHROUGH", "operator", "calls", "key block", "empty profile"):
        run_python(f"""
            import pickle
            again = pickle.dumps(pickle.loads({STORED[kind][2]!r}))
            assert b"ndport" in again and b"ndport._" not in again, again
        """)


def test_a_new_pickle_opens_before_its_class_is_imported(run_python, values):
    streams = [pickle.dumps(values[kind]) for kind in ("key block", "calls", "copies", "key set")]
    run_python(f"""
        import pickle, sys, ndport
        assert not {{"ndport._ops.keys", "ndport._ops.profile"}} & set(sys.modules)
        assert all(map(pickle.loads, {streams!r}))
    """)


@pytest.mark.parametrize("protocol", [0, 2, pickle.HIGHEST_PROTOCOL])
def test_a_new_pickle_opens_and_names_no_private_module(values, protocol):
    for kind, value in values.items():
        if protocol == 0 and kind in ("calls", "copies"):
            continue  # objects with slots need protocol 2
        stream = pickle.dumps(value, protocol)
        words = [word for _, word, _ in pickletools.genops(stream) if isinstance(word, str)]
        assert not [word for word in words if word.startswith("ndport.") and "._" in word], kind
        assert stored_values.summary(pickle.loads(stream)) == stored_values.summary(value), kind
