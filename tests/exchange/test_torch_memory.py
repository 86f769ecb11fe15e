"""Memory that is shared from a CPU tensor outlasts whatever torch does to the tensor."""

import copy
import gc
import io
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import ndport as nd

LARGE = 1 << 24  # elements; memory of this size is unmapped when it is freed

SHARERS = {
    "numpy": lambda t: nd.convert(t, "numpy"),
    "asarray": nd.asarray,
    "a view of from_dlpack": lambda t: nd.from_dlpack(t, copy=False)[:],
    "torch again": lambda t: nd.convert(nd.asarray(t), "torch"),
    "a subclass": lambda t: nd.asarray(t.as_subclass(Exporting)),
}


class Exporting(torch.Tensor):
    def __dlpack__(self, **keywords):
        return super().__dlpack__(**keywords)


def write_after_lazy_clone(t):
    clone = t._lazy_clone()
    t.zero_()
    del clone


MOVES = {
    "resize_": lambda t: t.resize_(2 * len(t)).zero_(),
    "free the storage": lambda t: t.untyped_storage().resize_(0),
    "share_memory_": lambda t: t.share_memory_().zero_(),
    "set_": lambda t: t.set_(),
    "out=": lambda t: torch.zeros(len(t) + 1, out=t.resize_(0)),
    "_lazy_clone": write_after_lazy_clone,
}


def move_and_check(share, move, size):
    tensor = torch.ones(size)
    shared = share(tensor)
    move(tensor)
    del tensor
    litter = [torch.full((size,), 9.0) for _ in range(3)]
    assert nd.convert(shared, "numpy")[:: size // 8].tolist() == [1] * 8
    assert all(each[0] == 9 for each in litter)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("share", SHARERS)
def test_the_old_memory_is_kept(share, move):
    move_and_check(SHARERS[share], MOVES[move], 256)


def test_memory_that_would_be_unmapped_is_kept():
    move_and_check(SHARERS["numpy"], MOVES["free the storage"], LARGE)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs /proc")
def test_the_old_memory_goes_with_the_last_array():
    def mapped():
        return int(Path("/proc/self/statm").read_text().split()[0]) * 4096

    tensor = torch.empty(LARGE * 4)
    arrays = [nd.asarray(tensor), nd.convert(tensor[5:], "numpy")]
    before = mapped()
    tensor.untyped_storage().resize_(0)
    arrays.pop()
    assert mapped() > before - LARGE * 8
    arrays.pop()
    assert mapped() < before - LARGE * 8


def test_a_tensor_that_was_shared_is_as_it_was():
    tensor = torch.arange(4.0)
    nd.convert(tensor, "numpy")[0] = 7
    assert tensor.untyped_storage().resizable()
    torch.save(tensor, file := io.BytesIO())
    file.seek(0)
    copies = [torch.load(file), copy.deepcopy(tensor), tensor._lazy_clone()]
    copies.append(tensor.resize_(1000)[:4])
    assert [each.tolist() for each in copies] == [[7, 1, 2, 3]] * 4


def test_an_array_made_after_a_move_is_on_the_new_memory():
    tensor = torch.zeros(2)
    old = nd.convert(tensor, "numpy")
    new = nd.convert(tensor.resize_(1000), "numpy")
    tensor.fill_(1).untyped_storage().resize_(0)
    assert (old.sum(), new.sum()) == (0, 1000)


def test_a_write_never_reaches_a_lazy_clone():
    tensor = torch.zeros(2)
    clone = tensor._lazy_clone()
    nd.convert(tensor, "numpy")[0] = 1
    assert (tensor.tolist(), clone.tolist()) == ([1, 0], [0, 0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.from_numpy(np.ones(3)),
        lambda: torch.frombuffer(bytearray(b"\1\1\1"), dtype=torch.uint8),
        lambda: nd.convert(np.ones(3), "torch"),
        lambda: torch.ones(3).share_memory_(),
    ],
)
def test_borrowed_and_shared_memory_is_kept_too(make):
    tensor = make()
    was_shared, array = tensor.is_shared(), nd.convert(tensor, "numpy")
    assert tensor.is_shared() == was_shared
    tensor.share_memory_().set_()
    del tensor
    gc.collect()
    assert array.tolist() == [1, 1, 1]


def test_threads_share_and_free_many_storages_at_once():
    def work(seed):
        tensors = [torch.full((4,), seed + i) for i in range(600)]
        arrays = [nd.convert(tensor, "numpy") for tensor in tensors]
        for tensor in tensors[::2]:
            tensor.resize_(64).zero_()
        del tensors
        right.append([array[0] for array in arrays] == list(range(seed, seed + 600)))

    right = []
    threads = [threading.Thread(target=work, args=(1000 * i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 4


@pytest.mark.parametrize("move", ["resize_", "free the storage", "set_"])
def test_what_a_kernel_is_given_is_kept(move):
    tensor, kept = torch.ones(256), []
    with nd.Library("keeps") as library:
        op = library.define("keep(Tensor x) -> ()")
        library.impl("keep", "CPU", kept.append)
        op(tensor)
    MOVES[move](tensor)
    litter = [torch.zeros(256) for _ in range(3)]
    assert (set(kept[0].tolist()), len(litter)) == ({1}, 3)


def with_an_alias(rows):
    batch = torch.tensor(rows)
    return batch, nd.convert(nd.asarray(batch), "torch")


@pytest.mark.extended
def test_a_data_loader_worker_moves_a_batch_before_its_alias(run_python):
    run_python(f"""
        import sys, torch
        sys.path.append({str(Path(__file__).parent)!r})
        from test_torch_memory import with_an_alias
        loader = torch.utils.data.DataLoader(
            range(2000), batch_size=500, collate_fn=with_an_alias, num_workers=1,
            multiprocessing_context="fork")
        for index, (batch, alias) in enumerate(loader):
            assert batch.tolist() == alias.tolist() == list(range(500 * index, 500 * index + 500))
    """)
