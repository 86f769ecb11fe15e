"""When load_inline compiles, when it does not, and what it says when it cannot."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ndport import _build
from ndport._build import build

ANSWER = '__attribute__((visibility("default"))) int answer(void) { return VALUE; }'
SEVEN = f"#define VALUE 7\n{ANSWER}"
INCLUDES_VALUE = f'#include "value.h"\n{ANSWER}'
BUILD_SEVEN = [sys.executable, "-c", f"import ndport._build as b; print(b.build({SEVEN!r}, 'c'))"]


def answer(source=SEVEN, flags=()):
    return ctypes.CDLL(str(build(source, "c", flags))).answer()


class CountingCompiler:
    """The real compiler behind a script that counts builds and runs `after` following each."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "counting cc"
        for name in ("log", "after", "version"):
            (folder / name).touch()
        self.path.write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && exec cat "{folder}/version"\n'
            f'cc "$@" || exit\necho >> "{folder}/log"\n. "{folder}/after"\n'
        )
        self.path.chmod(0o700)

    @property
    def builds(self):
        return len((self.folder / "log").read_text())

    def after(self, command):
        (self.folder / "after").write_text(command)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NDPORT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    counting = CountingCompiler(tmp_path)
    monkeypatch.setenv("CC", str(counting.path))
    return counting


def test_a_build_is_reused_by_this_process_and_the_next(compiler):
    assert [answer(), answer()] == [7, 7]
    assert subprocess.check_output(BUILD_SEVEN, text=True).strip() == str(build(SEVEN, "c"))
    assert compiler.builds == 1


def test_source_and_flags_are_in_the_key(compiler):
    assert [answer(SEVEN.replace("7", n)) for n in "121"] == [1, 2, 1]
    assert [answer(ANSWER, [f"-DVALUE={n}"]) for n in "343"] == [3, 4, 3]
    assert compiler.builds == 4


def test_the_compiler_and_its_environment_are_in_the_key(compiler, monkeypatch):
    answer()
    (compiler.folder / "version").write_text("upgraded")
    answer()
    compiler.path.write_text(compiler.path.read_text() + "# rebuilt\n")
    answer()
    monkeypatch.setenv("CPATH", str(compiler.folder))
    answer()
    assert compiler.builds == 4


def test_the_abi_version_is_in_the_key(compiler, tmp_path, monkeypatch):
    header = tmp_path / "include" / "ndport" / "ops.h"
    header.parent.mkdir(parents=True)
    monkeypatch.setattr(_build, "get_include", lambda: str(tmp_path / "include"))
    for version in (1, 2, 1):
        header.write_text(f"#define VALUE {version}\n")
        assert answer(f"#include <ndport/ops.h>\n{ANSWER}") == version
    assert compiler.builds == 2


@pytest.mark.parametrize("name", ["plain", "with space, $ and #"])
def test_an_edited_header_is_noticed(compiler, tmp_path, name):
    (tmp_path / name).mkdir()
    for value in (1, 1, 2, 2):
        (tmp_path / name / "value.h").write_text(f"#define VALUE {value}\n")
        assert answer(INCLUDES_VALUE, ["-I", tmp_path / name]) == value
    assert compiler.builds == 2


def test_a_relative_include_follows_the_working_directory(tmp_path, monkeypatch):
    for value in (1, 2):
        (folder := tmp_path / str(value)).mkdir()
        (folder / "value.h").write_text(f"#define VALUE {value}\n")
        monkeypatch.chdir(folder)
        assert answer(INCLUDES_VALUE, ["-I."]) == value


def test_a_header_edited_during_the_build_is_not_taken_for_built(compiler, tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE 1\n")
    compiler.after(f'echo "#define VALUE 2" > "{tmp_path}/value.h"')
    assert answer(INCLUDES_VALUE, [f"-I{tmp_path}"]) == 1
    compiler.after("")
    assert answer(INCLUDES_VALUE, [f"-I{tmp_path}"]) == 2


@pytest.mark.parametrize("flags", [["part.c"], ["part.o"], ["-L.", "-l", "part"]])
def test_a_changed_linker_input_is_noticed(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    for value in (1, 2):
        Path("part.c").write_text(f"int part(void) {{ return {value}; }}")
        subprocess.run("cc -fPIC -c part.c && ar rcs libpart.a part.o", shell=True, check=True)
        assert answer(f"int part(void);\n#define VALUE part()\n{ANSWER}", flags) == value


def test_headers_of_every_source_file_are_noticed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("part.c").write_text('#include "part.h"\nint part(void) { return PART; }')
    for tens, units in [(10, 1), (20, 1), (20, 2)]:
        Path("value.h").write_text(f"int part(void);\n#define VALUE {tens} + part()\n")
        Path("part.h").write_text(f"#define PART {units}\n")
        assert answer(INCLUDES_VALUE, ["-I.", "part.c"]) == tens + units


def test_concurrent_processes_and_threads_share_one_build(compiler):
    compiler.after("sleep 0.5")
    processes = [subprocess.Popen(BUILD_SEVEN, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        paths = {str(path) for path in pool.map(build, [SEVEN] * 3, ["c"] * 3)}
    paths |= {process.communicate()[0].strip() for process in processes}
    assert [ctypes.CDLL(path).answer() for path in paths] == [7]
    assert compiler.builds == 1


def test_a_killed_build_neither_blocks_the_next_nor_is_used(compiler, cache):
    compiler.after("sleep 60")
    with subprocess.Popen(BUILD_SEVEN, start_new_session=True) as process:
        while not compiler.builds and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    assert list(cache.glob("*/build-*"))
    compiler.after("")
    assert answer() == 7
    assert compiler.builds == 2
    assert not list(cache.glob("*/build-*"))


@pytest.mark.parametrize("pattern", ["*.so", "manifest.json"])
@pytest.mark.parametrize("content", [b"", b"[]", None])
def test_a_damaged_entry_is_rebuilt(compiler, pattern, content):
    (damaged,) = build(SEVEN, "c").parent.glob(pattern)
    damaged.unlink()
    if content is not None:
        damaged.write_bytes(content)
    assert answer() == 7
    assert compiler.builds == 2


def test_a_failure_shows_the_compilers_message_and_is_not_cached(cache, tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)kernel\.c:1:.*value\.h.*The command was"):
        answer(INCLUDES_VALUE, [f"-I{tmp_path}"])
    assert not list(cache.glob("*/build-*"))
    (tmp_path / "value.h").write_text("#define VALUE 5\n")
    assert answer(INCLUDES_VALUE, [f"-I{tmp_path}"]) == 5


def test_a_missing_return_does_not_compile():
    with pytest.raises(RuntimeError, match="return-type"):
        build("int kernel(int x) { if (x) return 1; }", "c")


def test_the_compilers_warnings_are_shown():
    with pytest.warns(RuntimeWarning, match="mind the gap"):
        assert answer(f'#warning "mind the gap"\n{SEVEN}') == 7


@pytest.mark.parametrize(
    ("language", "variable"), [("c", "CC"), ("c++", "CXX"), ("cuda", "CUDACXX")]
)
def test_a_missing_compiler_is_named(monkeypatch, language, variable):
    monkeypatch.setenv(variable, "no-such-compiler -O1")
    with pytest.raises(RuntimeError, match=f"{variable} is 'no-such-compiler -O1', but no such"):
        build(SEVEN, language)
    monkeypatch.delenv(variable)
    monkeypatch.setattr("shutil.which", lambda name: None)
    with pytest.raises(RuntimeError, match=f"compiler was found .*tried .* set {variable} to"):
        build(SEVEN, language)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((Path("kernel.c"), "c"), TypeError, "source must be the text.*read_text"),
        ((SEVEN, "rust"), ValueError, "language must be .* got 'rust'"),
        ((SEVEN, "c", "-O2"), TypeError, "flags must be a list"),
        ((SEVEN, "c", None), TypeError, "flags must be a list"),
        ((SEVEN, "c", [2]), TypeError, "flags must hold strings, got 2"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        build(*arguments)


@pytest.mark.parametrize(("name", "mode"), [("cache", 0o777), ("cache", 0o1777), (".", 0o707)])
def test_a_folder_that_others_can_write_to_is_refused(cache, tmp_path, name, mode):
    build(SEVEN, "c")
    (tmp_path / name).chmod(mode)
    with pytest.raises(PermissionError, match=r"NDPORT_CACHE_DIR .* other users can write to"):
        build(SEVEN, "c")


def test_another_users_folder_is_refused(cache, monkeypatch):
    cache.mkdir(mode=0o700)
    if os.geteuid() == 0:
        os.chown(cache, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(PermissionError, match="belongs to another user"):
        build(SEVEN, "c")


def test_the_default_folder_is_private_whatever_the_umask(tmp_path, monkeypatch):
    monkeypatch.delenv("NDPORT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a" / "b"))
    library = Path(subprocess.check_output(BUILD_SEVEN, text=True, umask=0).strip())
    assert library.parents[1] == tmp_path / "a" / "b" / "ndport"
    assert [folder.stat().st_mode & 0o777 for folder in list(library.parents)[:4]] == [0o700] * 4


def test_an_unsafe_default_folder_gives_way_to_a_temporary_one(tmp_path, monkeypatch):
    monkeypatch.delenv("NDPORT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "ndport").mkdir()
    (tmp_path / "ndport").chmod(0o777)
    result = subprocess.run(BUILD_SEVEN, capture_output=True, text=True, check=True)
    assert "will not outlast this process: other users can write to" in result.stderr
    assert not Path(result.stdout.strip()).parents[1].exists()
    assert not list((tmp_path / "ndport").iterdir())


DRIVER_WITH_THREE_GPUS = """
static const int capabilities[] = {90, 86, 90};
int cuInit(unsigned flags) { return flags; }
int cuDeviceGetCount(int *out) { return *out = 3, 0; }
int cuDeviceGet(int *out, int index) { return *out = index, 0; }
int cuDeviceGetAttribute(int *out, int which, int device) {
    *out = which == 75 ? capabilities[device] / 10 : capabilities[device] % 10;
    return which != 75 && which != 76;
}
"""


@pytest.mark.parametrize(
    ("flags", "targets"), [([], {"sm_86", "sm_90"}), (["-arch=sm_80"], {"sm_80"})]
)
def test_cuda_builds_target_the_visible_gpus_unless_told_otherwise(tmp_path, flags, targets):
    build(DRIVER_WITH_THREE_GPUS, "c", ["-fvisibility=default"]).rename(tmp_path / "libcuda.so.1")
    script = f"import ndport._build as b; b.build('', 'cuda', {[*flags, '--dryrun']})"
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )
    assert set(re.findall(r"ptxas .*-arch=(sm_\d+)", result.stderr)) == targets
