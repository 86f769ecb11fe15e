"""copy and pickle."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import ndport as nd
from dtype_names import ALL, SUB_BYTE, sample

FIELDS = ("shape", "dtype", "dim_order", "dynamism", "is_padded", "has_storage", "device")


def assert_alike(found, expected):
    for field in FIELDS:
        assert getattr(found, field) == getattr(expected, field), field
    assert not found.has_storage or found.tolist() == expected.tolist()


def assortment():
    """What format_1.pickle holds. Stored pickles are permanent, so this list only grows."""
    shrunk = nd.ones((3, 4), "int16")
    shrunk.resize((1, 2))
    return [
        *(nd.asarray(sample(name)) for name in ALL),
        *(nd.asarray(sample(name, (3, 3))).astype(name) for name in SUB_BYTE),
        nd.asarray(np.arange(24.0).reshape(2, 3, 4).transpose(2, 0, 1)[::-2]),
        nd.full((1, 2), 3, "float32_x2", dim_order=(1, 0), dynamism="unbounded"),
        nd.ones(2, "complex32"),
        nd.full((), 2.5),
        nd.empty((0, 5)),
        nd.placeholder((2, 3), "int8", device="cuda:1"),
        nd.asarray(b"read-only"),
        shrunk,
    ]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_everything_survives_every_protocol(protocol):
    for array in assortment():
        back = pickle.loads(pickle.dumps(array, protocol))
        assert_alike(back, array)
        assert back.readonly == array.readonly
    back.resize((4, 3))


def test_format_1_still_opens():
    stored = pickle.loads(Path(__file__).with_name("format_1.pickle").read_bytes())
    assert sorted(stored) == [2, 5]
    for arrays in stored.values():
        for found, expected in zip(arrays, assortment(), strict=True):
            assert_alike(found, expected)
            assert found.readonly == expected.readonly


@pytest.mark.parametrize("name", ALL)
def test_protocol_5_passes_the_data_without_a_copy(name):
    shared = nd.asarray(sample(name, (40, 50)).T)
    for array in (shared, shared.astype(name)):
        buffers = []
        stream = pickle.dumps(array, 5, buffer_callback=buffers.append)
        back = pickle.loads(stream, buffers=buffers)
        assert len(stream) < 400
        assert back.data_ptr == array.data_ptr
        assert_alike(back, array)


@pytest.mark.parametrize("move", [bytes, lambda raw: memoryview(bytearray(b"." + raw))[1:]])
def test_a_buffer_that_comes_back_read_only_or_misaligned_is_copied(move):
    buffers = []
    stream = pickle.dumps(nd.ones(4), 5, buffer_callback=buffers.append)
    back = pickle.loads(stream, buffers=[move(buffers[0].raw())])
    assert (back.tolist(), back.readonly, back.is_aligned(4)) == ([1] * 4, False, True)


def test_a_damaged_or_newer_pickle_is_refused():
    restore, (version, fields, data) = nd.ones(4).__reduce_ex__(4)
    with pytest.raises(ValueError, match="15 bytes"):
        restore(version, fields, data[:-1])
    with pytest.raises(ValueError, match="upgrade ndport"):
        restore(version + 1, fields, data)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_have_memory_of_their_own(duplicate):
    for array in assortment():
        copied = duplicate(array)
        assert_alike(copied, array)
        assert copied.data_ptr != array.data_ptr or not array.data_ptr
