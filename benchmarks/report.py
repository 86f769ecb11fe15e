"""Benchmark results as text."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import ndport as nd
from harness import Result

PEERS = ["numpy", "ml_dtypes", "torch", "jax", "apache-tvm-ffi"]


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    versions = [
        f"{name} {package.version}"
        for name in PEERS
        for package in metadata.distributions(name=name)
    ]
    isa = f" with NDPORT_ISA={os.environ['NDPORT_ISA']}" if os.environ.get("NDPORT_ISA") else ""
    return (
        f"{model[1] if model else platform.machine()}{isa}, {nd.get_num_threads()} threads, "
        f"{platform.system()}, CPython {platform.python_version()}, {', '.join(versions)}."
    )


def duration(seconds: float) -> str:
    if seconds < 1e-5:
        return f"{seconds * 1e9:,.0f} ns"
    return f"{seconds * 1e6:,.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"


def table(results: list[Result]) -> str:
    rows = [["case", "ndport", "fastest peer", "its time", "ratio", "target", "note"]]
    for result in results:
        rows.append(
            [
                result.name,
                duration(result.seconds["ours"]) if result.seconds else "",
                result.peer or "",
                duration(result.seconds[result.peer]) if result.peer in result.seconds else "",
                f"{result.ratio:.2f}x" if result.ratio else "",
                f"{result.target:g}x{'' if result.met else ' (missed)'}" if result.target else "",
                result.note,
            ]
        )
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    """The first row is the heading. A column with nothing under its heading is left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    lines = [f"| {' | '.join(row)} |" for row in zip(*padded, strict=True)]
    lines.insert(1, "|" + "|".join("-" * (len(column[0]) + 2) for column in padded) + "|")
    return "\n".join(lines) + "\n"
