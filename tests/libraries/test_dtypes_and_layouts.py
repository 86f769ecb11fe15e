"""Each library as a source, a target and a caller: right values, or a clear refusal."""

import gc
import weakref

import numpy as np
import pytest

import ndport as nd
from dtype_names import ALL, sample
from libraries.peers import EVERY, peer_named


@pytest.fixture(params=EVERY)
def package(request):
    return request.param


@pytest.fixture
def peer(package):
    return peer_named(package)


def aligned(values, offset=0):
    """A copy that starts `offset` bytes past a multiple of 64."""
    block = np.zeros(values.nbytes + 128, np.uint8)
    start = -block.ctypes.data % 64 + offset
    copy = block[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def read_only(values):
    values = values.view()
    values.flags.writeable = False
    return values


def packed_field(values):
    records = np.zeros(values.shape, [("pad", np.uint8), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


LAYOUTS = {
    "row-major": lambda x: x,
    "vector": lambda x: x[1, 1],
    "strided vector": lambda x: x[:, 1, 1],
    "transposed": lambda x: x.T,
    "permuted": lambda x: x.transpose(1, 0, 2),
    "gaps": lambda x: x[:, ::2, 1:],
    "offset": lambda x: x.reshape(-1)[1:],
    "reversed": lambda x: x[::-1, :, ::-1],
    "reversed axis of one": lambda x: x[:1][::-1],
    "broadcast": lambda x: np.broadcast_to(x[0, 0], (3, 5)),
    "overlapping": lambda x: np.ndarray((3, 3), x.dtype, x.view(np.uint8), 0, (x.itemsize,) * 2),
    "read-only": read_only,
    "unaligned": lambda x: aligned(x, 1),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()) if x.dtype.kind in "iuc" else x,
    "packed field": packed_field,
    "empty": lambda x: x[:, :0],
    "empty vector": lambda x: x[0, 0, :0],
    "no dims": lambda x: x[1, 1, 1, ...],
    "five dims": lambda x: x.reshape(3, 2, 2, 1, 5),
}
#: What a library has no arrays for, and words of the refusal.
LACKS = {("warp", "no dims"): "1 to 4 dims", ("warp", "five dims"): "1 to 4 dims"}


def on_host(x):
    return nd.convert(x, "numpy", device="cpu")


def assert_same(found, expected, context=None):
    assert (found.dtype.name, found.shape) == (expected.dtype.name, expected.shape), context
    assert found.tolist() == expected.tolist(), context


@pytest.mark.parametrize("dtype", ALL)
def test_every_dtype_in_every_layout_arrives_and_returns(package, peer, dtype):
    if dtype not in peer.dtypes:
        with pytest.raises(BufferError, match=dtype):
            peer.convert(sample(dtype))
        return
    for name, layout in LAYOUTS.items():
        values = layout(aligned(sample(dtype, (3, 4, 5))))
        words = LACKS.get((package, name))
        if package == "pyarrow" and dtype == "bool" and values.ndim != 1:
            words = "bool"
        if words:
            with pytest.raises(BufferError, match=words):
                peer.convert(values)
            continue
        theirs = peer.convert(values)
        assert isinstance(theirs, peer.array_type), name
        assert_same(peer.read(theirs), values, name)
        assert_same(on_host(theirs), values, name)


def test_its_own_arrays_of_every_dtype_are_read(peer):
    for dtype in peer.dtypes:
        values = sample(dtype, (7,))
        assert_same(on_host(peer.make(values)), values, dtype)
        assert nd.axes(peer.make(values)).dtype == dtype


def test_its_own_views_are_read(package, peer):
    values = np.arange(24, dtype=np.float32).reshape(4, 6)
    assert_same(on_host(peer.transpose(peer.make(values))), values.T)
    if package == "pyarrow":
        assert_same(on_host(peer.make(values[0])[2:5]), values[0, 2:5])
        return
    indices = [np.s_[1:, :], np.s_[::2, 1::2], np.s_[2, :], np.s_[:, 3], np.s_[::-1, ::-2]]
    for index in indices[:-1] if package == "warp" else indices:
        assert_same(on_host(peer.make(values)[index]), values[index], index)


def test_it_goes_to_torch_and_jax_and_back(peer):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    for to in "torch", "jax":
        there = nd.convert(peer.make(values), to, device="cpu")
        assert there.tolist() == values.tolist()
        assert_same(peer.read(peer.convert(there)), values)


def test_memory_is_shared_both_ways(peer):
    ours = nd.zeros(16, "float32", device=peer.device or "cpu")
    if peer.shares:
        theirs = peer.convert(ours, copy=False)
    else:
        with pytest.raises(nd.CopyRequiredError, match="does not share"):
            peer.convert(ours, copy=False)
        ours = nd.asarray(theirs := peer.convert(ours))
    back = nd.asarray(theirs, copy=False)
    assert (back.data_ptr, back.readonly) == (ours.data_ptr, not peer.writable)
    assert peer.convert(theirs) is theirs
    assert nd.asarray(peer.convert(theirs, copy=True)).data_ptr != ours.data_ptr


def test_copy_false_shares_or_refuses_in_every_layout(peer):
    for name, layout in LAYOUTS.items():
        base = aligned(np.zeros((3, 4, 5), np.float32))
        values = layout(base)
        try:
            theirs = peer.convert(values, copy=False)
        except BufferError:
            continue
        base += 1
        assert_same(peer.read(theirs), values, name)


def test_read_only_memory_never_becomes_writable(peer):
    values = read_only(aligned(np.zeros(16, np.float32)))
    back = nd.asarray(peer.convert(values))
    assert back.readonly or back.data_ptr != values.ctypes.data


def test_an_array_of_it_names_the_target(peer):
    like = peer.make(np.zeros(2, np.float32))
    found = nd.convert([1, 2], like, dtype="float32", device=peer.device)
    assert type(found) is type(like)
    assert_same(peer.read(found), np.array([1, 2], np.float32))


def test_it_is_written_only_if_it_is_writable(peer):
    theirs = peer.make(np.zeros(3, np.float32))
    if peer.writable:
        nd.copyto(theirs, nd.asarray([1, 2, 3], dtype="float32", device=peer.device))
    else:
        with pytest.raises((BufferError, ValueError), match="read-only"):
            nd.copyto(theirs, np.ones(3, np.float32))
    assert peer.read(theirs).tolist() == ([1, 2, 3] if peer.writable else [0, 0, 0])


def test_memory_lives_as_long_as_either_side(peer):
    values = aligned(np.arange(1024, dtype=np.float32))
    alive = weakref.ref(values.base)
    back = nd.asarray(peer.convert(values)), nd.asarray(peer.make(values))
    del values
    gc.collect()
    litter = [peer.make(np.zeros(1024, np.float32)) for _ in range(8)]
    assert [array.tolist() for array in back] == [list(range(1024))] * 2
    del back, litter
    gc.collect()
    nd.zeros(1)
    assert alive() is None


def test_an_operator_gives_its_caller_the_callers_type(peer, define):
    if peer.device:
        op = define("same(Tensor x) -> Tensor", None)
        with nd.Library(op.name.partition("::")[0]) as library:
            library.impl(op.name, "CUDA", lambda x: x.clone())
            assert peer.read(op(peer.make(np.arange(3.0)))).tolist() == [0, 1, 2]
        return
    op = define("pair(Tensor x) -> (Tensor, Tensor[], int)", lambda x: (x[::-1], [x + x], 7))
    first, (second,), number = op(peer.make(np.arange(3, dtype=np.float32)))
    assert isinstance(first, peer.array_type)
    assert (peer.read(first).tolist(), peer.read(second).tolist()) == ([2, 1, 0], [0, 2, 4])
    assert number == 7


def test_a_tree_goes_there_and_back_with_its_ties(peer):
    weight = np.arange(12, dtype=np.float32).reshape(3, 4)[:, ::-1]
    there = nd.convert_tree({"a": weight, "b": [weight[...]]}, peer.to, device=peer.device)
    assert there["a"] is there["b"][0]
    assert_same(nd.convert_tree(there, "numpy", device="cpu")["b"][0], weight)
