"""Small libraries that answer with a number, and a compiler that counts its builds."""

import ctypes
import sys
from pathlib import Path

from ndport._build import build

ANSWER = '__attribute__((visibility("default"))) int answer(void) { return VALUE; }'
SEVEN = f"#define VALUE 7\n{ANSWER}"
INCLUDES_VALUE = f'#include "value.h"\n{ANSWER}'
EMPTY_LIBRARY = "#include <ndport/kernel.h>\nNDP_LIBRARY(cached, lib) {}\n"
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
            f'cc "$@" || exit\ncase " $* " in *" -M "*) exit;; esac\n'
            f'echo >> "{folder}/log"\n. "{folder}/after"\n'
        )
        self.path.chmod(0o700)

    @property
    def builds(self):
        return len((self.folder / "log").read_text())

    def after(self, command):
        (self.folder / "after").write_text(command)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
