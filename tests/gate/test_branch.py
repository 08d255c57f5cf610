"""What a branch may add, remove and accept."""

import pytest

from kernelgate.gate.accept import accept
from kernelgate.gate.branch import Tip, judge_branch
from kernelgate.report.sentences import words
from kernelgate.settings import Settings
from tests.support import H200, precision, result, run

KEPT = result("kept")
BASE = run(KEPT, result())
INHERITED = accept(BASE, None, "First").baseline


def judged(*cases, baselines=(INHERITED,), base=BASE, inherited=(INHERITED,)):
    judgement = judge_branch(Tip(run(KEPT, *cases), baselines), Tip(base, inherited))
    return judgement.cases[-1].verdict, words(*judgement.cases[-1].reasons)


def accepting(*cases):
    return [accept(run(KEPT, *cases), INHERITED, "A fair trade").baseline]


@pytest.mark.parametrize(
    ("case", "verdict"),
    [
        (result("added"), "pass"),
        (result("added", outcome="wrong"), "wrong"),
        (result("added", us=1.0), "not comparable"),
    ],
)
def test_a_new_case_passes_if_it_is_right(case, verdict):
    assert judged(result(), case)[0] == verdict


def test_mending_a_case_passes():
    base = run(KEPT, result(outcome="wrong"))
    expected = "pass", "wrong at the base, and right here"
    assert judged(result(), base=base, baselines=[], inherited=[]) == expected
    assert judged(result(), base=base) == expected


@pytest.mark.parametrize("base", [run(KEPT), run(KEPT, result(outcome="crashed"))])
def test_a_known_case_that_the_base_did_not_measure_is_held_against_its_baseline(base):
    assert judged(result(us=22.0), base=base)[0] == "slower"
    assert judged(result(us=22.0), base=base, baselines=[])[0] == "slower"
    assert judged(result(us=22.0), base=base, baselines=accepting(result(us=22.0)))[0] == "pass"


@pytest.mark.parametrize(
    ("changed", "verdict"),
    [
        (result(us=22.0), "slower"),
        (result(error=2e-3), "precision drift"),
        (result(input_digest="other"), "not comparable"),
    ],
)
def test_a_change_passes_only_if_the_branch_accepts_it(changed, verdict):
    assert judged(changed)[0] == verdict
    covered, reason = judged(changed, baselines=accepting(changed))
    assert (covered, "“A fair trade”" in reason) == ("pass", True)


@pytest.mark.parametrize(
    ("now", "verdict"),
    [
        (result(us=24.0), "slower"),
        (result(us=22.0, error=2e-3), "precision drift"),
        (result(us=22.0, outcome="wrong"), "wrong"),
    ],
)
def test_an_acceptance_covers_no_more_than_it_recorded(now, verdict):
    assert judged(now, baselines=accepting(result(us=22.0)))[0] == verdict


def test_an_acceptance_from_before_the_branch_or_for_another_card_covers_nothing():
    slower = result(us=22.0)
    earlier = accepting(slower)
    assert judged(slower, baselines=earlier, inherited=earlier)[0] == "slower"
    elsewhere = accept(run(KEPT, slower, device=H200), None, "A fair trade").baseline
    assert judged(slower, baselines=[INHERITED, elsewhere])[0] == "slower"


def test_a_removed_case_needs_an_acceptance_if_a_baseline_had_it():
    assert judged()[0] == "missing"
    assert judged(baselines=[])[0] == "missing"  # the baseline was deleted by hand
    assert judged(baselines=accepting(result(us=22.0)))[0] == "missing"
    assert judged(baselines=accepting()) == (
        "pass",
        "removed; accepted in this branch: “A fair trade”",
    )
    assert judged(baselines=[], inherited=[]) == ("pass", "removed, and no baseline had it")


def limits_of(head):
    return [
        words(detail)
        for step in judge_branch(head, Tip(BASE, [INHERITED])).steps
        for detail in step.details
    ]


@pytest.mark.parametrize("name", ["time_threshold", "error_threshold", "memory_threshold"])
def test_loosening_a_threshold_takes_an_acceptance(name):
    loose = Settings(**{name: 0.5})
    assert limits_of(Tip(BASE, [INHERITED], loose))[0] == f"{name} 0.02 → 0.5 for kept, norm"
    assert limits_of(Tip(BASE, [INHERITED], Settings(**{name: 0.01}))) == []
    accepted = accept(run(result("kept"), result()), INHERITED, "Room", ["*"]).baseline
    assert limits_of(Tip(BASE, [accepted], loose)) == []


def test_the_bases_thresholds_judge():
    head = Tip(run(KEPT, result(error=1.5e-3)), [], Settings(error_threshold=0.9))
    assert judge_branch(head, Tip(BASE, [])).cases[-1].verdict == "precision drift"


def test_an_acceptance_covers_the_tolerance_that_it_recorded():
    loose, looser = (run(KEPT, result(outputs={"out": precision(atol=x)})) for x in (0.1, 0.2))
    assert limits_of(Tip(loose, [INHERITED]))[0] == "out's atol 0.005 → 0.1 for norm"
    accepted = accept(loose, INHERITED, "Room", ["norm"]).baseline
    assert limits_of(Tip(loose, [accepted])) == []
    assert limits_of(Tip(looser, [accepted]))[0] == "out's atol 0.005 → 0.2 for norm"
