"""Every check can fail: each is shown a library with the fault that it looks for."""

import gc
import sys

import pytest

from checker.toy import Library
from ndport._check import findings
from ndport._check.report import Verdict
from ndport._check.rules import Rule
from ndport._check.runner import check, matches
from ndport._check.subject import Subject
from ndport._check.worker import judge, plan

pytestmark = pytest.mark.usefixtures("toy")

HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
OUT, OWNING, IN = (
    "producer table.export table.view",
    "producer table.export",
    "consumer table.import",
)


def each(routes, names):
    return " ".join(f"{route}.{name}" for route in routes.split() for name in names.split())


DESCRIBABLE = (
    "layout.row_major layout.column_major layout.permuted layout.gaps layout.offset "
    "layout.negative_strides layout.broadcast layout.unit_axis layout.scalar layout.empty"
)
INDESCRIBABLE = "layout.byte_swapped layout.fractional_stride special"
MUST_REFUSE = "malformed.float?_of_8_bits"
MAY_REFUSE = "malformed.[nsuz]*"

# fault, rule, the cases that must report it
BREACHES = [
    ("device_is_a_list", Rule.METHODS, "producer.device"),
    ("tensor_on_other_device", Rule.METHODS, "producer.device"),
    ("returns_an_address", Rule.METHODS, "producer.version"),
    ("misnamed_capsule", Rule.CAPSULE_NAME, "producer.version"),
    ("versioned_named_legacy", Rule.CAPSULE_NAME, "producer.version.[12]_?"),
    ("exports_version_7", Rule.VERSION, "producer.version.[12]_? table.export.dtype.int8"),
    ("refuses_stream_keyword", Rule.STREAM, "producer.keyword.defaults"),
    ("refuses_own_device", Rule.DL_DEVICE, "producer.keyword.own_device"),
    ("ignores_dl_device", Rule.DL_DEVICE, "producer.keyword.foreign_device"),
    ("dl_device_value_error", Rule.DL_DEVICE, "producer.keyword.foreign_device"),
    ("never_copies", Rule.EXPORT_COPY, "producer.keyword.copy_true"),
    ("copy_is_unflagged", Rule.EXPORT_COPY, "producer.keyword.copy_true"),
    ("always_copies", Rule.EXPORT_COPY, "producer.keyword.copy_false producer.keyword.copy_none"),
    ("flags_shared_as_copy", Rule.FLAGS, each(OWNING, "flags.plain")),
    ("undefined_flag", Rule.FLAGS, each(OWNING, "flags.plain")),
    ("exports_writable", Rule.FLAGS, each(OWNING, "flags.readonly")),
    ("omits_padded", Rule.TENSOR, each(OWNING, "dtype.*int4 dtype.float[46]_*")),
    ("exports_wrong_dtype", Rule.TENSOR, each(OWNING, "dtype") + " table.view.dtype"),
    ("exports_extra_axis", Rule.TENSOR, each(OUT, DESCRIBABLE)),
    ("exports_byte_strides", Rule.TENSOR, each(OUT, "layout.offset")),
    ("exports_null_data", Rule.TENSOR, each(OUT, "layout.row_major")),
    ("exports_null_strides", Rule.STRIDES, each(OUT, "layout.row_major")),
    ("exports_anything", Rule.TENSOR, each(OUT, "special.lazy")),
    ("view_leaves_offset_unset", Rule.TENSOR, "table.view.layout.row_major"),
    ("export_holds_nothing", Rule.DELETER, each(OWNING, "lifetime.outlives_array")),
    ("only_first_export_holds", Rule.DELETER, each(OWNING, "lifetime.separate_exports")),
    ("deleter_leaks", Rule.DELETER, each(OWNING, "lifetime.released")),
    ("deleter_raises", Rule.DELETER, each(OWNING, "lifetime.released")),
    ("deleter_leaks_off_thread", Rule.ANY_THREAD, each(OWNING, "lifetime.foreign_thread")),
    ("destructor_leaks", Rule.CAPSULE_DESTRUCTOR, "producer.lifetime.dropped_capsule"),
    ("destructor_releases_consumed", Rule.CAPSULE_DESTRUCTOR, "producer.lifetime.consumed_capsule"),
    ("destructor_clears_exception", Rule.CAPSULE_DESTRUCTOR, "producer.lifetime.exception_in_*"),
    ("passes_a_stream", Rule.STREAM, "consumer.request"),
    ("keeps_capsule_name", Rule.OWNERSHIP, "consumer.capsule_renamed"),
    ("wrong_used_name", Rule.OWNERSHIP, "consumer.capsule_renamed"),
    ("hides_producer_error", Rule.IMPORT_ERROR, "consumer.error.from_producer"),
    ("import_never_copies", Rule.IMPORT_COPY, "consumer.keyword.copy_true"),
    ("import_always_copies", Rule.IMPORT_COPY, "consumer.keyword.copy_false*"),
    ("import_always_copies", Rule.ZERO_COPY, each(IN, "zero_copy")),
    ("refuses_everything", Rule.SAME_DATA, each(IN, "plain")),
    ("imports_extra_axis", Rule.SAME_DATA, each(IN, "dtype layout.[!r]* layout.row_major")),
    ("imports_extra_axis", Rule.SAME_DATA, each(IN, "layout.rank_100 lifetime.null_deleter")),
    ("ignores_strides", Rule.SAME_DATA, each(IN, "layout.column_major layout.gaps layout.neg*")),
    ("ignores_byte_offset", Rule.SAME_DATA, each(IN, "layout.byte_offset")),
    ("ignores_padded", Rule.SAME_DATA, each(IN, "dtype.padded_float4")),
    ("imports_writable", Rule.FLAGS, each(IN, "readonly")),
    ("import_leaks", Rule.OWNERSHIP, each(IN, "plain")),
    ("import_releases_twice", Rule.OWNERSHIP, each(IN, "plain")),
    ("import_releases_early", Rule.OWNERSHIP, each(IN, "lifetime.held_while_used")),
    ("import_leaks_off_thread", Rule.OWNERSHIP, "consumer.lifetime.other_thread"),
    ("import_clears_exception", Rule.CAPSULE_DESTRUCTOR, "consumer.lifetime.exception_in_flight"),
    ("refusal_leaks", Rule.OWNERSHIP, "consumer.malformed"),
    ("refusal_leaks", Rule.TABLE_IMPORT, "table.import.malformed"),
    ("accepts_anything", Rule.VERSION, each(IN, "malformed.major_version")),
    ("accepts_anything", Rule.SUBBYTE_WIDTH, each(IN, MUST_REFUSE)),
    ("accepts_anything", Rule.SAME_DATA, "consumer.foreign_device"),
    ("table_is_an_int", Rule.TABLE, "table"),
    ("table_misnamed", Rule.TABLE, "table"),
    ("table_chain_loops", Rule.TABLE, "table"),
    ("table_lacks_stream", Rule.TABLE, "table.published"),
    ("table_returns_1", Rule.TABLE_STATUS, "table.export.dtype.int8"),
    ("table_forgets_output", Rule.TABLE_STATUS, "table.export.dtype.int8"),
    ("table_fails_silently", Rule.TABLE_STATUS, "table.*.special table.import.malformed"),
    ("table_makes_other_type", Rule.TABLE_IMPORT, "table.import.plain"),
    ("allocator_gives_readonly", Rule.TABLE_ALLOCATOR, "table.allocator.[rsew]*"),
    ("exports_extra_axis", Rule.TABLE_ALLOCATOR, "table.allocator.[rsew]*"),
    ("allocator_reads_strides", Rule.TABLE_ALLOCATOR, "table.allocator.unused_fields"),
    ("allocator_never_fails", Rule.TABLE_ALLOCATOR, "table.allocator.[ft]*"),
    ("allocator_fails_silently", Rule.TABLE_ALLOCATOR, "table.allocator.[ft]*"),
    ("allocator_raises", Rule.TABLE_ALLOCATOR, "table.allocator.[ft]*"),
    ("stream_stores_nothing", Rule.TABLE_STREAM, "table.stream"),
]
WARNINGS = [
    ("always_versioned", Rule.MAX_VERSION, "producer.version.unstated producer.version.0_8"),
    ("refuses_max_version", Rule.MAX_VERSION, "producer.version.[12]_?"),
    ("takes_any_stream", Rule.STREAM, "producer.keyword.stream_on_cpu"),
    ("legacy_drops_flags", Rule.FLAGS, "producer.flags.readonly_as_legacy"),
    ("empty_has_data", Rule.EMPTY_DATA, "producer.layout.empty_data"),
    ("exports_anything", Rule.EXPORT_ERROR, each(OUT, "special.masked")),
    ("refuses_with_value_error", Rule.EXPORT_ERROR, each(OUT, INDESCRIBABLE)),
    ("refuses_with_value_error", Rule.FOREIGN_DEVICE, "consumer.foreign_device"),
    ("needs_versioned", Rule.MAX_VERSION, "consumer.version.legacy_*"),
    ("refuses_newer_minor", Rule.VERSION, each(IN, "version.newer_minor")),
    ("refuses_readonly", Rule.IGNORED_READ_ONLY, each(IN, "readonly")),
    ("knows_no_readonly", Rule.IGNORED_READ_ONLY, each(IN, "readonly")),
    ("no_protocol_type_error", Rule.IMPORT_ERROR, "consumer.error.no_protocol"),
    ("accepts_anything", Rule.TENSOR, each(IN, MAY_REFUSE)),
    ("table_has_old_name", Rule.TABLE, "table.published"),
    ("stream_refuses_cpu", Rule.TABLE_STREAM, "table.stream.cpu"),
]
CRASHES = [
    (
        "deleter_needs_python_thread",
        each(OWNING, "lifetime.foreign_thread") + " producer.lifetime.without_gil",
    ),
    ("deleter_outlives_python", "producer.lifetime.after_exit"),
    ("allocator_needs_gil", "table.allocator.without_gil"),
]


@pytest.fixture(autouse=True, scope="module")
def impatient():
    """The toy defers nothing, and this process has far more for a collection to visit."""
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(findings, "PATIENCE", 0.01)
        yield
    gc.unfreeze()


def results(fault, patterns):
    """Runs cases in this process, which only faults that cannot crash allow."""
    subject = Subject(Library(fault))
    cases = plan(subject)
    for pattern in patterns.split():
        names = [name for name in cases if matches(name, pattern)]
        assert names, f"nothing matches {pattern}"
        yield from (judge(subject, name, cases[name]) for name in names)


def test_without_a_fault_only_what_the_toy_lacks_is_reported():
    report = check("checker.toy:sound")
    assert {r.case: r.verdict for r in report.results if r.verdict is not Verdict.PASS} == {
        **({"producer.lifetime.without_gil": Verdict.ABSENT} if HAS_GIL else {}),
        **{
            f"table.view.dtype.{name}": Verdict.ABSENT
            for name in ("int4", "uint4", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")
        },
    }


@pytest.mark.parametrize(
    ("verdict", "fault", "rule", "patterns"),
    [
        pytest.param(verdict, *row, id=f"{row[0]}-{row[1].label}")
        for verdict, rows in ((Verdict.BREACH, BREACHES), (Verdict.WARNING, WARNINGS))
        for row in rows
        # Without a GIL, an object goes back to the thread that made it to be destroyed.
        if HAS_GIL or row[0] != "import_leaks_off_thread"
    ],
)
def test_a_fault_is_found_and_its_rule_named(verdict, fault, rule, patterns):
    assert [r for r in results(fault, patterns) if (r.verdict, r.rule) != (verdict, rule)] == []


@pytest.mark.parametrize(("fault", "patterns"), CRASHES, ids=[fault for fault, _ in CRASHES])
def test_a_fatal_fault_is_a_crash(fault, patterns):
    report = check(f"checker.toy:{fault}", only=patterns.split())
    assert [result.verdict for result in report.results] == [Verdict.CRASH] * len(patterns.split())


def test_every_case_and_every_rule_has_a_fault_that_shows_it():
    patterns = " ".join(row[-1] for row in BREACHES + WARNINGS + CRASHES).split()
    patterns = [pattern for pattern in patterns if pattern != "table"]
    cases = plan(Subject(Library("sound")))
    assert [name for name in cases if not any(matches(name, p) for p in patterns)] == []
    assert {rule for _, rule, _ in BREACHES + WARNINGS} == set(Rule)


@pytest.mark.parametrize(
    ("fault", "patterns", "verdict"),
    [
        ("table_lacks_view", "table.published", Verdict.PASS),
        ("table_lacks_view", "table.view", Verdict.ABSENT),
        ("table_behind_version_2", "table.published table.export.layout", Verdict.PASS),
        ("table_only_version_2", "table", Verdict.ABSENT),
        ("table_has_old_name", "table.import.layout", Verdict.PASS),
        ("refuses_everything", each(IN, "dtype layout"), Verdict.ABSENT),
        ("refuses_stream_keyword", "producer.keyword.copy_*", Verdict.ABSENT),
        ("knows_no_readonly", "producer.flags.readonly*", Verdict.ABSENT),
    ],
)
def test_what_the_specification_leaves_open_is_no_breach(fault, patterns, verdict):
    assert [result for result in results(fault, patterns) if result.verdict is not verdict] == []
