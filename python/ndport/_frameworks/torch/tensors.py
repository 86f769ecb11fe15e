"""What the extension asks about a tensor when its fast reader cannot answer."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from ndport._core import Device, DType, TensorAxes
from ndport._frameworks.torch import private
from ndport._frameworks.torch.modes import has_tangent
from ndport._frameworks.torch.private import hidden_from_dynamo

_DEVICE_NAMES = {"mps": "metal", "xpu": "oneapi", "xla": "tpu"}


def detach_advice(name: str) -> str:
    return f"if none is wanted, pass {name}.detach(), or call under torch.no_grad()"


@hidden_from_dynamo
def device_of(device: Any) -> Device:
    name, index = _DEVICE_NAMES.get(device.type, device.type), device.index
    if name == "cuda" and getattr(torch.version, "hip", None):
        name = "rocm"
    if index is None and device.type == "cuda" and torch.cuda.is_initialized():
        index = torch.cuda.current_device()
    try:
        return Device(f"{name}:{index or 0}")
    except ValueError:
        return Device(f"ext_dev:{index or 0}")


@hidden_from_dynamo
def axes(x: Any) -> TensorAxes:
    with private.no_torch_function():
        if x.is_quantized:
            storage_type = str(x.dtype).removeprefix("torch.q").partition("x")[0]
            scheme = str(x.qscheme()).removeprefix("torch.")
            return TensorAxes(storage_type, x.device, scheme, False)
        nested = x.is_nested and x.layout is torch.strided
        return TensorAxes(x.dtype, x.device, "nested" if nested else x.layout, x.requires_grad)


@functools.cache
@hidden_from_dynamo
def carrier_of(dtype: Any) -> Any:
    """The dtype itself, or if torch's DLPack code does not know it, an integer of its size."""
    carrier = getattr(torch, f"int{min(8 * dtype.itemsize, 64)}")
    with private.plain_torch():
        sample = torch.zeros(2, dtype=carrier, device="cpu").view(dtype)
        try:
            return dtype if torch.from_dlpack(to_dlpack(sample)).dtype is dtype else carrier
        except (RuntimeError, BufferError):
            return carrier


@hidden_from_dynamo
def export(x: Any) -> Any:
    carrier = carrier_of(x.dtype)
    with private.plain_torch():
        return to_dlpack(x.detach() if carrier is x.dtype else x.detach().view(carrier))


@hidden_from_dynamo
def check_readable(x: Any, refuse_tangent: bool) -> None:
    if refuse_tangent and has_tangent([x]):
        raise BufferError(
            "the tensor has a forward-mode tangent, which would be lost; pass x.detach()"
        )
    if x.is_nested:
        raise BufferError("a nested tensor cannot be exchanged; unbind() gives its parts")
    if x.layout is not torch.strided:
        raise BufferError(f"a tensor with layout {x.layout} cannot be exchanged; call to_dense()")
    if x.is_quantized:
        raise BufferError("a quantized tensor cannot be exchanged; call dequantize() or int_repr()")
    try:
        DType(x.dtype)
    except TypeError:
        raise BufferError(
            f"{x.dtype} has no DLPack form; view(torch.uint8) gives its bytes"
        ) from None
    if x.is_meta:
        raise BufferError("a meta tensor has no data; ndport.placeholder() describes such a tensor")


@hidden_from_dynamo
def why_unresolved(x: Any) -> tuple[str, str] | None:
    """Why its values are not in memory as they stand, and what to pass instead."""
    if torch.Tensor.is_neg(x):
        return "it is a negative view, whose sign is not stored", "x.resolve_neg()"
    if torch.Tensor.is_conj(x):
        return "it is a conjugate view, whose sign is not stored", "x.resolve_conj()"
    if private.is_zero(x):
        return "it is a zero tensor, which has no memory", "x.clone()"
    return None


@hidden_from_dynamo
def storage_of(x: Any) -> Any:
    """The tensor's storage, or None if it only wraps another tensor."""
    if private.is_wrapper(x):
        return None
    with private.no_torch_function():
        try:
            storage = torch.Tensor.untyped_storage(x)
            return storage if storage.data_ptr() or not storage.nbytes() else None
        except RuntimeError:
            return None


@hidden_from_dynamo
def check_fits_storage(x: Any, storage: Any) -> None:
    """This comes before the export, which would already reach past a storage that has shrunk."""
    # Read as plain integers: under torch.jit.trace, shape gives traced tensors.
    reach = sum((int(n) - 1) * step for n, step in zip(x.shape, x.stride(), strict=True))
    needed = (x.storage_offset() + reach + 1) * x.dtype.itemsize if int(x.numel()) else 0
    if needed > storage.nbytes():
        raise BufferError(
            f"the tensor needs {needed} bytes, but its storage has been shrunk to "
            f"{storage.nbytes()}; resize the storage back first"
        )


@hidden_from_dynamo
def forbid_resizing(storage: Any) -> None:
    """This is what numpy() does, and it cannot be undone."""
    with private.plain_torch():
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


@hidden_from_dynamo
def pin_down(storage: Any) -> None:
    """The slow way to keep a storage's memory: for as long as the storage lasts.

    share_memory_() moves even a storage that cannot be resized, so that one only borrows it.
    """
    owners = vars(storage).setdefault("_ndport_owners", [])
    if owners and owners[-1].data_ptr() == storage.data_ptr():
        return
    if storage.nbytes() and not storage.is_shared() and private.swap_memory:
        with private.plain_torch():
            whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            address = (ctypes.c_char * storage.nbytes()).from_address(whole.data_ptr())
            owner = torch.frombuffer(address, dtype=torch.uint8).untyped_storage()
        private.swap_memory(storage, owner)
        owners.append(owner)
    forbid_resizing(storage)


@hidden_from_dynamo
def copy_result(x: Any) -> Any:
    return x.clone(memory_format=torch.contiguous_format)


@hidden_from_dynamo
def start_device(device: Device) -> None:
    """torch's from_dlpack does this before it makes a tensor, but its exchange table does not."""
    kind = str(device).partition(":")[0]
    backend = getattr(torch, {"cuda": "cuda", "rocm": "cuda", "oneapi": "xpu"}.get(kind, ""), None)
    if backend is not None and backend.is_available():
        backend.init()
