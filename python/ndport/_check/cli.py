"""The `check` subcommand."""

import argparse
import shutil
import sys

from .runner import DEFAULT_TIMEOUT, WrongCall, check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the subcommand's arguments on `parser`."""
    parser.epilog = (
        "Exit status: 0 if clean; 1 after a breach, a crash, a hang or a case that could not "
        "finish; 2 for a wrong call."
    )
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="numpy, torch, jax, pyarrow, tvm_ffi, tensorflow, mlx, paddle, warp or ndport; an "
        "array API module; module:name for a framework that the module registers; or "
        "module:attribute for an adapter: an object with from_dlpack, from_numpy or both",
    )
    parser.add_argument("--json", action="store_true", help="print every result as JSON")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="also list passes, and why a feature is absent"
    )
    parser.add_argument("--strict", action="store_true", help="let warnings fail the run too")
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="PATTERN",
        help="run only these cases, such as consumer.layout or '*.readonly'; may be repeated",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="how long a case may take before it counts as a hang (default: %(default)g)",
    )


def _show(line: str) -> None:
    """Rewrites the status line, on a terminal only."""
    if sys.stderr.isatty():
        sys.stderr.write("\r\x1b[K" + line[: shutil.get_terminal_size().columns - 1])
        sys.stderr.flush()


def run(arguments: argparse.Namespace) -> int:
    """Checks the target, prints the report, and returns the exit status."""
    try:
        try:
            _show(f"loading {arguments.target}")
            report = check(
                arguments.target,
                only=arguments.only,
                strict=arguments.strict,
                timeout=arguments.timeout,
                progress=lambda done, total, case: _show(f"[{done + 1}/{total}] {case}"),
            )
        finally:
            _show("")
    except WrongCall as error:
        print(f"ndport check: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("ndport check: interrupted", file=sys.stderr)
        return 130
    print(report.to_json() if arguments.json else report.to_text(verbose=arguments.verbose))
    return 1 if report.failures else 0
