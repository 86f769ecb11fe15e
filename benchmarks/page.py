"""Publishing: the tables in docs/performance.md, and the summary and chart that are made of them.

Those two are read back from the page, so they hold every row even when only one group was run.
"""

import re
import statistics
from pathlib import Path
from typing import NamedTuple

import report
from harness import Result

DOCS = Path(__file__).resolve().parent.parent / "docs"
BLOCK = re.compile(r"<!-- (?!end )(\w+) -->\n(.*?)<!-- end -->", re.DOTALL)
WINNING, LOSING, INK = "#2a6f97", "#c1552c", "#444444"


class Row(NamedTuple):
    name: str
    peer: str
    ratio: float


def with_blocks(text: str, blocks: dict[str, str]) -> str:
    return BLOCK.sub(
        lambda found: f"<!-- {found[1]} -->\n{blocks.get(found[1], found[2])}<!-- end -->", text
    )


def published_rows(text: str) -> dict[str, list[Row]]:
    """By group, every row that has a ratio."""
    groups: dict[str, list[Row]] = {}
    for group, table in BLOCK.findall(text):
        lines = [[cell.strip() for cell in line.split("|")] for line in table.splitlines()]
        for line in lines[2:]:
            cells = dict(zip(lines[0], line, strict=False))
            if cells.get("ratio"):
                row = Row(cells["case"], cells["fastest peer"], float(cells["ratio"][:-1]))
                groups.setdefault(group, []).append(row)
    return groups


def summary(groups: dict[str, list[Row]]) -> str:
    lines = [["group", "rows", "median ratio", "lowest", "highest", "rows under 1x"]]
    everything = [row for rows in groups.values() for row in rows]
    for group, rows in [*groups.items(), ("all", everything)]:
        ratios = [row.ratio for row in rows]
        figures = [f"{pick(ratios):.2f}x" for pick in (statistics.median, min, max)]
        lines.append([group, str(len(rows)), *figures, str(sum(ratio < 1 for ratio in ratios))])
    return report.markdown(lines)


def draw_chart(groups: dict[str, list[Row]], path: Path) -> None:
    """Bars start at 1x on a log scale, so that a loss is as long as a win by the same factor."""
    from matplotlib.figure import Figure

    lines = [line for group, rows in groups.items() for line in [group, *rows]]
    figure = Figure(figsize=(9, 0.17 * len(lines) + 0.9), layout="constrained")
    plot = figure.subplots()
    ratios = [1.0]
    for y, line in enumerate(lines):
        if isinstance(line, Row):
            ratio = max(line.ratio, 0.01)
            ratios.append(ratio)
            plot.barh(y, ratio - 1, left=1, height=0.7, color=WINNING if ratio >= 1 else LOSING)
            label = f" {line.ratio:.2f}x  {line.peer}"
            plot.text(max(ratio, 1), y, label, va="center", fontsize=8, color=INK)
    plot.set_yticks(range(len(lines)), [getattr(line, "name", line) for line in lines], fontsize=8)
    for label, line in zip(plot.get_yticklabels(), lines, strict=True):
        label.set_fontweight("normal" if isinstance(line, Row) else "bold")
    plot.set_xscale("log")
    ticks = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100]
    plot.set_xticks(ticks, [f"{tick:g}x" for tick in ticks], fontsize=8)
    plot.minorticks_off()
    plot.set(xlim=(min(ratios) / 1.3, max(ratios) * 12), ylim=(len(lines), -0.5))
    plot.tick_params(labeltop=True, left=False, labelsize=8)
    plot.axvline(1, color=INK, linewidth=0.8)
    plot.set_title("ndport's speed as a multiple of the fastest peer's", fontsize=10)
    plot.spines[["left", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def publish(results: dict[str, list[Result]], docs: Path = DOCS) -> None:
    page = docs / "performance.md"
    text = page.read_text()
    tables = {group: report.table(rows) for group, rows in results.items() if rows}
    text = with_blocks(text, {**tables, "machine": report.machine() + "\n"})
    groups = published_rows(text)
    page.write_text(with_blocks(text, {"summary": summary(groups)}))
    draw_chart(groups, docs / "ratios.png")
    if unplaced := sorted(tables.keys() - dict(BLOCK.findall(text)).keys()):
        raise SystemExit(f"{page} has no <!-- {unplaced[0]} --> block for that group's table")
