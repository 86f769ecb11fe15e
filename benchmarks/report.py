"""Benchmark results as Markdown tables and a chart."""

import os
import platform
import re
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from harness import Result

ROOT = Path(__file__).resolve().parent.parent
PEERS = ["numpy", "ml_dtypes", "torch", "jax", "apache-tvm-ffi"]


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in PEERS)
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, {platform.system()}, "
        f"CPython {platform.python_version()}, {versions}."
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
                duration(result.seconds["ours"]),
                result.peer or "",
                duration(result.seconds[result.peer]) if result.peer else "",
                f"{result.ratio:.2f}x" if result.ratio else "",
                f"{result.target:g}x{'' if result.met else ' (missed)'}" if result.target else "",
                result.note,
            ]
        )
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    lines = [f"| {' | '.join(row)} |" for row in zip(*padded, strict=True)]
    lines.insert(1, "|" + "|".join("-" * (len(column[0]) + 2) for column in padded) + "|")
    return "\n".join(lines) + "\n"


def draw_chart(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = results[::-1]
    figure = Figure(figsize=(8, 0.34 * len(rows) + 1), layout="constrained")
    plot = figure.subplots()
    bars = plot.barh([row.name for row in rows], [row.ratio for row in rows], color="#2a6f97")
    plot.bar_label(bars, [f"{row.ratio:.1f}x {row.peer}" for row in rows], padding=4, fontsize=9)
    plot.axvline(1, color="#444444", linewidth=1, linestyle=":")
    plot.set_xlim(0, 1.5 * max(row.ratio for row in rows))
    plot.set_xlabel("speed as a multiple of the fastest peer's (4x4 float32)")
    plot.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def replace_block(page: Path, name: str, content: str) -> None:
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(pattern.sub(lambda found: found[1] + content + found[2], page.read_text()))


def publish(results: dict[str, list[Result]]) -> None:
    """Rewrites each measured group's block of docs/performance.md, and the README's chart."""
    page = ROOT / "docs" / "performance.md"
    replace_block(page, "machine", machine() + "\n")
    for group, rows in results.items():
        if rows:
            replace_block(page, group, table(rows))
    if "exchange" in results and "operators" in results:
        calls = [replace(row, name=f"kernel call, {row.name}") for row in results["operators"]]
        rows = results["exchange"] + calls
        headline = [row for row in rows if row.target and row.seconds["ours"] < 1e-4]
        draw_chart(headline, ROOT / "docs" / "ratios.png")
