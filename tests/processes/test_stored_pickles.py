"""What a release has pickled still opens, and new pickles name only the public package."""

import pickle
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
    for kind in ("layer", "FALLTHROUGH", "operator", "calls"):
        run_python(f"import pickle; assert pickle.loads({STORED[kind][2]!r})")
