"""Copies that nobody picked: every layout with every pair of dtypes, at sizes drawn from a seed.

Each turn starts just after a parallel torch op, whose threads then spin, as they do in real use.
"""

import math
import os
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

import harness
import ndport as nd
from copies import dtype, filled, parallel_torch_op, tensor
from harness import Case, Result

SEED = int(os.environ.get("SWEEP_SEED", "0"))
SMALLEST_SIDE, LARGEST_SIDE = 96, 1500
#: Each of this many equal parts of that range, on a log scale, gives one size.
SIZES = 3
LOSING, MOST_LOSING, MEAN_TARGET = 0.9, 0.02, 1.8
PAIRS = [
    ("float32", "float32"),
    ("float64", "float64"),
    ("uint8", "uint8"),
    ("float64", "float32"),
    ("float32", "float16"),
    ("float32", "bfloat16"),
    ("uint8", "float32"),
    ("int64", "int32"),
    ("int32", "int64"),
    ("float32", "int32"),
]

Make = Callable[..., np.ndarray]


def heads(make: Make, rows: int, columns: int, draw: random.Random) -> np.ndarray:
    width = draw.choice([16, 32, 64, 128])
    return make(2, rows // 2, max(2, columns // width), width).transpose(0, 2, 1, 3)


def channels_last(make: Make, rows: int, columns: int, draw: random.Random) -> np.ndarray:
    channels = draw.choice([3, 8, 16, 32, 64])
    side = math.isqrt(rows * columns // (2 * channels))
    return make(2, channels, side, side).transpose(0, 2, 3, 1)


#: Each makes a source of about rows * columns elements, to be copied into C order.
LAYOUTS: dict[str, Callable[[Make, int, int, random.Random], np.ndarray]] = {
    "dense": lambda make, rows, columns, _: make(rows, columns),
    "transposed": lambda make, rows, columns, _: make(rows, columns).T,
    "every other column": lambda make, rows, columns, _: make(rows, 2 * columns)[:, ::2],
    "8x8 transposes": lambda make, rows, columns, _: make(rows * columns // 64, 8, 8).mT,
    "attention heads": heads,
    "NCHW to NHWC": channels_last,
}


def sources() -> Iterator[tuple[str, np.ndarray, str]]:
    draw = random.Random(SEED)
    span = LARGEST_SIDE / SMALLEST_SIDE
    for layout, arrange in LAYOUTS.items():
        for source, target in PAIRS:
            for part in range(1 if harness.brief else SIZES):
                rows, columns = (
                    round(SMALLEST_SIDE * span ** ((part + draw.random()) / SIZES)) for _ in "rc"
                )
                src = arrange(lambda *shape, name=source: filled(shape, name), rows, columns, draw)
                yield (
                    f"{layout}, {source} to {target}, {'x'.join(map(str, src.shape))}",
                    src,
                    target,
                )


def cases() -> Iterator[Case]:
    torch.set_num_threads(nd.get_num_threads())
    parallel_op = parallel_torch_op()
    for name, src, target in sources():
        dst = np.empty(src.shape, dtype(target))
        names = {
            "copyto": nd.copyto,
            "np_copyto": np.copyto,
            "dst": dst,
            "src": src,
            "nd_src": nd.asarray(src),
            "torch_dst": tensor(dst),
            "torch_src": tensor(src),
            "nd_dtype": nd.DType(target),
            "np_dtype": dst.dtype,
            "torch_dtype": getattr(torch, target),
            "dense": torch.contiguous_format,
        }
        options = {"namespace": names, "prepare": parallel_op, "turn": 0.001}
        peers = {"NumPy": "np_copyto(dst, src, 'unsafe')", "torch": "torch_dst.copy_(torch_src)"}
        yield Case(f"copyto: {name}", "copyto(dst, src, casting='unsafe')", peers, **options)
        peers = {
            "NumPy": "src.astype(np_dtype, order='C')",
            "torch": "torch_src.to(torch_dtype, memory_format=dense, copy=True)",
        }
        yield Case(f"astype: {name}", "nd_src.astype(nd_dtype, order='C')", peers, **options)


def mean_row(name: str, results: list[Result], whole: bool) -> Result:
    losing = sum(result.ratio < LOSING for result in results)
    note = f"{losing} of {len(results)} ({losing / len(results):.1%}) under {LOSING}x"
    if whole:
        missed = losing > MOST_LOSING * len(results)
        note += f"; the target is at most {MOST_LOSING:.0%}{' (missed)' if missed else ''}"
    mean = statistics.geometric_mean(result.ratio for result in results)
    return Result(name, {}, "NumPy or torch", mean, MEAN_TARGET if whole else None, note)


def summary(results: list[Result]) -> list[Result]:
    rows = []
    for call in "copyto", "astype":
        own = [result for result in results if result.name.startswith(call)]
        worst = min(own, key=lambda result: result.ratio)
        rows.append(mean_row(f"{call}, geometric mean", own, whole=True))
        rows.append(replace(worst, name=f"{call}, worst case", note=worst.name.partition(": ")[2]))
    for layout in LAYOUTS:
        own = [result for result in results if f": {layout}," in result.name]
        rows.append(mean_row(f"{layout}, geometric mean", own, whole=False))
    return rows
