"""What the checker finds in the real libraries, and the page that is generated from it."""

import functools
import re
import runpy
from pathlib import Path

import pytest

from ndport._check.report import Verdict
from ndport._check.rules import Rule
from ndport._check.runner import check

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "compatibility.md").read_text()
CRASH, BREACH, WARNING, ABSENT = Verdict.CRASH, Verdict.BREACH, Verdict.WARNING, Verdict.ABSENT

KNOWN = {
    "torch": [
        ("consumer.layout.negative_strides", CRASH, None, "SIGABRT"),
        ("table.import.layout.negative_strides", CRASH, None, "SIGABRT"),
        ("consumer.readonly", WARNING, Rule.IGNORED_READ_ONLY, "READ_ONLY flag is lost"),
        ("producer.keyword.copy_true", BREACH, Rule.EXPORT_COPY, "IS_COPIED"),
        ("producer.special.negative_view", BREACH, Rule.TENSOR, "is -2.0, and came out as 2.0"),
        ("producer.special.zero_tensor", BREACH, Rule.TENSOR, "data is NULL"),
        ("table.export.special.conjugate_view", BREACH, Rule.TENSOR, "(1-2j)"),
        ("table.import.malformed.zero_lanes", BREACH, Rule.TABLE_IMPORT, "deleter never ran"),
        ("table.allocator.row_major", Verdict.PASS, None, ""),
    ],
    "numpy": [
        ("consumer.malformed.null_shape", CRASH, None, "SIGSEGV"),
        ("producer.special.masked", WARNING, Rule.EXPORT_ERROR, "exported"),
        ("producer.dtype.int4", ABSENT, None, "BufferError"),
        ("producer.lifetime.without_gil", ABSENT, None, "waits for the GIL"),
        ("table.published", ABSENT, None, "no exchange table"),
    ],
    "jax": [
        ("consumer.lifetime.null_deleter", CRASH, None, "SIGABRT"),
        ("consumer.dtype.int64", BREACH, Rule.SAME_DATA, "int64 came out as int32"),
        ("consumer.keyword.copy_true", BREACH, Rule.IMPORT_COPY, "shared"),
        ("producer.flags.readonly", WARNING, Rule.FLAGS, "legacy struct"),
        ("consumer.layout.gaps", ABSENT, None, "refused"),
    ],
    "pyarrow": [
        ("producer.layout.fractional_stride", BREACH, Rule.TENSOR, "element 1 is 2.0"),
        ("producer.special.array_with_nulls", WARNING, Rule.EXPORT_ERROR, "nulls"),
    ],
    "tvm_ffi": [
        ("consumer.malformed.float4_of_8_bits", BREACH, Rule.SUBBYTE_WIDTH, "accepted"),
        ("consumer.malformed.negative_extent", WARNING, Rule.TENSOR, "accepted"),
    ],
}

report_of = functools.cache(check)


def report_as_on_the_page(target):
    """Another version may have mended its faults, so only the page's is held to them."""
    report = report_of(target)
    version = re.search(rf"^### {target} ([^+\s]+)", PAGE, re.MULTILINE)[1]
    if report.version.partition("+")[0] != version:
        pytest.skip(f"needs {target} {version}, whose faults are the known ones")
    return report


@pytest.mark.parametrize("target", KNOWN)
def test_the_known_faults_are_found(target):
    results = {result.case: result for result in report_as_on_the_page(target).results}
    for case, verdict, rule, text in KNOWN[target]:
        assert (results[case].verdict, results[case].rule) == (verdict, rule), results[case]
        assert text in results[case].detail


@pytest.mark.parametrize("target", KNOWN)
def test_sound_behaviour_passes(target):
    results = {result.case: result for result in report_of(target).results}
    sound = "producer.dtype.int32", "producer.lifetime.released", "consumer.zero_copy"
    assert [results[case].verdict for case in sound] == [Verdict.PASS] * 3
    assert [r for r in results.values() if r.verdict in (Verdict.ERROR, Verdict.HANG)] == []


def test_the_page_has_what_the_checker_finds_in_torch():
    script = runpy.run_path(str(DOCS / "compatibility.py"))
    assert script["rules"]() in PAGE
    assert script["findings"](report_as_on_the_page("torch")).partition("\n")[2] in PAGE


@pytest.mark.extended
@pytest.mark.parametrize("target", ["tensorflow", "mlx", "paddle", "warp"])
def test_a_large_library_can_be_checked(target):
    pytest.importorskip(target)
    sound = ["producer.dtype.int32", "producer.layout.row_major", "consumer.dtype.float32"]
    verdicts = [result.verdict for result in check(target, only=sound).results]
    assert len(verdicts) == 3
    assert set(verdicts) <= {Verdict.PASS, ABSENT, WARNING}
    assert Verdict.PASS in verdicts


def test_an_array_api_module_is_its_own_adapter():
    (result,) = check("array_api_strict", only=["consumer.zero_copy"]).results
    assert result.verdict == Verdict.PASS


@pytest.mark.parametrize(("target", "name"), [("glue:grid", "grid"), ("glue", "glue")])
def test_a_registered_framework_is_checked(target, name, tmp_path, monkeypatch):
    (tmp_path / "glue.py").write_text(f"""
import numpy as np, ndport as nd

class Grid:
    def __init__(self, x):
        self.cells = np.from_dlpack(x)

    def __dlpack__(self, **keywords):
        return self.cells.__dlpack__(**keywords)

nd.register_framework({name!r}, Grid, from_dlpack=Grid)
""")
    monkeypatch.chdir(tmp_path)
    results = check(target, only=["producer.dtype.int32", "consumer.zero_copy", "*.device"]).results
    assert [result.verdict for result in results if "device" not in result.case] == [
        Verdict.PASS
    ] * 2
    assert BREACH in [result.verdict for result in results]  # it has no __dlpack_device__
