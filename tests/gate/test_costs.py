"""Peak memory, host cost, and cases that are unchecked or misdeclared."""

import json

import pytest

from kernelgate.gate.accept import accept, as_baseline
from kernelgate.gate.judgement import Status
from kernelgate.gate.metrics import COSTS
from kernelgate.gate.reasons import Why
from kernelgate.gate.verdicts import judge
from kernelgate.records.files import read_run
from kernelgate.report.json_report import json_report
from kernelgate.report.junit import junit_report
from kernelgate.report.markdown import markdown_report
from kernelgate.report.model import Report
from kernelgate.report.sentences import words
from kernelgate.report.wording import explain
from kernelgate.settings import Override, Settings
from tests.support import ROOT, result, run

MB = 10**6


def costing(peak_bytes=100 * MB, host_us=20.0, add_host_us=8.0, **changes):
    return result(peak_bytes=peak_bytes, host_us=host_us, add_host_us=add_host_us, **changes)


def judged(now, before=None, **settings):
    return judge(run(now), as_baseline(run(before or costing())), Settings(**settings))


@pytest.mark.parametrize(
    ("now", "verdict", "reason"),
    [
        (costing(102 * MB - 1), "pass", ""),
        (costing(110 * MB), "more memory", "peak memory 100.000 → 110.000 MB (+10%, threshold 2%)"),
        (costing(host_us=29.9), "pass", ""),
        (costing(host_us=2000), "more host cost", "host cost 20.0 → 2,000.0 µs (+9900%, thresh"),
        (costing(host_us=60, add_host_us=24), "pass", ""),
        (
            costing(host_us=80, add_host_us=16),
            "more host cost",
            "+100% after allowing for a slower",
        ),
        (costing(add_host_us=4), "pass", ""),
        (costing(110 * MB, us=30), "slower", "peak memory 100.000 → 110.000"),
    ],
)
def test_a_cost_fails_beyond_its_threshold(now, verdict, reason):
    (case,) = judged(now).cases
    assert (case.verdict, reason in words(*case.reasons)) == (verdict, True), words(*case.reasons)
    assert (case.status is Status.FAILED) == bool(reason)


def test_memory_that_grows_from_nothing_fails_unless_it_is_a_scalar():
    verdicts = [judged(costing(size), costing(0)).cases[0].verdict for size in (0, 4, MB)]
    assert verdicts == ["pass", "pass", "more memory"]


def test_an_override_sets_a_costs_threshold():
    overrides = {"norm": Override(memory_threshold=0.2, host_cost_threshold=2)}
    assert judged(costing(110 * MB, 50), overrides=overrides).status is Status.PASSED


def test_a_baseline_without_a_cost_says_so_and_accepting_adds_it():
    old = as_baseline(run(result()))
    judgement = judge(run(costing()), old)
    assert judgement.status is Status.PASSED
    assert list(judgement.notes) == [Why.UNGATED_COST(metric=one, count=1) for one in COSTS]
    moved = accept(run(costing()), old, "Add them").baseline
    assert judge(run(costing(110 * MB)), moved).cases[0].verdict == "more memory"


def test_small_growth_adds_up_across_accepts_and_a_gain_is_kept():
    baseline = as_baseline(run(costing()))
    baseline = accept(run(costing(101_500_000, 26, us=15)), baseline, "Faster").baseline
    assert judge(run(costing(103 * MB, 31, us=15)), baseline).cases[0].costs_grown == (
        *("more memory", "more host cost"),
    )
    baseline = accept(run(costing(50 * MB, us=15, source_digest="new")), baseline, "Less").baseline
    assert baseline.cases[0].peak_bytes == 50 * MB


def test_host_costs_of_unchanged_code_on_four_real_hosts_raise_no_alarm():
    commits = "cc94c48", "227baa9", "307cabe", "4deb1b7"
    folder = ROOT / "baselines/sm_90/nvidia-h100-80gb-hbm3/runs"
    runs = [read_run(path) for one in commits for path in folder.glob(f"*-{one}-*")]
    cases = [case for a in runs for b in runs for case in judge(a, as_baseline(b)).cases]
    assert (len(cases) > 1000, [case.id for case in cases if case.costs_grown]) == (True, [])


def test_a_case_without_a_reference_is_called_unchecked_in_every_report():
    case = result(outputs={}, unchecked=True)
    judgement = judged(case, case)
    assert judgement.status is Status.PASSED
    assert "1 pass; 1 unchecked, for lack of a reference" in markdown_report(
        Report("gate", [judgement])
    )
    assert "| unchecked |" in markdown_report(Report("gate", [judgement]))
    assert "pass (unchecked)" in junit_report(Report("gate", [judgement]))
    assert json.loads(json_report(Report("gate", [judgement])))["cases"][0]["unchecked"] is True


def test_dropping_a_reference_is_no_pass():
    assert judged(result(outputs={}, unchecked=True), result()).status is Status.UNJUDGED


def test_a_mistake_cannot_be_judged_and_is_told_once():
    cases = [result(name, outcome="misdeclared", message="Write this") for name in "ab"]
    judgement = judge(run(*cases), None)
    assert (judgement.status, judgement.lacks_only_a_baseline) == (Status.UNJUDGED, False)
    assert markdown_report(Report("gate", [judgement])).count("Write this") == 1


def test_a_failed_peer_is_a_note():
    cases = [result(name, peer_notes={"fa3": "ImportError: gone"}) for name in "ab"]
    judgement = judge(run(*cases), as_baseline(run(*cases)))
    assert judgement.status is Status.PASSED
    assert judgement.notes == (
        Why.PEER_FAILED(peer="fa3", cases=["a", "b"], text="ImportError: gone"),
    )


def test_another_autotuned_configuration_is_named():
    now, before = (result(us=n, configurations={"_mm": f"B={n}"}) for n in (32, 16))
    assert "autotuned configuration of _mm B=16 → B=32" in explain(judged(now, before).cases[0])
