"""Compiles a kernel library from source and loads it."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ndport._build import cache, inputs
from ndport._build.compiler import Compiler

if TYPE_CHECKING:
    from ndport._core import Namespace

__all__ = ["get_include", "load_inline"]

# The shared libraries that loaded kernel libraries were linked to, by real path and by the name
# that the loader knows them by. Each has the digest of every file that it could have been.
shared_libraries: dict[str, set[str]] = {}


def source_root() -> Path:
    """Return the csrc folder: inside the package when installed, two levels up in a checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "csrc"
    checkout = package.parent.parent / "csrc"
    for root in (installed, checkout):
        if (root / "include" / "ndport" / "base.h").is_file():
            return root
    raise FileNotFoundError(f"ndport's headers are missing from {installed}; reinstall ndport")


def get_include() -> str:
    """Return the folder to pass to a compiler's `-I`, for `#include <ndport/kernel.h>`."""
    return str(source_root() / "include")


def load_inline(
    source: str,
    language: Literal["c", "c++", "cuda"] = "c",
    *,
    flags: Iterable[str | os.PathLike[str]] = (),
) -> Namespace:
    """Compile the kernel library in `source`, load it, and return its namespace of operators.

    The compiler is `$CC`, `$CXX` or `$CUDACXX`, else the one on `PATH`. `flags` follow ndport's
    own on its command line, so they can override those and name libraries to link.

    The build is cached in `$NDPORT_CACHE_DIR` (by default `~/.cache/ndport`), and is repeated
    when the source, the flags, the compiler or any header or library that it reads changes.

    Raises RuntimeError if there is no compiler, or with the compiler's message if the build fails.
    """
    from ndport._ops.library import load_library

    with built(source, language, flags) as (compiler, result):
        linked = check_shared_libraries(compiler.words, result)
        namespace = load_library(result.library)
    shared_libraries.update(linked)
    return namespace


def build(source: str, language: str, flags: Iterable[str | os.PathLike[str]] = ()) -> Path:
    """Return the shared library built from `source`, compiling it unless it is cached."""
    with built(source, language, flags) as (_, result):
        return result.library


@contextlib.contextmanager
def built(
    source: str, language: str, flags: Iterable[str | os.PathLike[str]]
) -> Iterator[tuple[Compiler, cache.Build]]:
    """Lend the build of `source`, which nothing removes from the cache meanwhile."""
    if not isinstance(source, str):
        raise TypeError(
            f"source must be the text of a program, got {type(source).__name__}; "
            "for a file, pass Path(name).read_text()"
        )
    include = Path(get_include())
    compiler = Compiler(language, include, checked_flags(flags))
    limit = cache.size_limit()
    # These stand for ndport's headers in the key, so that it does not matter where they are.
    headers = sorted(path for path in include.glob("ndport/*") if path.is_file())
    entry = cache.Entry([source, *compiler.identity(), *map(cache.digest, headers)])
    with cache.locked(entry.folder, wait=True):
        yield compiler, entry.current() or rebuild(entry, compiler, source, limit)


def rebuild(entry: cache.Entry, compiler: Compiler, source: str, limit: int) -> cache.Build:
    with entry.workspace() as workspace:
        source_file = entry.keep(workspace, f"kernel{compiler.suffix}", source)
        library, searches, messages = compiler.run(source_file, workspace)
        result = entry.publish(workspace, library, searches)
    if cache.trim(entry.folder.parent, limit, keep=entry.folder) > limit:
        for earlier in set(entry.folder.glob("*.so")) - {result.library}:
            earlier.unlink(missing_ok=True)
    if messages:
        warnings.warn(f"compiling {source_file}:\n{messages}", RuntimeWarning, stacklevel=5)
    return result


def check_shared_libraries(words: list[str], result: cache.Build) -> dict[str, set[str]]:
    """Return the shared libraries that `words` name, unless the loader would take another that it
    has loaded for one of them."""
    names = inputs.library_names(words) | set(map(os.path.basename, inputs.parts_of(words)))
    linked: dict[str, set[str]] = {}
    for path, digest in result.inputs.items():
        name = os.path.basename(path)
        if name in names and (match := re.fullmatch(r"(.*)\.(?:so|dylib)[.\d]*", name)):
            # The name that the kernel library asks the loader for is one of its strings.
            stem = re.escape(os.fsencode(match[1]))
            pattern = rb"\0((?:[^\0]*/)?%s\.(?:so|dylib)[.\d]*)(?=\0)" % stem
            needed = re.findall(pattern, result.library.read_bytes())
            for key in (os.path.realpath(path), *map(os.fsdecode, needed)):
                linked.setdefault(key, set()).add(digest)
    for key, digests in linked.items():
        if shared_libraries.get(key, digests).isdisjoint(digests):
            raise RuntimeError(
                f"{key} has changed since this process loaded it, and the old code would run; "
                "restart Python, or link a static library"
            )
    return linked


def checked_flags(flags: Iterable[str | os.PathLike[str]]) -> list[str]:
    if isinstance(flags, (str, bytes)) or not isinstance(flags, Iterable):
        raise TypeError(f"flags must be a list of strings, such as ['-O2', '-g'], got {flags!r}")
    words = [os.fspath(flag) if isinstance(flag, os.PathLike) else flag for flag in flags]
    for word in words:
        if not isinstance(word, str):
            raise TypeError(f"flags must hold strings, got {word!r}")
    return words
