"""JAX's devices, and the way from an NDArray to a JAX array."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax

from ndport._core import NDArray, TensorAxes, _wants_safe_readers, convert, zeros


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


@functools.cache
def host_importer() -> Callable[[Any], Any] | None:
    """jaxlib's own import of a capsule, which takes a fraction of the time of the public function
    around it. It is private, so it must first give what that function does."""

    def traits(x: Any) -> tuple[Any, ...]:
        return type(x), x.aval, x.sharding, x.committed, x.unsafe_buffer_pointer()

    def importer(capsule: Any) -> Any:
        # The backend is asked for each time, as it can be replaced.
        return function(capsule, get_backend("cpu").device_from_local_hardware_id(0), None, None)

    probe = zeros((2, 3))
    try:
        function = jax._src.lib._jax.dlpack_managed_tensor_to_buffer
        get_backend = jax._src.xla_bridge.get_backend
        with jax.ensure_compile_time_eval():
            agrees = traits(importer(probe.__dlpack__())) == traits(jax.dlpack.from_dlpack(probe))
    except Exception:
        return None
    return importer if agrees and not _wants_safe_readers() else None


def write(array: NDArray) -> Any:
    if array.dtype.bits < 8:
        # JAX imports no sub-byte dtype through DLPack, but packs ml_dtypes' arrays itself.
        with jax.ensure_compile_time_eval():
            return jax.device_put(convert(array, "numpy"), jax.local_devices(backend="cpu")[0])
    return jax.dlpack.from_dlpack(array)
