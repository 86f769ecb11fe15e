"""Runs the benchmarks and prints ndport's speed as a ratio to the fastest peer.

Each group is a module in this folder whose cases() yields harness.Case objects.
"""

import argparse
import dataclasses
import importlib
import json
from pathlib import Path

import report
from harness import Result, measure

GROUPS = ["exchange", "arrays", "copies", "operators", "typed_calls", "models", "gpu"]
PRESENT = [name for name in GROUPS if (Path(__file__).parent / f"{name}.py").exists()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="group", help=f"any of {', '.join(PRESENT)}")
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases with this in their name")
    parser.add_argument("--rounds", type=int, default=21, help="turns that each contender gets")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument(
        "--publish", action="store_true", help="rewrite the figures and chart in the docs"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(PRESENT):
        parser.error(f"no group {', '.join(sorted(unknown))}; choose from {', '.join(PRESENT)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.publish and arguments.k:
        parser.error("--publish takes whole groups, so it cannot be combined with -k")

    results: dict[str, list[Result]] = {}
    for group in arguments.groups or PRESENT:
        cases = importlib.import_module(group).cases()
        results[group] = [measure(c, arguments.rounds) for c in cases if arguments.k in c.name]
        if results[group] and not arguments.json:
            print(f"{group}\n\n{report.table(results[group])}", flush=True)
    if arguments.json:
        groups = {
            group: [{**dataclasses.asdict(row), "met": row.met} for row in rows]
            for group, rows in results.items()
        }
        print(json.dumps({"machine": report.machine(), "groups": groups}, indent=2))
    else:
        print(report.machine())
    if arguments.publish:
        report.publish(results)


if __name__ == "__main__":
    main()
