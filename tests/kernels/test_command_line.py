"""python -m ndport, and the flags that it prints."""

import subprocess
from pathlib import Path

import pytest

import ndport as nd
from ndport.__main__ import main

PLAIN_PROGRAM = """
#include <ndport/ndport.h>
#include <stdio.h>

int main(void) {
    const int64_t shape[] = {2, 3};
    ndp_array *array;
    if (ndp_empty(2, shape, (DLDataType){kDLFloat, 32, 1}, (DLDevice){kDLCPU, 0}, 0, &array, 0))
        return 1;
    printf("%d", (int)ndp_nbytes(array));
    ndp_release(array);
}
"""


def test_include_and_cflags_name_the_headers(config):
    assert (Path(nd.get_include()) / "ndport" / "kernel.hpp").is_file()
    assert config("--include") == [nd.get_include()]
    assert config("--cflags") == [f"-I{nd.get_include()}"]


def test_a_plain_program_compiles_the_core_in(core, tmp_path):
    (tmp_path / "main.c").write_text(PLAIN_PROGRAM)
    subprocess.run(["cc", "main.c", *core], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == "24"


@pytest.mark.parametrize(
    "words", [[], ["build"], ["config"], ["config", "--libs"], ["check", "--no-such-option"]]
)
def test_a_wrong_call_exits_with_2(words, capsys):
    with pytest.raises(SystemExit) as exit_:
        main(words)
    assert exit_.value.code == 2
    output = capsys.readouterr()
    assert (output.out, output.err[:13]) == ("", "usage: ndport")


def test_check_reaches_the_checker(capsys):
    with pytest.raises(SystemExit) as exit_:
        main(["check", "--help"])
    assert exit_.value.code == 0
    assert "Exit status" in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit) as exit_:
        main(["--version"])
    assert (exit_.value.code, capsys.readouterr().out) == (0, f"ndport {nd.__version__}\n")
