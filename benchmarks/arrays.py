"""Making an array, from nothing or from a list, and making a view."""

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
    sequences = {
        "100,000 floats": np.arange(1e5).tolist(),
        "100,000 NumPy scalars": list(np.arange(100_000, dtype=np.float32)),
        "10,000 arrays of 4": list(np.ones((10_000, 4), np.float32)),
    }
    for name, values in sequences.items():
        names = {"asarray": nd.asarray, "np_asarray": np.asarray, "values": values}
        peers = {"NumPy": "np_asarray(values)"}
        yield Case(f"asarray(list of {name})", "asarray(values)", peers, names, 0.5)
