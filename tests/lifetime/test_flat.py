"""A million exchanges on each route that needs only NumPy, failing ones included."""

import pickle
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import ndport as nd
from dlpack_structs import Only
from lifetime.flatness import FEWER, MILLION, drift, failing
from lifetime.library import native
from lifetime.routes import VERSIONED, WithCapsule, WithInterface, WithTable

source = np.arange(4, dtype="float32")
brain = source.astype(ml_dtypes.bfloat16)
swapped = source.astype(">f4")
strings = np.array(["a"])
masked = np.ma.masked_array(source)
memory = bytearray(16)
array = nd.zeros(4)
frozen = array.broadcast_to((2, 4))
capsule = array.__dlpack__(**VERSIONED)
used = array.__dlpack__(**VERSIONED)
nd.from_dlpack(used)
good, bad = partial(native.produce, 4), partial(native.produce, -1)
producer, tabled = WithCapsule(good), WithTable(good)
interface = WithInterface(source)
WATCHED = [source, source.dtype, brain, brain.dtype, swapped, strings, masked, memory, array]
WATCHED += [frozen, capsule, used, producer, tabled, interface, BufferError]


def refuse(tensor):
    native.release(tensor)
    raise RuntimeError


QUICK = {
    "numpy in": partial(nd.from_dlpack, source),
    "ml_dtypes in": partial(nd.asarray, brain),
    "numpy out": partial(nd.convert, array, "numpy"),
    "itself": partial(nd.from_dlpack, array),
    "capsule in": lambda: nd.from_dlpack(native.capsule(good())),
    "capsule out": partial(np.from_dlpack, array),
    "legacy capsule": lambda: nd.from_dlpack(array.__dlpack__()),
    "unconsumed capsule": partial(array.__dlpack__, **VERSIONED),
    "producer": partial(nd.from_dlpack, producer),
    "their table in": partial(nd.from_dlpack, tabled),
    "our table": lambda: native.give_to_table(nd.NDArray, native.take_from_table(array)),
    "buffer in": partial(nd.asarray, memory),
    "buffer out": partial(memoryview, array),
    "from_pointer": partial(nd.from_pointer, 64, 4, nd.float32, owner=source, deleter=int),
    "copy": partial(nd.asarray, swapped),
    "copyto": partial(nd.copyto, array, source),
    "queued": lambda: native.release_without_gil(native.take_from_table(nd.from_dlpack(source))),
    "malformed to our table": failing(BufferError, lambda: native.give_to_table(nd.NDArray, bad())),
    "used capsule": failing(ValueError, nd.from_dlpack, used),
}
SLOW = {
    "from_buffer": partial(nd.from_buffer, memory, 4, nd.float32),
    "malformed producer": failing(BufferError, nd.from_dlpack, WithCapsule(bad)),
    "malformed table": failing(BufferError, nd.from_dlpack, WithTable(bad)),
    "malformed capsule": failing(BufferError, lambda: nd.from_dlpack(native.capsule(bad()))),
    "refused capsule": failing(ValueError, nd.from_dlpack, capsule, require_alignment=1 << 40),
    "copy refused": failing(nd.CopyRequiredError, nd.asarray, swapped, copy=False),
    "legacy refused": failing(BufferError, frozen.__dlpack__),
    "numpy's __dlpack__": partial(nd.from_dlpack, Only(source)),
    "array interface": partial(nd.asarray, interface),
    "sequence": partial(nd.asarray, [source, [1, 2, 3, 4]]),
    "pickle": lambda: pickle.loads(pickle.dumps(array, 5)),
    "C API": lambda: native.release(native.take_from_api(source)),
    "their table refuses": failing(RuntimeError, nd.convert, source, WithTable),
    "no dtype": failing(BufferError, nd.from_dlpack, strings),
    "masked": failing(BufferError, nd.asarray, masked),
    "no array": failing(AttributeError, nd.from_dlpack, memory),
    "cast refused": failing(TypeError, nd.asarray, producer, dtype="int8"),
    "cast overflows": failing(OverflowError, nd.asarray, [300], dtype="int8"),
    "copyto refused": failing(ValueError, nd.copyto, producer, frozen),
    "buffer refused": failing(BufferError, memoryview, nd.asarray(brain)),
    "buffer too short": failing(ValueError, nd.from_buffer, memory, 5, nd.float32),
    "view refused": failing(IndexError, array.__getitem__, 4),
}


@pytest.mark.counts_memory
@pytest.mark.parametrize("route", QUICK | SLOW)
def test_a_route_leaves_nothing_behind(route, monkeypatch):
    monkeypatch.setattr(native, "receive", refuse, raising=False)
    holders = array.use_count
    assert drift((QUICK | SLOW)[route], MILLION if route in QUICK else FEWER, *WATCHED) == {}
    assert array.use_count == holders


@pytest.mark.counts_memory
def test_each_kind_of_leak_would_be_seen():
    tensors, kept = [], []
    moved = drift(lambda: tensors.append(good()) or kept.append(memory), 10_000, memory)
    for tensor in tensors:
        native.release(tensor)
    assert len(moved) == 4
