"""A malformed tensor is a BufferError that names the field, and its deleter runs exactly once."""

import ctypes
import pickle
import re

import numpy as np
import pytest

import ndport as nd
from dlpack_structs import PADDED, Producer, peek
from lifetime.library import isolated, native
from lifetime.routes import IMPORTS, VERSIONED, WithCapsule, WithTable

MALFORMED = [
    ({"ndim": -1}, "ndim is -1"),
    ({"ndim": -(2**31)}, "ndim is -2147483648"),
    ({"shape": (1,) * 65}, "ndim is 65"),
    ({"ndim": 2**31 - 1}, "ndim is 2147483647"),
    ({"shape": (2, -3)}, "shape[1] is -3"),
    ({"shape": (-1, -1)}, "shape[0] is -1"),
    ({"shape": (0, -(2**63))}, "shape[1] is"),
    ({"shape": (2**32, 2**32)}, "size of shape"),
    ({"shape": (2**61,), "strides": (0,)}, "size of shape"),
    ({"shape": (0, 2**62, 2**62)}, "size of shape"),
    ({"shape": (2**50,), "lanes": 4096}, "size of shape"),
    ({"strides": (2**61, 1)}, "byte span of strides"),
    ({"strides": (-(2**63), 1)}, "byte span of strides"),
    ({"strides": (2**60, -(2**59))}, "byte span of strides"),
    ({"shape": None, "ndim": 2}, "shape is NULL"),
    ({"data": None}, "data is NULL"),
    ({"data": None, "shape": ()}, "data is NULL"),
    ({"data": None, "byte_offset": 8}, "data is NULL"),
    ({"byte_offset": 2**64 - 4}, "byte_offset is"),
    ({"bits": 0}, "dtype.bits is 0"),
    ({"lanes": 0}, "dtype.lanes is 0"),
    ({"code": 19}, "dtype.code is 19"),
    ({"code": 255}, "dtype.code is 255"),
    ({"code": 17, "bits": 8}, "dtype.bits is 8"),
    ({"bits": 24}, "dtype.bits is 24"),
]
ONLY_VERSIONED = [
    ({"major": 2}, "version.major is 2"),
    ({"major": 0}, "version.major is 0"),
    ({"code": 17, "bits": 4, "lanes": 2, "flags": PADDED}, "padded"),
]


def expect_refusals(consume, legacy=False):
    for fields, words in MALFORMED + ([] if legacy else ONLY_VERSIONED):
        producer = Producer(legacy=legacy, **fields)
        with pytest.raises(BufferError, match=re.escape(words)):
            consume(ctypes.addressof(producer.managed))
        assert producer.deleted == 1, (fields, producer.deleted)


@isolated
def test_every_route_refuses():
    for route in ("producer", "their table", "our table"):
        expect_refusals(IMPORTS[route])
    expect_refusals(lambda tensor: nd.from_dlpack(WithCapsule(lambda: tensor, True)), legacy=True)


@pytest.mark.parametrize("legacy", [False, True])
@isolated
def test_a_refused_raw_capsule_still_owns_its_tensor(legacy):
    for fields, words in MALFORMED + ([] if legacy else ONLY_VERSIONED):
        producer = Producer(legacy=legacy, **fields)
        capsule = native.capsule(ctypes.addressof(producer.managed), legacy)
        for consume in (nd.from_dlpack, nd.asarray):
            with pytest.raises(BufferError, match=re.escape(words)):
                consume(capsule)
        assert producer.deleted == 0
        del capsule
        assert producer.deleted == 1


@isolated
def test_every_function_that_reads_an_array_refuses():
    library = nd.Library("malformed")
    op = library.define("take(Tensor x, Tensor[] more) -> ()")
    library.impl("take", "CPU", lambda x, more: None)
    good = np.zeros((2, 3), "float32")
    for function in [
        lambda x: nd.from_dlpack(x, copy=True),
        lambda x: nd.asarray(x, dtype="float64"),
        lambda x: nd.asarray([x]),
        lambda x: nd.convert(x, "numpy"),
        lambda x: nd.copyto(x, good),
        lambda x: nd.copyto(good, x),
        nd.empty_like,
        native.take_from_api,
        lambda x: op(x, []),
        lambda x: op(good, [good, x]),
    ]:
        for kind in (WithCapsule, WithTable):
            expect_refusals(lambda tensor, f=function, kind=kind: f(kind(lambda: tensor)))


@isolated
def test_an_unknown_device_is_carried_and_never_dereferenced():
    host = nd.zeros((2, 3))
    for take in IMPORTS.values():
        producer = Producer(data=8, byte_offset=16, device_type=77, device_id=3)
        array = take(ctypes.addressof(producer.managed))
        assert array.__dlpack_device__() == (77, 3)
        assert "device77:3" in repr(array)
        row = peek(array[1].__dlpack__(**VERSIONED)).tensor
        assert (row.data, row.byte_offset, row.device_type, row.device_id) == (8, 28, 77, 3)
        for read in [
            nd.NDArray.tolist,
            nd.NDArray.clone,
            memoryview,
            pickle.dumps,
            np.asarray,
            lambda a: a.astype("int8"),
            lambda a: a.T.contiguous(),
            lambda a: nd.asarray(a, device="cpu"),
            lambda a: nd.copyto(host, a),
            lambda a: nd.copyto(a, host),
            lambda a: a.__dlpack__(copy=True),
            lambda a: a.__dlpack__(dl_device=(1, 0)),
        ]:
            with pytest.raises(BufferError, match="device77:3"):
                read(array)
        del array, row
        assert producer.deleted == 1


@isolated
def test_an_array_interface_cannot_reach_outside_its_buffer():
    class Interface:
        def __init__(self, **fields):
            self.__array_interface__ = {"data": bytearray(16), "typestr": "<f8", **fields}

    for stride in [9, 16, -8, 2**63 - 9, 2**63 - 8, 2**63 - 3, 2**63 - 1, -(2**63), 3 - 2**63]:
        with pytest.raises(BufferError, match="byte span|the buffer has 16 bytes"):
            nd.asarray(Interface(shape=(2,), strides=(stride,)))
    for offset in [-8, 9, 2**63 - 1]:
        with pytest.raises(BufferError, match="16 bytes"):
            nd.asarray(Interface(shape=(1,), offset=offset))


@isolated
def test_a_producer_that_gives_no_tensor_is_an_error():
    with pytest.raises(BufferError, match="gave no tensor"):
        nd.from_dlpack(WithTable(lambda: 0))
    for kind in (WithCapsule, WithTable):
        with pytest.raises(ZeroDivisionError):
            nd.from_dlpack(kind(lambda: 1 / 0))
    with pytest.raises(ValueError, match="tensor is NULL"):
        native.give_to_table(nd.NDArray, 0)
    with pytest.raises(ValueError, match="named 'dlpack_exchange_api'"):
        nd.from_dlpack(native.table)
