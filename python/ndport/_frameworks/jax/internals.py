"""Every name of JAX's that is private, or that differs between versions.

Each is looked up when it is used, so that exchange and eager calls work on a JAX that lacks it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

_OLDEST_FOR_TRANSFORMS = (0, 6, 2)


def has_transforms() -> bool:
    return bool(jax.__version_info__ >= _OLDEST_FOR_TRANSFORMS)


def require_transforms(name: str) -> None:
    if not has_transforms():
        raise RuntimeError(
            f"{name}: a transform needs JAX {'.'.join(map(str, _OLDEST_FOR_TRANSFORMS))} or "
            f"newer, but this is {jax.__version__}; upgrade it, or call the operator eagerly"
        )


# ---- Arrays ----


def capsule_importer() -> Callable[[Any, Any, None], Any]:
    """jaxlib's import(capsule, device, stream), which gives a committed array."""
    return jax._src.lib._jax.dlpack_managed_tensor_to_buffer  # type: ignore[no-any-return]


def backends() -> Callable[[str], Any]:
    """Gives a platform's backend, which `clear_backends` may replace."""
    return jax._src.xla_bridge.get_backend  # type: ignore[no-any-return]


def uncommitter(x: Any) -> Callable[[Any], Any]:
    """Makes an array with the type and the one device of `x` uncommitted, on the same buffer."""
    make = functools.partial(jax._src.lib._jax.array_result_handler, x.aval, x.sharding, False)
    try:
        return make(_skip_checks=True)  # type: ignore[no-any-return]
    except TypeError:
        return make()  # type: ignore[no-any-return]


def uncommitted(x: Any) -> Any:
    """The values are right without this, so `x` stays as it is if JAX's constructor changes."""
    try:
        return type(x)(x.aval, x.sharding, [x], committed=False)
    except TypeError:
        return x


def device_setting() -> Any:
    """Its `value` is what jax.default_device was given."""
    return jax._src.config.default_device


def mesh_setting() -> Any:
    """Its `value` is the mesh that jax.set_mesh was given, or an empty or false one."""
    older = getattr(jax._src.config, "device_context", SimpleNamespace(value=None))
    return getattr(jax._src.mesh, "device_context", older)


def is_literal_type(cls: type[Any]) -> bool:
    """JAX 0.8 wraps a transform's NumPy constants in a type that is no array of any library."""
    return (
        cls.__module__ == "jax._src.literals"
        and cls.__name__ == "TypedNdArray"
        and not issubclass(cls, np.ndarray)
    )


# ---- Types ----


def varying(aval: Any) -> frozenset[Any]:
    """The axes of an enclosing shard_map along which a value differs from device to device."""
    manual = getattr(aval, "manual_axis_type", None)
    return frozenset(aval.vma if manual is None else manual.varying)


def vary(x: Any, axes: frozenset[Any]) -> Any:
    missing = tuple(axes - varying(jax.typeof(x)))
    if not missing:
        return x
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(x, missing, to="varying")
    return jax.lax.pvary(x, missing)


def spec_of(aval: Any) -> tuple[Any, ...]:
    """For each axis, the explicit mesh axes that it is sharded over, or None."""
    spec = aval.sharding.spec
    parts = tuple(getattr(spec, "partitions", spec))
    return (*parts, *[None] * (aval.ndim - len(parts)))


def reshard(x: Any, sharding: Any) -> Any:
    return jax._src.pjit.reshard(x, sharding)


def with_auto_axes(function: Callable[..., Any], mesh: Any, shardings: Any) -> Any:
    return jax._src.pjit.auto_axes(function, axes=mesh.explicit_axes, out_sharding=shardings)


def plain_type(shape: Sequence[Any], dtype: Any) -> Any:
    with without_mesh():
        return jax.core.ShapedArray(tuple(shape), dtype)


def without_mesh() -> Any:
    return jax._src.mesh.use_abstract_mesh(jax._src.mesh.empty_abstract_mesh)


# ---- Primitives ----


def new_primitive(
    name: str,
    types: Callable[..., Any],
    batch: Callable[..., Any],
    lower: Callable[..., Any],
    jvp: Callable[..., Any] | None = None,
    transpose: Callable[..., Any] | None = None,
) -> Any:
    """One with a list of results. `types` gives their types, and a set of effects."""
    primitive = import_module("jax.extend.core").Primitive(name)
    primitive.multiple_results = True
    primitive.def_effectful_abstract_eval(types)

    def batch_if_mapped(_: Any, operands: Any, dims: Any, **params: Any) -> Any:
        if any(dim is not None for dim in dims):
            return batch(operands, dims, **params)
        results = primitive.bind(*operands, **params)
        return results, [None] * len(results)

    rules = jax._src.interpreters
    rules.batching.fancy_primitive_batchers[primitive] = batch_if_mapped
    rules.mlir.register_lowering(primitive, lower)
    if jvp:
        rules.ad.primitive_jvps[primitive] = jvp
        rules.ad.primitive_transposes[primitive] = transpose
    return primitive


def run_compiled(primitive: Any, operands: Sequence[Any], **params: Any) -> Any:
    """JAX keeps the compiled program, by the parameters and the operands' types."""
    return jax._src.dispatch.apply_primitive(primitive, *operands, **params)


def is_zero(tangent: Any) -> bool:
    return type(tangent) is jax._src.interpreters.ad.Zero


def zero_tangent(x: Any) -> Any:
    return jax._src.interpreters.ad.Zero(jax.typeof(x).to_tangent_aval())


def with_zeros_made(tangent: Any) -> Any:
    return jax._src.interpreters.ad.instantiate_zeros(tangent)


def is_linear(operand: Any) -> bool:
    """In a transpose rule, whether this is an operand whose cotangent is wanted."""
    return bool(jax._src.interpreters.ad.is_undefined_primal(operand))


@functools.cache
def call_effects() -> Any:
    """Those of a custom call that must not be dropped. That of jax.ffi cannot be serialized, and
    before JAX 0.11 cannot be in a jax.checkpoint or a jax.custom_vjp."""
    effects = jax._src.effects

    @dataclasses.dataclass(frozen=True)
    class KernelEffect(effects.Effect):  # type: ignore[misc,name-defined]
        pass

    allowed = ["control_flow_allowed", "remat_allowed", "custom_derivatives_allowed"]
    for name in ["lowerable", "partial_eval_kept", *allowed]:
        if types := getattr(effects, f"{name}_effects", None):
            types.add_type(KernelEffect)
    return frozenset({KernelEffect()})


def is_ordered_effect(value: Any) -> bool:
    return bool(jax._src.effects.ordered_effects.contains(value))


def needs_whole_program(jaxpr: Any) -> bool:
    """Whether it calls back into Python, as jax.debug.print does, or places values by itself. The
    function that custom_partitioning runs on a shard can do neither: a callback crashes XLA."""
    names = {"pure_callback", "sharding_constraint", "shard_map", "custom_partitioning"}
    return (
        bool(jaxpr.effects - call_effects())
        or any(equation.primitive.name in names for equation in jaxpr.eqns)
        or any(map(needs_whole_program, jax._src.core.subjaxprs(jaxpr)))
    )


def allow_export(target: str) -> None:
    """jax.export refuses a custom call unless it is known to keep its meaning."""
    import_module("jax._src.export._export")._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.add(target)


# ---- Lowering ----


def lower(context: Any, function: Callable[..., Any], values: Any, devices: Any = None) -> Any:
    """Lowers `function`, which sees types without a mesh, and then gives the results the sharding
    that their types state. `devices` is for a function that uses custom_partitioning."""
    mlir = jax._src.interpreters.mlir
    inner = context.replace(avals_in=[plain_type(x.shape, x.dtype) for x in context.avals_in])
    if devices:
        module = context.module_context
        axes = dataclasses.replace(module.axis_context, device_assignment=devices)
        inner = inner.replace(module_context=module.replace(axis_context=axes))

    def meshless(*operands: Any) -> Any:
        with without_mesh():  # JAX 0.6.2 puts the equation's mesh back before it traces
            return function(*operands)

    with without_mesh():
        results = mlir.lower_fun(meshless, multiple_results=True)(inner, *values)
    context.set_tokens_out(inner.tokens_out)
    pairs = zip(results, context.avals_out, strict=True)
    return [mlir.lower_with_sharding_in_types(context, value, aval) for value, aval in pairs]


def is_for_export(context: Any) -> bool:
    return bool(context.module_context.lowering_parameters.for_export)


def is_partly_manual(context: Any) -> bool:
    """Whether this is in a shard_map over only some of a mesh's axes."""
    axes = context.module_context.axis_context
    if not getattr(axes, "manual_axes", ()):
        return False
    return any(size > 1 and name not in axes.manual_axes for name, size in axes.mesh.shape.items())


def would_abort_on_custom_call(context: Any) -> bool:
    """XLA's older partitioner does."""
    return is_partly_manual(context) and not getattr(jax.config, "jax_use_shardy_partitioner", True)


def device_count(context: Any) -> int:
    """How many XLA is yet to split the program among. In a shard_map, that has been done."""
    return int(getattr(context.module_context.axis_context, "num_devices", 1))


def devices_to_partition(context: Any) -> tuple[Any, ...]:
    """As many devices as XLA is yet to split the program among, or none if no Python callback can
    take part in that. They stand for the positions 0, 1, ... of the program's own devices.

    JAX would tell the real ones only to a primitive that gives up on abstract and mixed meshes.
    """
    module, count = context.module_context, device_count(context)
    if count == 1 or is_for_export(context) or module.backend is None:
        return ()
    devices = tuple(module.backend.devices()[:count])
    return devices if len(devices) == count else ()


def tiles_of(sharding: Any, rank: int) -> tuple[list[int], list[int]] | None:
    """For a sharding that custom_partitioning has not decoded: the shape of its grid of devices,
    which starts with the tensor's axes, and their positions in it. None if it is not split."""
    split = sharding and sharding._to_xla_hlo_sharding(rank)
    if not split or not split.is_tiled() or split.is_replicated():
        return None
    return split.tile_assignment_dimensions(), split.tile_assignment_devices()


def sharding_from_tiles(devices: Sequence[Any], grid: Any) -> Any:
    """`grid` is an array of positions, with an axis for each of the tensor's and one of copies."""
    xla = jax._src.lib.xla_client
    split = xla.HloSharding.replicate()
    if grid.shape[-1] < grid.size:
        split = xla.HloSharding.subgroup_with_device_ordering(
            grid, [xla.OpSharding.Type.REPLICATED]
        )
    return jax._src.sharding_impls.GSPMDSharding(devices, split)
