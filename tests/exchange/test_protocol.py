"""DLPack itself: what we accept from any producer, and what we export."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import ndport as nd
from dlpack_structs import IS_COPIED, PADDED, READ_ONLY, Producer, capsule_name, peek
from dtype_names import sample


def versioned(array, **keywords):
    return peek(array.__dlpack__(max_version=(1, 3), **keywords))


def test_null_strides_mean_c_order_and_the_offset_is_folded_in():
    producer = Producer((2, 3), byte_offset=8)
    ours = nd.from_dlpack(producer)
    assert ours.tolist() == [[2, 3, 4], [5, 6, 7]]
    tensor = versioned(ours).tensor
    assert (tensor.data, tensor.byte_offset) == (producer.address + 8, 0)
    assert tensor.strides[:2] == [3, 1]
    del ours, tensor
    assert producer.deleted == 1


def test_a_scalar_with_no_shape_and_no_deleter_is_accepted():
    producer = Producer(None, deleter=False, byte_offset=4)
    ours = nd.from_dlpack(producer)
    export = versioned(ours)
    assert ours.item() == 1
    assert export.deleter
    assert export.tensor.strides
    del ours, export


def test_a_handle_keeps_its_offset():
    producer = Producer((4,), device_type=4, byte_offset=8)
    tensor = versioned(nd.from_dlpack(producer)[1:]).tensor
    assert (tensor.data, tensor.byte_offset) == (producer.address, 12)
    del tensor


@pytest.mark.parametrize("device_type", [3, 11])
def test_pinned_memory_is_readable_and_keeps_its_device_type(device_type):
    producer = Producer((3,), device_type=device_type)
    ours = nd.from_dlpack(producer)
    assert ours.__dlpack_device__() == (device_type, 0)
    assert ours.tolist() == nd.convert(ours, "numpy", copy=False).tolist() == [0, 1, 2]
    assert nd.from_dlpack(ours, device="cpu", copy=False).data_ptr == producer.address
    del ours


def test_an_unknown_device_is_carried_and_never_read():
    producer = Producer(device_type=77, device_id=2, data=16)
    ours = nd.from_dlpack(producer)
    assert versioned(ours.T).tensor.device_type == 77
    assert "device77:2" in repr(ours)
    for read in (ours.tolist, ours.clone, lambda: memoryview(ours), lambda: np.asarray(ours)):  # noqa: F821
        with pytest.raises(BufferError, match="device77:2"):
            read()
    del ours


def test_the_producer_is_asked_to_move_from_a_device_without_a_driver():
    there, here = Producer((2,), device_type=8, data=16), Producer((2,), flags=IS_COPIED)
    mover = SimpleNamespace(
        __dlpack__=lambda dl_device=None, **_: (
            here if dl_device == (1, 0) else there
        ).__dlpack__(),
        __dlpack_device__=there.__dlpack_device__,
    )
    assert nd.from_dlpack(mover, device="cpu").tolist() == [0, 1]
    assert (there.deleted, here.deleted) == (1, 1)
    with pytest.raises(nd.CopyRequiredError):
        nd.asarray(mover, device="cpu", copy=False)
    with pytest.raises(BufferError, match="metal"):
        nd.asarray(there, device="cpu")


def test_a_legacy_capsule_is_read_only_yet_may_be_legacy_again():
    ours = nd.from_dlpack(np.ones(3).__dlpack__())
    assert ours.readonly
    assert capsule_name(ours[1:].__dlpack__()) == b"dltensor"
    assert not nd.from_dlpack(np.ones(3).__dlpack__(), assume_writable=True).readonly


def test_a_producer_that_predates_max_version_is_asked_again():
    old = SimpleNamespace(__dlpack__=lambda stream=None: np.ones(2).__dlpack__())
    assert nd.from_dlpack(old).tolist() == [1, 1]


def test_a_producers_own_error_comes_through():
    class Failing:
        def __dlpack__(self, **keywords):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        nd.asarray(Failing())
    with pytest.raises(TypeError, match="expected a capsule"):
        nd.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: 3))


def test_other_read_only_memory_goes_to_a_legacy_consumer_only_as_a_copy():
    ours = nd.asarray(b"abc")
    with pytest.raises(BufferError, match="read-only"):
        ours.__dlpack__()
    assert peek(ours.__dlpack__(copy=True)).tensor.data != ours.data_ptr
    assert versioned(ours).flags == READ_ONLY
    assert versioned(ours, copy=True).flags == IS_COPIED


def test_padded_data_is_flagged_or_packed():
    ours = nd.asarray(sample("int4"))
    assert versioned(ours).flags == PADDED
    with pytest.raises(BufferError, match="padded"):
        ours.__dlpack__()
    assert nd.from_dlpack(ours.__dlpack__(copy=True)).tolist() == sample("int8").tolist()


@pytest.mark.parametrize(
    ("max_version", "name"),
    [
        (None, b"dltensor"),
        ((0, 8), b"dltensor"),
        ((1, 0), b"dltensor_versioned"),
        ((2, 0), b"dltensor_versioned"),
    ],
)
def test_max_version_picks_the_form(max_version, name):
    assert capsule_name(nd.ones(2).__dlpack__(max_version=max_version)) == name


def test_export_keywords():
    ours = nd.ones(2)
    export = versioned(ours, stream=None, dl_device=(1, 0), copy=False)
    assert (export.major, export.minor, export.tensor.data) == (1, 3, ours.data_ptr)
    with pytest.raises(ValueError, match="stream"):
        ours.__dlpack__(stream=1)
    with pytest.raises(nd.CopyRequiredError, match="device"):
        ours.__dlpack__(dl_device=(7, 0), copy=False)
    with pytest.raises(BufferError, match="vulkan"):
        ours.__dlpack__(dl_device=(7, 0))
    with pytest.raises(TypeError, match="max_version"):
        ours.__dlpack__(max_version=1)
    with pytest.raises(TypeError, match="unexpected keyword"):
        ours.__dlpack__(max_version=(1, 0), other=None)


def test_use_count_follows_views_and_exports():
    ours = nd.ones(4)
    held = [ours[1:], ours.__dlpack__(), np.from_dlpack(ours), memoryview(ours)]
    assert ours.use_count == 5
    held.clear()
    assert ours.use_count == 1


def test_a_capsule_is_consumed_once():
    capsule = nd.ones(2).__dlpack__(max_version=(1, 0))
    nd.from_dlpack(capsule)
    with pytest.raises(ValueError, match="already been consumed"):
        nd.from_dlpack(capsule)
    with pytest.raises(ValueError, match="named"):
        nd.from_dlpack(nd.NDArray.__dlpack_c_exchange_api__)


@pytest.mark.parametrize(
    "refusal",
    [
        lambda capsule: nd.from_dlpack(capsule, require_contiguous=True),
        lambda capsule: nd.from_dlpack(capsule, require_alignment=64),
        lambda capsule: nd.from_dlpack(capsule, stream=5),
        lambda capsule: nd.asarray(capsule, dtype="float64", copy=False),
    ],
)
def test_a_refused_capsule_stays_unconsumed(refusal):
    capsule = nd.asarray([0, 1, 2, 3], dtype="float32")[1::2].__dlpack__(max_version=(1, 0))
    with pytest.raises(ValueError, match="contiguous|align|stream|copy"):
        refusal(capsule)
    assert nd.from_dlpack(capsule).tolist() == [1, 3]


def test_a_capsule_that_is_copied_is_consumed():
    producer = Producer()
    ours = nd.from_dlpack(producer.__dlpack__(), copy=True)
    assert (producer.deleted, ours.tolist()) == (1, [[0, 1, 2], [3, 4, 5]])


def test_a_producers_copy_counts_as_a_copy():
    producer = Producer(flags=IS_COPIED)
    with pytest.raises(nd.CopyRequiredError, match="producer"):
        nd.from_dlpack(producer, copy=False)
    with pytest.raises(BufferError, match="lost"):
        nd.copyto(producer, 1.0)
    assert producer.deleted == 2


def test_lanes_are_carried_and_refused_by_numpy():
    producer = Producer((2,), lanes=4)
    ours = nd.from_dlpack(producer)
    assert (str(ours.dtype), ours.nbytes) == ("float32_x4", 32)
    assert ours.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(BufferError, match=r"view\('float32'\)"):
        nd.convert(ours, "numpy")
    del ours


def test_weak_references():
    ours = nd.ones(2)
    view, reference = ours[:], weakref.ref(ours)
    assert reference() is ours
    del ours
    assert reference() is None
    assert view.tolist() == [1, 1]
