"""ndport under its own checker."""

from ndport._check.report import Verdict
from ndport._check.runner import check


def test_ndport_passes_every_case_but_for_what_it_documents():
    report = check("ndport")
    padded = ("int4", "uint4", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")
    assert {r.case: r.verdict for r in report.results if r.verdict is not Verdict.PASS} == {
        # The rank is limited to 64.
        "consumer.layout.rank_100": Verdict.ABSENT,
        "table.import.layout.rank_100": Verdict.ABSENT,
        # A borrowed view has no flags to say that the elements are padded.
        **{f"table.view.dtype.{name}": Verdict.ABSENT for name in padded},
    }
