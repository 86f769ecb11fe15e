"""`python -m ndport check-op`."""

from __future__ import annotations

import argparse

from ndport._core import _library_operators
from ndport._ops.library import load_library
from ndport._ops.state import schema_of

from .cases import size_names
from .driver import DEFAULT_TIMEOUT, check_op


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", help="the path of a compiled kernel library")
    parser.add_argument("names", nargs="*", metavar="operator", help="check only these")
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        type=_size,
        metavar="NAME=A,B",
        help="the only sizes for this name, in each schema that has it",
    )
    parser.add_argument("--seed", type=int, default=0, help="picks other random inputs")
    parser.add_argument(
        "--timeout", type=float, default=DEFAULT_TIMEOUT, help="the seconds that a call may take"
    )


def _size(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.partition("=")
    try:
        return name, [int(size) for size in sizes.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"got {text!r}, expected as in d=64,128") from None


def run(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    """Gives 1 if an operator fails or cannot be checked."""
    try:
        library = load_library(arguments.library)
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        parser.error(str(error))
    ops = {op.name.partition("::")[2]: op for op in _library_operators(library)}
    chosen = [name.rpartition("::")[2] for name in arguments.names]
    if unknown := [name for name in chosen if name not in ops]:
        parser.error(f"there is no operator {unknown[0]}; there are: {', '.join(sorted(ops))}")
    names = {op: size_names(schema_of(op)) for op in ops.values()}
    for name, _ in arguments.size:
        if not any(name in each for each in names.values()):
            parser.error(f"no schema has a size named {name}")
    passed = failed = 0
    for op in (ops[name] for name in chosen or sorted(ops)):
        if not (op.has_kernel("CPU") or op.has_kernel(None)):
            print(f"skipped {op.name}: it has no CPU kernel")
            continue
        sizes = {name: options for name, options in arguments.size if name in names[op]}
        try:
            check_op(op, sizes=sizes, seed=arguments.seed, timeout=arguments.timeout)
        except (AssertionError, ValueError) as error:
            failed += 1
            print(f"FAILED {error}", flush=True)
        else:
            passed += 1
            print(f"ok {op.name}", flush=True)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0
