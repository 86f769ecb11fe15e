"""Verdicts, and the two forms of a report."""

import json
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from .rules import Rule


class Verdict(Enum):
    """How a case ended, worst first."""

    CRASH = "crash"
    HANG = "hang"
    BREACH = "breach"
    ERROR = "error"
    WARNING = "warning"
    ABSENT = "absent"
    PASS = "pass"


@dataclass(frozen=True)
class Result:
    """One case's verdict. Every breach and warning has a rule."""

    case: str
    verdict: Verdict
    detail: str = ""
    rule: Rule | None = None


@dataclass(frozen=True)
class Report:
    """The results of one run against one target."""

    target: str
    version: str
    results: tuple[Result, ...]
    strict: bool = False

    @property
    def failures(self) -> list[Result]:
        """The results that make the run fail."""
        tolerated = [Verdict.PASS, Verdict.ABSENT] + ([] if self.strict else [Verdict.WARNING])
        return [result for result in self.results if result.verdict not in tolerated]

    def counts(self) -> dict[str, int]:
        found = Counter(result.verdict for result in self.results)
        return {verdict.value: found[verdict] for verdict in Verdict}

    def to_json(self) -> str:
        results = [
            {
                "case": result.case,
                "verdict": result.verdict.value,
                "detail": result.detail,
                "rule": result.rule
                and {
                    "name": result.rule.label,
                    "source": result.rule.source,
                    "text": result.rule.text,
                },
            }
            for result in self.results
        ]
        summary = {"target": self.target, "version": self.version, "clean": not self.failures}
        return json.dumps({**summary, "counts": self.counts(), "results": results}, indent=2)

    def to_text(self, *, verbose: bool = False) -> str:
        """Findings, worst first; then what is absent, a line to a family; then the totals."""
        quiet = () if verbose else (Verdict.ABSENT, Verdict.PASS)
        blocks = [
            f"DLPack conformance of {self.target} {self.version}".rstrip(),
            describe(result for result in self.results if result.verdict not in quiet),
        ]
        if not verbose:
            absent = by_family(r.case for r in self.results if r.verdict is Verdict.ABSENT)
            blocks.append("\n".join(_entry("ABSENT", family) for family in absent))
        totals = ", ".join(f"{count} {name}" for name, count in self.counts().items() if count)
        blocks.append(f"{'FAILED' if self.failures else 'CLEAN'}: {totals}")
        return "\n\n".join(block for block in blocks if block)


def by_family(cases: Iterable[str]) -> list[str]:
    """Shortens "a.b.x" and "a.b.y" to "a.b.{x, y}"."""
    families = defaultdict(list)
    for case in cases:
        family, _, member = case.rpartition(".")
        families[family].append(member)
    return [
        f"{family}.{members[0]}" if len(members) == 1 else f"{family}.{{{', '.join(members)}}}"
        for family, members in families.items()
    ]


def merged(results: Iterable[Result]) -> list[Result]:
    """Worst first, with the cases that ended in the very same way joined into one result."""
    alike = defaultdict(list)
    for result in sorted(results, key=lambda result: list(Verdict).index(result.verdict)):
        alike[result.verdict, result.detail, result.rule].append(result.case)
    return [Result(", ".join(by_family(cases)), *outcome) for outcome, cases in alike.items()]


def describe(results: Iterable[Result]) -> str:
    """The results as text, each with what was seen and the rule that it goes against."""
    lines = []
    for result in merged(results):
        lines.append(_entry(result.verdict.name, result.case))
        if result.detail:
            lines.append(_entry("", result.detail))
        if rule := result.rule:
            lines.append(_entry("", f"rule {rule.label} [{rule.source}]: {rule.text}"))
    return "\n".join(lines)


def _entry(label: str, text: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent=label.ljust(9), subsequent_indent=" " * 11, break_on_hyphens=False
    )
