"""Lifetimes with the real torch, JAX, Arrow and apache-tvm-ffi."""

import builtins
import gc
import threading
import time
from functools import partial

import jax
import numpy as np
import pyarrow as pa
import pytest
import torch
import tvm_ffi

import ndport as nd
from dlpack_structs import Only
from lifetime import library
from lifetime.flatness import FEWER, MILLION, drift, failing
from lifetime.library import eventually, isolated, native
from lifetime.routes import EXPORTS, VERSIONED, Sources


class OwnExport(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __dlpack__(self, **keywords):
        return super().__dlpack__(**keywords)


def test_a_transposed_tensor_leaves_its_import_alone():
    for share in (nd.from_dlpack, lambda t: nd.from_dlpack(Only(t))):
        tensor = torch.arange(6).reshape(2, 3)
        array = share(tensor)
        tensor.t_().unsqueeze_(0)
        assert array.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("kind", [torch.Tensor, torch.nn.Parameter, OwnExport])
@pytest.mark.parametrize("to", ["ndport", "numpy"])
@pytest.mark.parametrize("swap", ["set_", "data", "swap_tensors"])
def test_a_tensors_storage_outlives_being_replaced(kind, to, swap):
    sources = Sources()
    tensor = torch.Tensor._make_subclass(kind, sources.array(torch.from_numpy))
    array = nd.convert(tensor, to)
    if swap == "set_":
        tensor.set_(torch.zeros(9))
    elif swap == "data":
        tensor.data = torch.zeros(9)
    else:
        torch.utils.swap_tensors(tensor, torch.zeros(9))
    assert sources.alive() == 1
    assert array.tolist() == [0, 1, 2, 3]
    del array
    assert sources.gone()


def test_the_safe_reader_holds_the_storage_and_leaks_nothing(run_python):
    code = """
        import torch
        import ndport as nd
        from lifetime.flatness import FEWER, drift, failing
        from lifetime.routes import Sources

        sources = Sources()
        tensor = sources.array(torch.from_numpy)
        array = nd.from_dlpack(tensor)
        tensor.set_(torch.zeros(9))
        assert sources.alive() == 1 and array.tolist() == [0, 1, 2, 3]
        del array
        assert sources.gone()
        storage = tensor.untyped_storage()
        assert drift(lambda: nd.from_dlpack(tensor), FEWER, tensor, storage) == {}
        nd.show_config()
        """
    done = run_python(code, timeout=600, NDPORT_TEST_NATIVE=library.path, NDPORT_SAFE_READERS="1")
    assert "safe (NDPORT_SAFE_READERS" in done.stdout


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("end", ["donate", "delete"])
def test_an_imported_jax_array_may_be_donated_or_deleted(dtype, end):
    source = jax.numpy.ones(1 << 16, dtype) + 1
    array = nd.from_dlpack(source, copy=False)
    if end == "donate":
        assert jax.jit(lambda x: x + 5, donate_argnums=0)(source)[0] == 7
    else:
        source.delete()
    del source
    fillers = [jax.numpy.zeros(1 << 16, dtype).block_until_ready() for _ in range(4)]
    assert array.data_ptr not in [filler.unsafe_buffer_pointer() for filler in fillers]
    assert set(array.tolist()) == {2}


@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_donating_shared_read_only_memory_does_not_write_to_it():
    memory = nd.ones(1024)
    shared = nd.convert(memory.broadcast_to(1024), "jax", copy=False)
    assert shared.unsafe_buffer_pointer() == memory.data_ptr
    assert jax.jit(lambda x: x + 5, donate_argnums=0)(shared)[0] == 6
    assert set(memory.tolist()) == {1}


def test_torchs_table_refusing_an_import_releases_it_once():
    calls = []
    # torch knows the dtype, but not the device.
    array = nd.from_pointer(64, 4, "float32", device="vulkan", deleter=calls.append)
    with pytest.raises(BufferError, match="Unsupported device"):
        nd.convert(array, "torch")
    assert array.use_count == 1
    del array
    assert calls == [64]


def release_on_a_foreign_thread_and_in_chains(peer, links):
    def aligned(source):
        return nd.from_pointer(memory.data_ptr, 4, "float32", owner=source)

    def gone():
        gc.collect(0)  # JAX frees what other threads have dropped when a collection starts
        return sources.gone()

    memory, sources = nd.zeros(4), Sources()
    tensors = [out(nd.from_dlpack(peer(sources.array(aligned)))) for out in EXPORTS.values()]
    assert sources.alive() == 3
    native.release_on_thread(tensors)
    assert eventually(gone)

    last = [sources.array(aligned)]
    for _ in range(links):
        last[0] = nd.from_dlpack(peer(last[0]), assume_writable=True)
    threading.Thread(target=last.clear).start()
    assert eventually(gone)


@isolated
def test_peers_memory_is_released_on_foreign_threads_in_chains_and_at_exit():
    threading.stack_size(256 << 10)
    for peer, links in [
        (lambda a: nd.convert(a, "torch"), 20_000),
        (lambda a: Only(torch.from_dlpack(a)), 20_000),
        (lambda a: nd.convert(a, "jax", copy=False), 2000),
        (lambda a: Only(nd.convert(a, "jax", copy=False)), 2000),
        (tvm_ffi.from_dlpack, 20_000),
        (lambda a: pa.array(np.from_dlpack(a)), 10_000),
    ]:
        release_on_a_foreign_thread_and_in_chains(peer, links)

    kept = [nd.from_dlpack(jax.numpy.ones(4)), nd.from_dlpack(Only(torch.ones(4)))]
    native.release_after_exit([native.take_from_table(array) for array in kept])
    builtins.kept = [nd.convert(np.ones(4, "float32"), to) for to in ("torch", "jax")]
    # Exit finds the queue's thread inside torch's destructors, which abort if it is stopped there.
    owners = [nd.from_pointer(0, 0, "uint8", owner=torch.zeros(20).unbind()) for _ in range(10_000)]
    tensors = [native.take_from_table(owners.pop()) for _ in range(len(owners))]
    native.release_on_thread(tensors)
    time.sleep(0.01)


tensor = torch.arange(4.0)
storage = tensor.untyped_storage()
tracked = torch.ones(4, requires_grad=True)
array = nd.zeros(4)
source = np.arange(4, dtype="float32")
ffi_tensor = tvm_ffi.from_dlpack(source)
arrow = pa.array(source)
jax_array = jax.numpy.ones(4)
jax_brain = jax.numpy.ones(4, "bfloat16")
WATCHED = [tensor, storage, tracked, array, source, ffi_tensor, arrow, jax_array, jax_brain]

QUICK = {
    "torch in": partial(nd.from_dlpack, tensor),
    "torch to numpy": partial(nd.convert, tensor, "numpy"),
    "numpy to torch": partial(nd.convert, source, "torch"),
    "tvm-ffi out": partial(tvm_ffi.from_dlpack, array),
    "tvm-ffi in": partial(nd.from_dlpack, ffi_tensor),
    "arrow in": partial(nd.from_dlpack, arrow),
    "jax in": partial(nd.from_dlpack, jax_array),
}
SLOW = {
    "requires grad": failing(BufferError, nd.from_dlpack, tracked),
    "torch's capsule": lambda: nd.from_dlpack(tensor.__dlpack__(**VERSIONED)),
    "torch's from_dlpack": partial(torch.from_dlpack, array),
    "torch subclass": partial(nd.from_dlpack, tensor.as_subclass(OwnExport)),
    "torch negative view": partial(nd.from_dlpack, torch.ones(4, dtype=torch.cfloat).conj().imag),
    "torch sparse": failing(BufferError, nd.from_dlpack, tensor.to_sparse()),
    "jax bfloat16 in": partial(nd.from_dlpack, jax_brain),
    "jax out": partial(nd.convert, array, "jax"),
    "jax would narrow": failing(TypeError, nd.convert, source, "jax", dtype="float64"),
    "arrow with nulls": failing(BufferError, nd.from_dlpack, pa.array([1, None])),
}


@pytest.mark.counts_memory
@pytest.mark.parametrize("route", QUICK | SLOW)
def test_a_route_leaves_nothing_behind(route):
    assert drift((QUICK | SLOW)[route], MILLION if route in QUICK else FEWER, *WATCHED) == {}
    assert array.use_count == 1
