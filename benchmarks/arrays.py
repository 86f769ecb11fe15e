"""Making an array, and making a view."""

from collections.abc import Iterator

import numpy as np

import ndport as nd
from harness import Case


def cases() -> Iterator[Case]:
    names = {
        "empty": nd.empty,
        "np_empty": np.empty,
        "ours": nd.zeros((4, 4)),
        "theirs": np.zeros((4, 4), np.float32),
    }
    yield Case("empty((4, 4))", "empty((4, 4))", {"NumPy": "np_empty((4, 4))"}, names, 1)
    yield Case("a.T", "ours.T", {"NumPy": "theirs.T"}, names, 1)
    yield Case("a[1:]", "ours[1:]", {"NumPy": "theirs[1:]"}, names, 1)
