"""The tests of values and layouts, again at each lower instruction set that this machine has."""

from pathlib import Path

import pytest

NEEDS = {
    "portable": set(),
    "avx2": {"avx2", "f16c"},
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
}
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
LEVELS = [level for level, needs in NEEDS.items() if needs <= FLAGS]


@pytest.mark.parametrize("level", ["", *LEVELS])
def test_the_level_is_the_one_asked_for_or_else_the_best(run_python, level):
    shown = run_python("import ndport; ndport.show_config()", NDPORT_ISA=level).stdout
    assert [name for name in NEEDS if name in shown] == [level or LEVELS[-1]]


@pytest.mark.parametrize("level", LEVELS[:-1])
def test_a_lower_level_gives_the_same_results(run_python, level):
    files = [str(Path(__file__).with_name(name)) for name in ("test_values.py", "test_layouts.py")]
    arguments = ["-q", "-x", "-p", "no:cacheprovider", *files]
    script = f"import pytest; raise SystemExit(pytest.main({arguments}))"
    assert " passed" in run_python(script, NDPORT_ISA=level, timeout=600).stdout
