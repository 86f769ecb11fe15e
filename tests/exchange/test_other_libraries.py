"""pyarrow as a producer, and apache-tvm-ffi as a client of our exchange table."""

import numpy as np
import pyarrow as pa
import pytest
import tvm_ffi

import ndport as nd


def test_an_arrow_array_is_shared_read_only():
    theirs = pa.array([1, 2, 3, 4], pa.int32())[1:]
    ours = nd.from_dlpack(theirs, copy=False)
    assert (ours.tolist(), ours.readonly) == ([2, 3, 4], True)
    assert ours.data_ptr == theirs.buffers()[1].address + 4
    assert nd.convert(theirs, "torch").data_ptr() != ours.data_ptr


@pytest.mark.parametrize("take", [nd.from_dlpack, nd.asarray, lambda x: nd.convert(x, "numpy")])
@pytest.mark.parametrize("values", [[1, None], ["a"]])
def test_arrow_nulls_and_strings_are_refused(take, values):
    with pytest.raises(BufferError, match="Arrow"):
        take(pa.array(values))


def test_arrows_bits_are_unpacked_only_where_a_copy_is_allowed():
    bits = pa.array([True, True, False])[1:]
    assert nd.asarray(bits).tolist() == [True, False]
    for take in nd.from_dlpack, lambda x: nd.asarray(x, copy=False):
        with pytest.raises(BufferError, match="copy"):
            take(bits)


def test_tvm_ffi_echoes_an_ndarray_on_the_same_memory():
    ours = nd.asarray(np.arange(6.0).reshape(2, 3))
    echoed = tvm_ffi.get_global_func("testing.echo")(ours)
    assert type(echoed) is nd.NDArray
    assert (echoed.data_ptr, echoed.tolist()) == (ours.data_ptr, ours.tolist())
    del echoed
    assert ours.use_count == 1


def test_tvm_ffi_tensors_go_both_ways():
    ours = nd.ones((2, 3), "bfloat16")
    back = nd.from_dlpack(tvm_ffi.from_dlpack(ours))
    assert (back.data_ptr, back.dtype, back.shape) == (ours.data_ptr, nd.bfloat16, (2, 3))
