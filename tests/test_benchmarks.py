"""Every benchmark runs, and what is published leaves nothing out. Nothing here judges a time."""

import importlib
import json
import runpy
import subprocess
import sys

import pytest

from compiling import ROOT

FOLDER = ROOT / "benchmarks"
GROUPS = runpy.run_path(str(FOLDER / "groups.py"))["GROUPS"]
PAGE = (ROOT / "docs/performance.md").read_text()


def check_groups(names, *options):
    pytest.importorskip("torch")
    command = [sys.executable, FOLDER / "run.py", *names, "--json", *options]
    groups = json.loads(subprocess.check_output(command))["groups"]
    assert list(groups) == names
    for name, rows in groups.items():
        if name != "gpu":  # which has rows only where there is one
            assert any(row["ratio"] for row in rows), name
            assert f"<!-- {name} -->" in PAGE


def test_the_quick_groups_run():
    quick = [name for name, group in GROUPS.items() if not (group.extended or group.missing)]
    assert {"copies", "exchange", "parallel", "sweep"} <= set(quick)
    check_groups(quick, "--brief")


@pytest.mark.extended
@pytest.mark.parametrize("name", GROUPS)
def test_a_group_runs_in_full(name):
    if GROUPS[name].missing:
        pytest.skip(f"needs {GROUPS[name].missing}")
    check_groups([name], "--rounds", "1")


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


def test_a_ratio_is_to_the_fastest_peer_and_never_to_a_reference(load):
    harness = load("harness")
    ours, slow, fast, fastest = (lambda calls, each=each: calls * each for each in (4, 8, 2, 1))
    case = harness.Case("row", ours, {"slow": slow, "fast": fast}, target=1)
    case.references = {"fastest": fastest}
    result = harness.measure(case)
    assert (result.peer, result.ratio, result.met) == ("fast", 0.5, False)


def test_publishing_keeps_losing_rows_and_the_groups_that_were_not_run(load, monkeypatch, tmp_path):
    page, result = load("page"), load("harness").Result
    charts = []
    monkeypatch.setattr(page, "draw_chart", lambda groups, path: charts.append(groups))
    path = tmp_path / "performance.md"
    path.write_text("".join(f"<!-- {name} -->\n<!-- end -->\n" for name in ("summary", "a", "b")))
    wins = result("wins", {"ours": 1, "peer": 3}, "peer", 3, None, "")
    loses = result("loses", {"ours": 4, "peer": 1}, "peer", 0.25, 1, "")
    page.publish({"a": [loses, wins]}, tmp_path)
    page.publish({"b": [wins]}, tmp_path)
    assert charts[-1] == {
        "a": [("loses", "peer", 0.25), ("wins", "peer", 3)],
        "b": [("wins", "peer", 3)],
    }
    text = " ".join(path.read_text().split())
    assert "| 0.25x | 1x (missed) |" in text
    assert "| all | 3 | 3.00x | 0.25x | 3.00x | 1 |" in text
    with pytest.raises(SystemExit, match="no <!-- c --> block"):
        page.publish({"c": [wins]}, tmp_path)


def test_the_chart_is_drawn(load, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    page = load("page")
    rows = [page.Row(f"row {i}", "peer", 0.05 * i) for i in range(60)]
    page.draw_chart({"group": rows}, tmp_path / "chart.png")
    assert len(image.imread(tmp_path / "chart.png")) > 60 * 15
