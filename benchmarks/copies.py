"""copyto into an existing array. Every contender reads and writes the very same memory."""

import functools
import timeit
from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np
import torch

import harness
import ndport as nd
from harness import Case

# Name, source dtype, destination dtype, source layout, and the ratio wanted at the largest size.
COPIES = [
    ("plain float32", "float32", "float32", "same", 1),
    ("float32 to float16", "float32", "float16", "same", 1),
    ("float16 to float32", "float16", "float32", "same", 1),
    ("float32 to bfloat16", "float32", "bfloat16", "same", 1),
    ("bfloat16 to float32", "bfloat16", "float32", "same", 1),
    ("float32 to float8_e4m3fn", "float32", "float8_e4m3fn", "same", 2),
    ("float8_e4m3fn to float32", "float8_e4m3fn", "float32", "same", 8),
    ("float32 to float4", "float32", "float4_e2m1fn", "same", 15),
    ("float32 transpose", "float32", "float32", "transposed", 1.5),
    ("uint8 HWC to float32 CHW", "uint8", "float32", "planar", 1.3),
]
# Seconds after which OpenMP's threads have stopped spinning.
OPENMP_SPIN = 0.03


def parallel_torch_op() -> Callable[[], object]:
    return torch.zeros(torch.get_num_threads() << 16).neg_


def shrunk(side: int) -> int:
    return side // 16 if harness.brief else side


def dtype(name: str) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, name, name))


@functools.cache
def sample(name: str) -> np.ndarray:
    random = np.random.default_rng(0)
    values = random.integers(0, 128, 1 << 16) if "int" in name else random.normal(size=1 << 16)
    return values.astype(dtype(name))


def filled(shape: tuple[int, ...], name: str) -> np.ndarray:
    """An array of ordinary values."""
    return np.resize(sample(name), shape)


def arrays(source: str, target: str, layout: str, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A destination in C order, and a source of ordinary values."""
    shape = (side, side, 3) if layout == "planar" else (side, side)
    values = filled(shape, source)
    src = {"same": values, "transposed": values.T, "planar": np.moveaxis(values, -1, 0)}[layout]
    return np.empty(src.shape, dtype(target)), src


def tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def bandwidth(traffic: int, plain_traffic: int, seconds: dict[str, float]) -> str:
    """Counts the bytes read and the bytes written."""
    rate = traffic / seconds["ours"]
    return f"{rate / 1e9:.1f} GB/s, {rate * seconds['plain'] / plain_traffic:.0%} of a plain copy"


def copy_case(name: str, dst: np.ndarray, src: np.ndarray, target: float, large: bool) -> Case:
    names = {"copyto": nd.copyto, "np_copyto": np.copyto, "dst": dst, "src": src}
    plain_dst, plain_src = plain_arrays(shrunk(4096) if large else src.shape[-1])
    names |= {"plain_dst": plain_dst, "plain_src": plain_src}
    builtin = dst.dtype.isbuiltin == src.dtype.isbuiltin == 1
    peers = {"NumPy" if builtin else "ml_dtypes": "np_copyto(dst, src)"}
    if hasattr(torch, dst.dtype.name):
        names |= {"torch_dst": tensor(dst), "torch_src": tensor(src)}
        peers["torch"] = "torch_dst.copy_(torch_src)"
    return Case(
        f"{name}, {src.shape[-1]}x{src.shape[-1]}",
        "copyto(dst, src)",
        peers,
        names,
        target,
        references={"plain": "copyto(plain_dst, plain_src)"},
        note=functools.partial(bandwidth, dst.nbytes + src.nbytes, 2 * plain_src.nbytes),
        pause=OPENMP_SPIN if large else 0,
        prepare=None if large else parallel_torch_op(),
    )


@functools.cache
def plain_arrays(side: int) -> tuple[np.ndarray, np.ndarray]:
    return arrays("float32", "float32", "same", side)


def packed_case(side: int) -> Case:
    """The peer still writes a byte for each float4: ml_dtypes has no packed form."""
    dst, src = arrays("float32", "float4_e2m1fn", "same", side)
    case = copy_case("float32 to packed float4", dst, src, 15, large=True)
    packed = case.namespace["packed"] = nd.empty(src.shape, "float4_e2m1fn")
    case.ours = "copyto(packed, src)"
    case.note = functools.partial(bandwidth, packed.nbytes + src.nbytes, 2 * src.nbytes)
    return case


def lazy_copy(source: str, target: str, layout: str, side: int) -> Callable[[int], float]:
    """Allocates at the first call, which the harness does not count."""
    pair = functools.cache(lambda: arrays(source, target, layout, side))
    return lambda calls: timeit.timeit(functools.partial(nd.copyto, *pair()), number=calls)


def growth_case(name: str, *copy: str) -> Case:
    """Both sizes are beyond the caches, and the larger has ten times the elements."""
    return Case(
        f"{name}, 9487x9487",
        lazy_copy(*copy, shrunk(9487)),
        {},
        references={"tenth": lazy_copy(*copy, shrunk(3000))},
        note=lambda seconds: f"{seconds['ours'] / seconds['tenth']:.1f}x the time of 3000x3000",
    )


def cases() -> Iterator[Case]:
    torch.set_num_threads(nd.get_num_threads())
    for name, source, target, layout, ratio in COPIES:
        side = shrunk(2048 if layout == "planar" else 4096)
        yield copy_case(name, *arrays(source, target, layout, side), ratio, large=True)
    yield packed_case(shrunk(4096))
    for side in 512, 64:
        for name, source, target, layout, _ in COPIES:
            yield copy_case(name, *arrays(source, target, layout, side), 1, large=False)
    yield growth_case("float32 to bfloat16", "float32", "bfloat16", "same")
    yield growth_case("float32 transpose", "float32", "float32", "transposed")
    plain_arrays.cache_clear()
