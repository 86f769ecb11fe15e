"""The command line: `python -m ndport config` and `python -m ndport check`."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Sequence

from . import __version__
from ._build import get_include, source_root

PYTHON_FREE = ("core", "copy", "cuda", "dispatch")
CONFIG_OPTIONS = {
    "--include": "the folder of ndport's headers, on a line of its own",
    "--cflags": "the flags that compile a kernel library or an extension",
    "--sources": "the C files with which a program compiles ndport in, without Python",
    "--source-flags": "the flags that compile and link those files",
}


def config(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    root = source_root()
    words = []
    if arguments.cflags or arguments.source_flags:
        words.append(f"-I{get_include()}")
    if arguments.sources:
        words += sorted(str(path) for part in PYTHON_FREE for path in (root / part).glob("*.c"))
    # Last, because a linker only searches a library for the files before it.
    if arguments.source_flags:
        words += [f"-I{root}", "-D_GNU_SOURCE", "-pthread", "-ldl", "-lm"]
    if not (words or arguments.include):
        parser.error(f"give at least one of {', '.join(CONFIG_OPTIONS)}")
    if arguments.include:
        print(get_include())
    if words:
        print(shlex.join(words))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A wrong call exits with status 2."""
    words = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(prog="ndport", description="ndport's command-line tools.")
    parser.add_argument("--version", action="version", version=f"ndport {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "print what a compiler needs to build against ndport"
    config_parser = commands.add_parser("config", help=summary, description=summary)
    for option, text in CONFIG_OPTIONS.items():
        config_parser.add_argument(option, action="store_true", help=text)

    summary = "test a library's DLPack support"
    check_parser = commands.add_parser("check", help=summary, description=summary)
    # Build systems run `config` often, and should not wait for the checker to import.
    if "check" in words:
        from ._check import cli

        cli.add_arguments(check_parser)

    arguments = parser.parse_args(words)
    return cli.run(arguments) if arguments.command == "check" else config(config_parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
