"""RMSNorm under JAX's transforms, against the same kernel behind a hand-written jax.ffi handler."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import ndport as nd
from harness import Case
from ndport._build import build

EXTENDED = True

LAYERS = 32


def like(x: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def by_hand(path: Path) -> Callable[..., jax.Array]:
    library = ctypes.CDLL(str(path))
    for name in ("Norm", "NormBackward"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)))

    @jax.custom_vjp
    def norm(x, w):
        return jax.ffi.ffi_call("Norm", like(x), vmap_method="expand_dims")(x, w)

    def backward(saved, g):
        return jax.ffi.ffi_call("NormBackward", tuple(map(like, saved)))(g, *saved)

    norm.defvjp(lambda x, w: (norm(x, w), (x, w)), backward)
    return norm


def layers(norm: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    def model(x, w):
        for _ in range(LAYERS):
            x = norm(x, w)
        return x

    return model


def mapped(norm: Callable[..., jax.Array], axis: int = 0) -> Callable[..., jax.Array]:
    return jax.vmap(norm, (axis, None), axis)


def gradients(norm: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    both = jax.grad(lambda x, w: jnp.square(norm(x, w)).sum(), (0, 1))
    return lambda x, w: both(x, w)[0]


def row(name: str, ours: object, peers: dict[str, object], shape: tuple[int, ...], target) -> Case:
    rng = np.random.default_rng(0)
    x, w = (jnp.asarray(rng.uniform(0.5, 1.5, each), jnp.float32) for each in (shape, shape[-1]))
    for peer in peers.values():
        np.testing.assert_allclose(ours(x, w), peer(x, w), rtol=1e-2, atol=1e-4)
    names = {f"f{index}": f for index, f in enumerate([ours, *peers.values()])}
    first, *others = (f"{each}(x, w).block_until_ready()" for each in names)
    return Case(
        name, first, dict(zip(peers, others, strict=True)), names | {"x": x, "w": w}, target
    )


def cases() -> Iterator[Case]:
    path = build(
        Path(__file__).with_suffix(".cpp").read_text(),
        "c++",
        ["-isystem", jax.ffi.include_dir(), "-DNDEBUG"],
    )
    kernels, handler = nd.load_library(path), by_hand(path)
    norm = kernels.norm
    norm.register_backward(
        lambda grads, args, _: kernels.norm_backward(*grads, *args), needs_results=False
    )

    small, large, batch = (4, 16), (256, 1024), (64, 8, 64)
    for name, transform, shape in [
        ("jit, 4x16", lambda f: f, small),
        ("jit, 256x1024", lambda f: f, large),
        (f"jit, {LAYERS} calls in one program, 4x16", layers, small),
        ("jit of vmap, 64x8x64", mapped, batch),
        ("jit of grad, 4x16", gradients, small),
        ("jit of grad, 256x1024", gradients, large),
        (
            f"jit of grad, {LAYERS} calls in one program, 4x16",
            lambda f: gradients(layers(f)),
            small,
        ),
    ]:
        peers = {"jax.ffi handler": jax.jit(transform(handler))}
        yield row(name, jax.jit(transform(norm)), peers, shape, 0.95)

    def through_callback(x, w):
        return jax.pure_callback(lambda *args: norm(*map(np.asarray, args)), like(x), x, w)

    peers = {"jax.pure_callback": jax.jit(through_callback)}
    yield replace(row("jit, against a callback", jax.jit(norm), peers, small, 3), context=True)

    for name, function in {
        "jit of vmap": mapped(norm),
        "jit of vmap of axis 1": mapped(norm, 1),
        "jit of vmap of vmap": mapped(mapped(norm)),
    }.items():
        peers = {"the whole batch": jax.jit(norm)}
        yield row(f"{name}, against no vmap", jax.jit(function), peers, batch, 0.83)
    ours, peers = gradients(mapped(norm)), {"the whole batch": jax.jit(gradients(norm))}
    yield row("jit of grad of vmap, against no vmap", jax.jit(ours), peers, batch, 0.83)

    loose = jnp.ones(small)
    for name, x in {"uncommitted": loose, "committed": jax.device_put(loose, loose.device)}.items():
        peers = {"JAX's own -x": "(-x).block_until_ready()"}
        names = {"negate": kernels.negate, "x": x}
        yield Case(f"eager, {name}", "negate(x).block_until_ready()", peers, names, 0.85)
    for name, transform in {"eager vmap": mapped, "eager grad": gradients}.items():
        yield row(name, transform(norm), {"jax.ffi handler": transform(handler)}, batch, 1)
