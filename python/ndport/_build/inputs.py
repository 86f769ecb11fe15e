"""What a build depends on, from what the compiler and the linker say that they read.

The files that were read are not enough: a new file earlier on a search path changes the build too.
So a build depends on every file that its searches find, of any name that it used in any folder that
it searched. That may be more than it needs, and is never less.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

# No tool reports the files that __has_include did not find, or those that an assembler read.
HEADER_NAME = re.compile(rb'(?:include(?:_next)?|embed|define\s+\w+)\s*\(?\s*[<"]([^>"\n]+)[>"]')
# A macro can carry a name to __has_include, so any word in a directive that looks like one counts.
DIRECTIVE = re.compile(rb"(?m)^[ \t]*#[ \t]*(?:if|elif|define)\b(?:.*\\\n)*.*")
LIKELY_NAME = re.compile(rb'[<"]([\w./+-]+)[>"]|(?<![\w./+-])([\w./+-]+\.[A-Za-z]\w*)')
ASSEMBLER_NAME = re.compile(rb'\.inc(?:bin|lude)\s*\\?"([^\\"\n]+)')
# Where the linker looks after the folders that it is given.
LINKER_FOLDERS = ("/usr/local/lib64", "/usr/local/lib", "/usr/lib64", "/usr/lib")
LIBRARY_SUFFIXES = (".so", ".a", ".dylib")


class Search(NamedTuple):
    folders: list[str]
    names: list[str]

    def found(self) -> set[str]:
        """Return the path of each file that has one of the names, in one of the folders."""
        by_head: dict[str, list[str]] = {}
        for name in self.names:
            by_head.setdefault(name.partition("/")[0].lower(), []).append(name)
        paths = set()
        for folder in self.folders:
            # One listing is much quicker than looking for each name.
            try:
                heads = by_head.keys() & {"", ".", "..", *map(str.lower, os.listdir(folder))}
            except PermissionError:
                heads = set(by_head)
            except OSError:
                continue
            paths |= {os.path.join(folder, name) for head in heads for name in by_head[head]}
        return set(filter(os.path.isfile, paths))


class Report(NamedTuple):
    """What the tools printed."""

    rules: str  # the preprocessor's -M
    search_paths: str  # the preprocessor's -v
    link_trace: str  # the linker's -t


def searches_of(
    report: Report, words: list[str], source: Path, include: Path, scratch: str
) -> list[Search] | None:
    """Return the searches of the build with these command-line words, or None if in doubt."""
    headers = set(prerequisites(report.rules))
    linked = {
        path
        for line in report.link_trace.split("\n")
        if line and scratch not in line and ": mode " not in line
        for path in traced_files(line)
    }
    folders = include_folders(report.search_paths)
    if not (str(source) in headers and linked and folders):
        return None
    if not all(map(os.path.isfile, headers | linked)):
        return None
    texts = [Path(header).read_bytes() for header in headers]
    texts += [
        os.fsencode(f"#define {word[2:].replace('=', ' ')}") for word in words if "-D" in word
    ]
    headers.remove(str(source))
    parts = set(parts_of(words))

    folders |= {os.path.dirname(header) or "." for header in headers}
    names = names_in(texts, HEADER_NAME) | likely_names(texts) | relative_names(headers, folders)
    names |= {name + suffix for name in names | parts for suffix in (".gch", ".pch")}
    # ndport's own headers are in the cache's key instead, wherever they are installed.
    folders = {folder for folder in folders if not Path(folder).is_relative_to(include)}
    header_search = Search(sorted(folders), sorted(names))

    folders = {".", *parts, *LINKER_FOLDERS, *library_folders(report.search_paths)}
    folders |= {os.path.dirname(path) or "." for path in linked}
    names = parts | library_names(words) | names_in(texts, ASSEMBLER_NAME)
    names |= {f"{word}.gch" for word in parts}
    for name in map(os.path.basename, linked):
        stem, suffix = os.path.splitext(name)
        names |= (
            {stem + each for each in LIBRARY_SUFFIXES} if suffix in LIBRARY_SUFFIXES else {name}
        )
    return [header_search, Search(sorted(folders), sorted(names))]


def expand_option_files(words: Iterable[str], seen: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield `words`, each followed by the words in any file of options that it names."""
    previous = ""
    for word in words:
        yield word
        names = re.findall(r"(?:^|[,=])@([^,]+)", word) + re.findall(r"^@(.*,.*)", word)
        if match := re.fullmatch(r"(?:-optf|--options-file)[= ](.+)", word):
            names = match[1].split(",")
        elif previous in ("-optf", "--options-file"):
            names = word.split(",")
        for name in set(names) - seen:
            with contextlib.suppress(OSError):
                text = os.fsdecode(Path(name).read_bytes())
                yield from expand_option_files(split_options(text), seen | {name})
        previous = word


def split_options(text: str) -> list[str]:
    """Split as GCC does: a backslash escapes anything, inside quotes too."""
    quoted = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
    words = re.findall(rf"(?as)(?:{quoted}|\\.|\S)+", text)
    unquoted = (re.sub(rf"(?s)(\\.)|{quoted}", lambda m: m[1] or m[0][1:-1], w) for w in words)
    return [re.sub(r"(?s)\\(.)", r"\1", word) for word in unquoted]


def parts_of(words: list[str]) -> Iterator[str]:
    """Yield whatever in `words` could be a path, whichever option it belongs to."""
    for word in words:
        for piece in {word, *word.split(",")}:
            value = piece.partition("=")[2]
            attached = re.sub(r"^(?:@|-l:|-[ILBT]|-i(?:system|quote|dirafter|nclude))", "", piece)
            yield from (part for part in (piece, value, attached) if part and part[0] != "-")


def library_names(words: list[str]) -> set[str]:
    """Return the names of the files that the -l options in `words` could stand for."""
    pieces = [piece for word in words for piece in word.split(",") if piece != "-Xlinker"]
    stems = re.findall(r"\0(?:-l|--library)[=\0]?([^\0]+)", "\0" + "\0".join(pieces))
    names = {stem[1:] for stem in stems if stem[0] == ":"}
    return names | {f"lib{stem}{suffix}" for stem in stems for suffix in LIBRARY_SUFFIXES}


def prerequisites(rules: str) -> list[str]:
    """Return the words on the right of Makefile rules, as a compiler escapes them."""
    lines = rules.replace("\\\n", " ").split("\n")
    right = "\n".join(line.partition(": ")[2] for line in lines)
    words = re.findall(r"(?:\\[ \t]|[^ \t\n])+", right)
    return [re.sub(r"\\([ \t#])", r"\1", word).replace("$$", "$") for word in words]


def traced_files(line: str) -> list[str]:
    """Return the files in a line of the linker's trace: a path, or an archive and its member."""
    if os.path.isfile(line):
        return [line]
    for form in (r"\((.+)\)(.*)", r"(.+)\((.*)\)", r"-l\S+ \((.+)\)()"):
        if (match := re.fullmatch(form, line)) and os.path.isfile(match[1]):
            # A thin archive's members are files of their own.
            members = (match[2], os.path.join(os.path.dirname(match[1]), match[2]))
            return [match[1], *filter(os.path.isfile, members)]
    return [line]


def include_folders(text: str) -> set[str]:
    lists = re.findall(r"(?s)search starts here:\n(.*?)End of search list", text)
    folders = {line[1:] for each in lists for line in each.split("\n") if line.startswith(" ")}
    # One that is missing or repeated today may not be tomorrow.
    return folders | set(re.findall(r'ignoring \w+ directory "(.*)"', text))


def library_folders(text: str) -> set[str]:
    paths = [*re.findall(r"(?m)^LIBRARY_PATH=(.*)", text), os.environ.get("LIBRARY_PATH", "")]
    return {folder for path in paths for folder in path.split(":") if folder}


def names_in(texts: list[bytes], pattern: re.Pattern[bytes]) -> set[str]:
    return {os.fsdecode(name) for text in texts for name in pattern.findall(text)}


def likely_names(texts: list[bytes]) -> set[str]:
    directives = b"\n".join(line for text in texts for line in DIRECTIVE.findall(text))
    return {os.fsdecode(quoted or bare) for quoted, bare in LIKELY_NAME.findall(directives)}


def relative_names(headers: set[str], folders: set[str]) -> set[str]:
    """Return every name by which one of `headers` could have been found in one of `folders`."""
    # GCC reports a system header by its real path, and leaves out a leading "./".
    prefixes = {os.path.join(each, "") for f in folders for each in (f, os.path.realpath(f))}
    paths = headers | {os.path.join(".", header) for header in headers}
    return {path[len(p) :] for path in paths for p in prefixes if path.startswith(p)}
