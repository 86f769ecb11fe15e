"""Eight threads on shared arrays. Needs only NumPy, so that it runs on a free-threaded build."""

import contextlib
import pickle
import random
import weakref

import ml_dtypes
import numpy as np
import pytest

import ndport as nd
from dlpack_structs import Only
from lifetime.library import eventually, isolated, native, together
from lifetime.routes import EXPORTS, IMPORTS, SHARES, VERSIONED, Sources, WithTable, tensor_of


@isolated
def test_threads_import_export_replace_and_drop_shared_arrays():
    sources = Sources()
    shared = [sources.array() for _ in range(4)]
    shares, exports, imports = (list(ways.values()) for ways in (SHARES, EXPORTS, IMPORTS))
    releases = [native.release, native.release_without_gil, lambda t: native.release_on_thread([t])]

    def job(seed):
        pick = random.Random(seed).choice
        for _ in range(1000):
            array = pick(shared)
            reference = weakref.ref(array)
            again = pick(imports)(pick(exports)(array))
            tensor = pick(exports)(again[::-1])
            shared[pick(range(4))] = pick([again, sources.array(pick(shares))])
            assert reference() is array
            assert memoryview(array).tolist() == np.from_dlpack(again).tolist() == [0, 1, 2, 3]
            del array, again
            pick(releases)(tensor)

    together(job)
    shared.clear()
    assert eventually(sources.gone)


@pytest.mark.parametrize("dynamism", ["bounded", "unbounded"])
@isolated
def test_a_resize_is_seen_whole_or_not_at_all(dynamism):
    def fresh():
        side = 64 if dynamism == "bounded" else 2
        array = nd.empty((side, side), "int32", dynamism=dynamism)
        nd.convert(array, "numpy").flat[:4] = [1, 2, 3, 4]
        return array

    readers = [
        np.from_dlpack,
        lambda a: np.asarray(memoryview(a)),
        lambda a: nd.convert(a, "numpy"),
        lambda a: nd.convert(a[...], "numpy"),
        lambda a: nd.convert(a.clone(), "numpy"),
        lambda a: nd.convert(a.astype("int64"), "numpy"),
        lambda a: nd.convert(pickle.loads(pickle.dumps(a)), "numpy"),
        lambda a: nd.convert(native.give_to_table(nd.NDArray, native.take_from_table(a)), "numpy"),
    ]
    shared = [fresh()]

    def job(seed):
        generator, resized = random.Random(seed), 0
        for step in range(1500):
            array = shared[0]
            with contextlib.suppress(BufferError):  # another thread holds the memory
                array.resize((generator.randint(2, 64),) * 2)
                resized += 1
            seen = generator.choice(readers)(array)
            rows, columns = seen.shape
            assert rows == columns
            assert seen.flags.c_contiguous
            assert seen.flat[:4].tolist() == [1, 2, 3, 4]
            del seen
            if step % 20 == 0:
                shared[0] = fresh()
        return resized

    assert sum(together(job)) > 100
    assert eventually(lambda: shared[0].use_count == 1)


@isolated
def test_one_thread_gets_each_capsule():
    count = 3000
    capsules = [native.capsule(native.produce(4)) for _ in range(count)]

    def job(_):
        won = []
        for capsule in capsules:
            with contextlib.suppress(ValueError):
                won.append(nd.from_dlpack(capsule))
        return won

    winnings = together(job)
    assert sum(map(len, winnings)) == native.live_tensors() == count
    winnings.clear()
    assert eventually(lambda: native.live_tensors() == 0)


@isolated
def test_types_may_come_change_and_go():
    def job(index):
        mine, other = np.full(1, index), np.full(1, -1)
        for _ in range(100):
            subclass = type("Subclass", (np.ndarray,), {})
            assert nd.from_dlpack(mine.view(subclass)).item() == index
            subclass.__dlpack__ = lambda self, **keywords: other.__dlpack__(**keywords)
            assert nd.from_dlpack(mine.view(subclass)).item() == -1
            assert nd.from_dlpack(type("Producer", (Only,), {})(mine)).item() == index
            tabled = type("Tabled", (WithTable,), {})
            assert nd.from_dlpack(tabled(lambda: tensor_of(mine))).item() == index

    together(job)


@isolated
def test_everything_may_be_used_for_the_first_time_at_once():
    dtypes = [np.float32, np.int8, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4]

    def job(_):
        for dtype in dtypes:
            back = nd.convert(nd.from_dlpack(np.ones(3, dtype)), "numpy")
            assert (back.dtype, back.tolist()) == (dtype, [1, 1, 1])
        assert nd.from_dlpack(nd.ones(1 << 20).astype("int8").__dlpack__(**VERSIONED))[-1].item()

    together(job)
