"""GitHub drops the whole of a job's summary if it is over 1 MiB."""

from kernelgate.gate.verdicts import judge
from kernelgate.report.markdown import markdown_report
from kernelgate.report.model import Report
from tests.support import result, run


def test_a_long_report_is_cut_to_fit_and_keeps_its_verdict():
    cases = (result(f"case {n}", outcome="crashed", message=f"µ{n}" * 300) for n in range(1500))
    report = markdown_report(Report("gate", [judge(run(*cases), None)]))
    assert 2**19 < len(report.encode()) <= 2**20
    assert report.startswith("## Failed: 1500 crashed")
    assert report.endswith("The JSON report has the rest.\n")
