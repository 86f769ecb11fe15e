"""Rewrites the results in compatibility.md from fresh runs: python docs/compatibility.py"""

import itertools
import platform
import sys
from pathlib import Path

from ndport._check.report import Report, Verdict, merged
from ndport._check.rules import Rule
from ndport._check.runner import check, matches

PAGE = Path(__file__).with_suffix(".md")
MARKER = "<!-- Everything below is written by docs/compatibility.py. -->"
#: Each has an overview of its own.
GROUPS = [
    ("ndport", "numpy", "torch", "jax", "pyarrow", "tvm_ffi"),
    ("tensorflow", "mlx", "paddle", "warp", "array_api_strict"),
]
#: A case counts towards the first row that matches it.
ROWS = {
    "Producer: dtypes": "producer.dtype",
    "Producer: layouts": "producer.layout",
    "Producer: special arrays": "producer.special",
    "Producer: lifetime": "producer.lifetime",
    "Producer: keywords, versions, flags": "producer",
    "Consumer: dtypes": "consumer.dtype",
    "Consumer: layouts": "consumer.layout",
    "Consumer: malformed tensors": "consumer.malformed",
    "Consumer: lifetime": "consumer.lifetime",
    "Consumer: keywords, versions, read-only": "consumer",
    "Exchange table": "table",
}


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in ln) + " |" for ln in lines)


def row_of(case: str) -> str:
    return next(row for row, pattern in ROWS.items() if matches(case, pattern))


def cell(report: Report, row: str) -> str:
    verdicts = [result.verdict for result in report.results if row_of(result.case) == row]
    if set(verdicts) <= {Verdict.ABSENT}:
        return "none"
    failing = {result.verdict for result in report.failures}
    counts = [(verdict, f"{verdicts.count(verdict)} {verdict.value}") for verdict in Verdict]
    return ", ".join(f"**{n}**" if v in failing else n for v, n in counts if v in verdicts)


def overview(reports: list[Report]) -> str:
    header = ["", *(f"{report.target} {report.version}" for report in reports)]
    return table(header, [[row, *(cell(report, row) for report in reports)] for row in ROWS])


def findings(report: Report) -> str:
    found = merged(r for r in report.results if r.verdict not in (Verdict.PASS, Verdict.ABSENT))
    rows = [
        [r.verdict.value, f"`{r.case}`", f"`{r.detail}`", r.rule.label if r.rule else ""]
        for r in found
    ]
    body = table(["Verdict", "Cases", "What happened", "Rule"], rows)
    body = body if rows else "No crash, hang, breach or warning."
    return f"### {report.target} {report.version}\n\n{body}"


def rules() -> str:
    rows = [[rule.label, rule.source, rule.text] for rule in Rule]
    return table(["Rule", "Written in", "In short"], rows).replace("__", r"\_\_")


def main() -> None:
    reports = {}
    for target in itertools.chain(*GROUPS):
        print(f"checking {target}", file=sys.stderr)
        reports[target] = check(target)
    machine = f"CPython {platform.python_version()}, {platform.system()} {platform.machine()}"
    sections = [
        PAGE.read_text().partition(MARKER)[0] + MARKER,
        "## Results",
        f"From `python docs/compatibility.py` on {machine}, each library in its default "
        "configuration. `--verbose` says why each absent feature is absent.",
        *(overview([reports[target] for target in group]) for group in GROUPS),
        *map(findings, reports.values()),
        "## Rules",
        rules(),
    ]
    PAGE.write_text("\n\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
