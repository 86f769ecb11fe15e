"""Nothing reads a device address on the host, in any dtype: the double would fault."""

import copy
import operator
import pickle

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import ndport as nd

SUB_BYTE = ["float4_e2m1fn", "int4", "uint4"]
DTYPES = [*SUB_BYTE, "float6_e2m3fn", "float8_e4m3fn", "bfloat16", "bool", "complex64"]

REFUSED = [
    nd.NDArray.tolist,
    lambda a: a[:1].item(),
    lambda a: nd.asarray([a, a]),
    lambda a: nd.full(2, a[:1].reshape(())),
    lambda a: a.astype("float32"),
    lambda a: a.reshape(2, 4).T.contiguous(),
    lambda a: nd.convert(a, "numpy"),
    lambda a: nd.convert(a, "numpy", copy=True),
    lambda a: nd.convert(a, "jax", dtype="float4_e2m1fn"),
    lambda a: np.array(a, np.float32),
    np.asarray,
    np.from_dlpack,
    jnp.array,
    memoryview,
    pickle.dumps,
    operator.index,
]


def forms_of(name):
    """Padded where the dtype has that form, and packed."""
    values = np.ones(8, getattr(ml_dtypes, name, name))
    padded = nd.asarray(values, device="cuda:0")
    packed = nd.empty(8, name, device="cuda:0")
    nd.copyto(packed, values)
    return padded, packed


@pytest.mark.parametrize("name", DTYPES)
def test_every_way_to_read_is_refused(driver, name):
    for array in forms_of(name):
        for read in REFUSED:
            with pytest.raises((BufferError, TypeError, RuntimeError)):
                read(array)


@pytest.mark.parametrize("name", DTYPES)
def test_what_needs_no_host_read_works(driver, name):
    for array in forms_of(name):
        assert "cuda:0" in repr(array)
        out = np.zeros(8, np.complex64)
        nd.copyto(out, copy.deepcopy(array))
        assert out.tolist() == nd.asarray(array, device="cpu").tolist() == [1] * 8


@pytest.mark.parametrize("name", SUB_BYTE)
def test_sub_byte_data_reaches_jax_only_by_the_host(driver, name):
    for array in forms_of(name):
        driver.calls()
        with pytest.raises(BufferError, match=f"JAX cannot import {name} on cuda:0.*device='cpu'"):
            nd.convert(array, "jax")
        assert driver.calls() == []
        assert nd.convert(nd.asarray(array, device="cpu"), "jax").tolist() == [1] * 8
