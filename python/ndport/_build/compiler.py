"""Finds the compiler for a language, says what its output depends on, and runs it."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Language(NamedTuple):
    title: str
    suffix: str
    variable: str
    programs: tuple[str, ...]
    flags: tuple[str, ...]


class Output(NamedTuple):
    library: Path
    inputs: list[str]
    messages: str


# A kernel that forgets its `return` would hand back whatever a register holds.
HOST_FLAGS = ("-fPIC", "-fvisibility=hidden", "-Werror=return-type")
LANGUAGES = {
    "c": Language(
        "C",
        ".c",
        "CC",
        ("cc", "gcc", "clang"),
        ("-std=gnu11", *HOST_FLAGS, "-Werror=implicit-function-declaration"),
    ),
    "c++": Language("C++", ".cpp", "CXX", ("c++", "g++", "clang++"), ("-std=c++17", *HOST_FLAGS)),
    "cuda": Language(
        "CUDA", ".cu", "CUDACXX", ("nvcc",), ("-std=c++17", "-Xcompiler=-fPIC,-fvisibility=hidden")
    ),
}

# What compilers read from the environment that can change their output.
ENVIRONMENT = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "NVCC_PREPEND_FLAGS",
)
SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".S")
ARCHITECTURE_FLAGS = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")
COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76


class Compiler:
    """One compiler, with the flags of one build."""

    def __init__(self, language: str, include: Path, flags: list[str]) -> None:
        if not isinstance(language, str) or language not in LANGUAGES:
            raise ValueError(f"language must be 'c', 'c++' or 'cuda', got {language!r}")
        self.cuda = language == "cuda"
        self.suffix = LANGUAGES[language].suffix
        self.program = find_program(LANGUAGES[language])
        self.flags = flags
        self.defaults = [*LANGUAGES[language].flags, "-O3", "-shared", f"-I{include}"]
        if self.cuda:
            self.defaults = nvcc_defaults(self.defaults, flags)

    def identity(self) -> list[str]:
        """Return everything that decides the output, other than the files that are read."""
        parts = [
            shlex.join(self.program + self.defaults + self.flags),
            program_identity(self.program),
            platform.machine(),
            *platform.libc_ver(),
            *(os.environ.get(name, "") for name in ENVIRONMENT),
        ]
        if self.cuda and (host := shutil.which("gcc")):
            parts.append(program_identity([host]))
        # One home folder may serve machines with different processors.
        if any("=native" in word or word == "native" for word in self.program + self.flags):
            parts += [processor_features(), str(gpu_architectures() if self.cuda else "")]
        return parts

    def run(self, source: Path, folder: Path) -> Output:
        """Compile `source` into a shared library in `folder`."""
        library, rule = folder / "kernel.so", folder / "kernel.d"
        command = [*self.program, *self.defaults, "-MMD", "-MF", str(rule), str(source)]
        command += [*self.flags, "-lm", "-o", str(library)]
        result = execute(command)
        messages = result.stdout.strip()
        if result.returncode != 0 or not library.is_file():
            raise RuntimeError(
                f"the kernel library did not compile (exit status {result.returncode}):\n"
                f"{messages}\n\nThe command was: {shlex.join(command)}"
            )
        rules = os.fsdecode(rule.read_bytes()) if rule.is_file() else ""
        inputs = set(named_files(self.flags))
        # Each source file overwrites the rule of the one before, so several need a second pass.
        if any(name.endswith(SOURCE_SUFFIXES) for name in inputs):
            rules = execute([*self.program, *self.defaults, "-MM", str(source), *self.flags]).stdout
        inputs.update(filter(os.path.isfile, prerequisites(rules)))
        return Output(library, sorted(inputs - {str(source)}), messages)


def find_program(language: Language) -> list[str]:
    """Return the words that start the compiler; a variable may hold several ("ccache gcc")."""
    if chosen := os.environ.get(language.variable, "").strip():
        name, *arguments = [chosen] if os.path.isfile(chosen) else shlex.split(chosen)
        if path := shutil.which(name):
            return [path, *arguments]
        raise RuntimeError(
            f"{language.variable} is {chosen!r}, but no such program was found; "
            f"set it to a {language.title} compiler, or unset it"
        )
    candidates = list(language.programs)
    if language.programs == ("nvcc",):
        homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
        candidates = [*(f"{home}/bin/nvcc" for home in homes), "nvcc", "/usr/local/cuda/bin/nvcc"]
    for name in candidates:
        if path := shutil.which(name):
            return [path]
    raise RuntimeError(
        f"no {language.title} compiler was found (tried {', '.join(candidates)}); install one or "
        f"set {language.variable} to its path, or load a prebuilt library with load_library()"
    )


def execute(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise RuntimeError(f"the compiler {command[0]} could not be started: {error}") from error


def program_identity(program: list[str]) -> str:
    # The file alone would miss the compiler behind a wrapper, and the version a rebuilt compiler.
    status = os.stat(program[0])
    version = execute([*program, "--version"]).stdout
    return f"{os.path.realpath(program[0])} {status.st_size} {status.st_mtime_ns} {version}"


def processor_features() -> str:
    try:
        text = Path("/proc/cpuinfo").read_text(errors="replace")
    except OSError:
        return platform.node()
    return str(sorted(set(re.findall(r"^(?:flags|Features|CPU part)\s*:.*", text, re.MULTILINE))))


def nvcc_defaults(defaults: list[str], flags: list[str]) -> list[str]:
    """Target this machine's GPUs, and drop what `flags` set: nvcc warns of a repeated option."""
    for option in ("-O", "-std"):
        if any(flag.startswith((option, f"-{option}")) for flag in flags):
            defaults = [word for word in defaults if not word.startswith(option)]
    if any(flag.startswith(ARCHITECTURE_FLAGS) for flag in flags):
        return defaults
    return defaults + [f"-gencode=arch=compute_{n},code=sm_{n}" for n in gpu_architectures()]


def gpu_architectures() -> list[int]:
    """Return the compute capabilities of the visible GPUs, 90 for 9.0; none without a driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = set()
    for index in range(count.value):
        if not (
            driver.cuDeviceGet(ctypes.byref(device), index)
            or driver.cuDeviceGetAttribute(ctypes.byref(major), COMPUTE_CAPABILITY_MAJOR, device)
            or driver.cuDeviceGetAttribute(ctypes.byref(minor), COMPUTE_CAPABILITY_MINOR, device)
        ):
            found.add(10 * major.value + minor.value)
    return sorted(found)


def prerequisites(rules: str) -> list[str]:
    """Return the words on the right of Makefile rules, as a compiler escapes them."""
    lines = rules.replace("\\\n", " ").split("\n")
    words = re.findall(r"(?:\\ |\S)+", "\n".join(line.partition(": ")[2] for line in lines))
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def named_files(flags: list[str]) -> Iterator[str]:
    """Yield the objects, archives and option files that `flags` bring into the library."""
    for flag in flags:
        if os.path.isfile(name := flag.removeprefix("@")):
            yield name
    for folder in option_values("-L", flags):
        for name in option_values("-l", flags):
            if os.path.isfile(archive := f"{folder}/lib{name}.a"):
                yield archive


def option_values(option: str, flags: list[str]) -> list[str]:
    following = [*flags, ""][1:]
    pairs = zip(flags, following, strict=True)
    return [flag.removeprefix(option) or after for flag, after in pairs if flag.startswith(option)]
