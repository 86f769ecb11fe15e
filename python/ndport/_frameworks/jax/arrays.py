"""JAX's devices, and the way from an NDArray to a JAX array."""

from __future__ import annotations

import functools
from typing import Any

import jax

from ndport._core import NDArray, TensorAxes, _wants_safe_readers, convert, zeros

_CPU = (1, 0)


def device_of(device: Any) -> str:
    if device.platform == "cpu":
        return "cpu"
    name = device.platform
    if name == "gpu":
        name = "rocm" if "rocm" in device.client.platform_version.lower() else "cuda"
    return f"{name}:{device.local_hardware_id or 0}"


def axes(x: Any) -> TensorAxes:
    """A tracer is on no device yet, so it gets the default one."""
    devices = jax.devices() if isinstance(x, jax.core.Tracer) else x.devices()
    return TensorAxes(x.dtype, min(devices, key=lambda device: device.id), "strided", False)


def _import_with_jaxlib(array: NDArray) -> Any:
    """jaxlib's own import, which takes a fraction of the time of the public function around it."""
    # The backend is asked for each time, as it can be replaced.
    device = jax._src.xla_bridge.get_backend("cpu").device_from_local_hardware_id(0)
    return jax._src.lib._jax.dlpack_managed_tensor_to_buffer(array.__dlpack__(), device, None, None)


@functools.cache
def _jaxlib_agrees() -> bool:
    """That import is private, so it must first give what the public function does."""

    def traits(x: Any) -> tuple[Any, ...]:
        return type(x), x.aval, x.sharding, x.committed, x.unsafe_buffer_pointer()

    probe = zeros((2, 3))
    try:
        with jax.ensure_compile_time_eval():
            agrees = traits(_import_with_jaxlib(probe)) == traits(jax.dlpack.from_dlpack(probe))
    except Exception:
        return False
    return agrees and not _wants_safe_readers()


def write(array: NDArray) -> Any:
    if array.dtype.bits < 8:
        # JAX imports no sub-byte dtype through DLPack, but packs ml_dtypes' arrays itself.
        with jax.ensure_compile_time_eval():
            return jax.device_put(convert(array, "numpy"), jax.local_devices(backend="cpu")[0])
    if array.__dlpack_device__() == _CPU and _jaxlib_agrees():
        return _import_with_jaxlib(array)
    return jax.dlpack.from_dlpack(array)
