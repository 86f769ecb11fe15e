"""The exchange table: ours and torch's under the same checks, and ndport as a consumer of any."""

import ctypes as c
from pathlib import Path

import numpy as np
import pytest
import torch

import ndport as nd
from compiling import WARNINGS, build_extension
from dlpack_structs import Producer, Versioned, capsule_pointer, new_capsule
from dtype_names import sample

NAME = b"dlpack_exchange_api"


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    source = Path(__file__).with_name("table_checks.c")
    return build_extension(source, tmp_path_factory.mktemp("table"), *WARNINGS)


@pytest.fixture(params=["ndport", "torch"])
def tensor(request):
    return nd.convert(np.arange(6, dtype="f4").reshape(2, 3), request.param)


@pytest.mark.parametrize(
    "check",
    [
        "version",
        "no_null_function",
        "allocator",
        "allocator_error",
        "owning_export",
        "borrowed_view",
        "current_stream",
    ],
)
def test_table(checks, tensor, check):
    assert getattr(checks, check)(tensor) is True


def test_round_trip(checks, tensor):
    back = checks.round_trip(tensor)
    assert type(back) is type(tensor)
    assert nd.asarray(back).data_ptr == nd.asarray(tensor).data_ptr
    assert back.tolist() == tensor.tolist()


def test_our_borrowed_view_refuses_what_it_cannot_say(checks):
    read_only = nd.from_buffer(np.arange(6, dtype="f4").tobytes(), (2, 3), "float32")
    with pytest.raises(BufferError, match="read-only"):
        checks.borrowed_view(read_only)
    with pytest.raises(BufferError, match="padded"):
        checks.borrowed_view(nd.asarray(sample("int4")))
    assert checks.round_trip(read_only).readonly
    with pytest.raises(TypeError, match="NDArray"):
        checks.wrong_object(read_only)


def test_both_spellings_name_one_table():
    address = capsule_pointer(nd.NDArray.__dlpack_c_exchange_api__, NAME)
    assert nd.NDArray.__c_dlpack_exchange_api__ == address


Export = c.PYFUNCTYPE(c.c_int, c.py_object, c.POINTER(c.c_void_p))
Import = c.PYFUNCTYPE(c.c_int, c.POINTER(Versioned), c.POINTER(c.c_void_p))


class Table(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("previous", c.c_void_p),
        ("allocate", c.c_void_p),
        ("export", Export),
        ("import_", Import),
        ("borrow", c.c_void_p),
        ("stream", c.c_void_p),
    )


@Export
def export(producer, out):
    out[0] = c.addressof(producer.managed)
    return 0


@Import
def refuse_and_keep(managed, out):
    return -1


@Import
def refuse_and_delete(managed, out):
    managed[0].deleter(managed)
    return -1


# Tables live as long as the process.
CURRENT = Table(1, 3, export=export, import_=refuse_and_keep)
DELETING = Table(1, 3, export=export, import_=refuse_and_delete)
FUTURE = Table(2, 0, c.addressof(CURRENT))
ONLY_FUTURE = Table(2, 0)
CIRCULAR = Table(2, 0)
CIRCULAR.previous = c.addressof(CIRCULAR)


def capsule(table):
    return new_capsule(c.addressof(table), NAME, None)


def producer_with(**attributes):
    return type("Tabled", (Producer,), attributes)()


@pytest.mark.parametrize(
    "attributes",
    [
        {"__dlpack_c_exchange_api__": capsule(CURRENT)},
        {"__c_dlpack_exchange_api__": capsule(CURRENT)},
        {"__c_dlpack_exchange_api__": c.addressof(CURRENT)},
        {"__dlpack_c_exchange_api__": capsule(FUTURE)},
    ],
)
def test_any_types_table_is_used(attributes):
    producer = producer_with(__dlpack__=None, **attributes)
    assert nd.from_dlpack(producer).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert producer.deleted == 1


@pytest.mark.parametrize("table", [capsule(ONLY_FUTURE), capsule(CIRCULAR), None, "table", 0])
def test_a_table_that_cannot_be_used_leaves_dlpack(table):
    producer = producer_with(__dlpack_c_exchange_api__=table)
    assert nd.from_dlpack(producer).shape == (2, 3)


def test_a_table_on_the_instance_is_ignored():
    producer = Producer()
    producer.__c_dlpack_exchange_api__ = 1 << 20
    assert nd.from_dlpack(producer).shape == (2, 3)


def test_any_type_with_a_table_is_a_target():
    foreign = type(
        "Foreign", (), {"__dlpack_c_exchange_api__": torch.Tensor.__dlpack_c_exchange_api__}
    )
    assert nd.convert(np.arange(3.0)[::-1], foreign).tolist() == [2, 1, 0]


@pytest.mark.parametrize("table", [CURRENT, DELETING])
def test_a_refused_import_is_released_exactly_once(table):
    deleted = []
    memory = np.ones(2)
    ours = nd.from_pointer(memory.ctypes.data, 2, "float64", deleter=deleted.append)
    with pytest.raises(BufferError, match="refused"):
        nd.convert(ours, producer_with(__dlpack_c_exchange_api__=capsule(table)))
    assert (ours.use_count, deleted) == (1, [])
    del ours
    assert deleted == [memory.ctypes.data]
