import pytest

from kernelgate.gate.accept import as_baseline
from kernelgate.gate.judgement import Status
from kernelgate.gate.verdicts import judge
from kernelgate.records.schema import Selection
from kernelgate.report.sentences import words
from tests.support import H200, INTERPRETER, precision, result, run


def verdicts(now, before):
    return {case.id: case.verdict for case in judge(now, as_baseline(before)).cases}


def with_output(**changes):
    return result(outputs={"out": precision(**changes)})


@pytest.mark.parametrize(
    ("now", "verdict", "status", "reason"),
    [
        (result(), "pass", "passed", ""),
        (result(us=20.3), "pass", "passed", ""),
        (result(us=20.6), "slower", "failed", "20.00 → 20.60 µs (+3.0%, threshold 2%)"),
        (result(us=19.0), "faster", "passed", "-5.0%"),
        (result(us=22.0, copy_us=19.8), "not comparable", "could not judge", "busy or throttled"),
        (result(us=30.0, copy_us=19.8), "slower", "failed", "+50.0%"),
        (result(us=40.0, copy_us=36.0, bytes_moved=10**8), "slower", "failed", "+100.0%"),
        (result(us=0.0), "not comparable", "could not judge", "far below the copy floor"),
        (result(us=float("nan")), "not comparable", "could not judge", "copy floor"),
        (result(us=5.0), "not comparable", "could not judge", "far below the copy floor"),
        (result(time=None), "not comparable", "could not judge", "not measured"),
        (result(outputs={}), "not comparable", "could not judge", "no output"),
        (result(input_digest="x"), "not comparable", "could not judge", "inputs differ"),
        (result(outputs={"y": precision()}), "not comparable", "could not judge", "outputs are"),
        (result(error=1.01e-3), "pass", "passed", "0.001 → 0.00101 (+1.0%, allowed +2.0%)"),
        (result(error=0.5e-3), "pass", "passed", "other bits"),
        (result(error=1.05e-3), "precision drift", "failed", "grew from 0.001 to 0.00105"),
        (result(us=19.0, error=2e-3), "precision drift", "failed", "relative L2"),
        (result(us=22.0, copy_us=19.8, error=2e-3), "precision drift", "failed", "relative L2"),
        (with_output(max_abs=1.0), "precision drift", "failed", "max error"),
        (with_output(rel_l2=None), "precision drift", "failed", "no longer finite"),
        (with_output(error=1.2e-3, elements=128), "pass", "passed", "other bits"),
        (with_output(error=2e-3, elements=128), "precision drift", "failed", "relative L2"),
        (result(outcome="wrong", message="why"), "wrong", "failed", "why"),
        (result(outcome="crashed", message="why"), "crashed", "failed", "why"),
    ],
)
def test_a_case_against_a_baseline_of_20_microseconds(now, verdict, status, reason):
    judgement = judge(run(now), as_baseline(run(result())))
    (case,) = judgement.cases
    assert (case.verdict, judgement.status.value) == (verdict, status)
    assert reason in words(*case.reasons)


@pytest.mark.parametrize(("us", "verdict"), [(2.1, "pass"), (2.2, "slower")])
def test_a_short_case_has_a_wider_threshold(us, verdict):
    now, before = (run(result(us=time, copy_us=1.5)) for time in (us, 2.0))
    assert verdicts(now, before) == {"norm": verdict}


def test_any_error_in_an_output_that_was_exact_is_drift():
    assert verdicts(run(result(error=1e-9)), run(result(error=0.0))) == {"norm": "precision drift"}


def test_interpreter_times_are_never_gated_but_its_precision_is():
    before = run(result(), device=INTERPRETER)
    assert verdicts(run(result(us=2000.0), device=INTERPRETER), before) == {"norm": "pass"}
    assert verdicts(run(result(error=2e-3), device=INTERPRETER), before) == {
        "norm": "precision drift"
    }


@pytest.mark.parametrize("other", [{"device": H200}, {"method": "graph/2"}])
def test_another_card_or_method_is_not_comparable(other):
    assert verdicts(run(result(), **other), run(result())) == {"norm": "not comparable"}


def test_a_baseline_that_was_wrong_or_untimed_judges_nothing():
    for unfit in (result(outcome="wrong"), result(us=0.0)):
        assert verdicts(run(result()), run(unfit)) == {"norm": "not comparable"}


def test_nothing_to_judge_is_never_a_pass():
    assert judge(run(result()), None).status is Status.UNJUDGED
    assert judge(run(), None).status is Status.UNJUDGED
    assert judge(run(result(outcome="wrong")), None).status is Status.FAILED


def test_a_renamed_case_fails():
    judgement = judge(run(result("renamed", us=200.0)), as_baseline(run(result())))
    assert [case.verdict for case in judgement.cases] == ["new", "missing"]
    assert judgement.status is Status.FAILED
    assert not judgement.lacks_only_a_baseline


@pytest.mark.parametrize(
    ("selection", "missing"),
    [
        (Selection(path="cases"), {"sibling", "elsewhere"}),
        (Selection(path="."), {"sibling", "elsewhere"}),
        (Selection(path="cases/norm.py"), {"sibling"}),
        (Selection(path="cases/renamed.py"), {"sibling"}),
        (Selection(path="renamed"), {"sibling", "elsewhere"}),
        (Selection(path="cases", keyword="norm"), set()),
        (Selection(path="cases", group="smoke"), set()),
    ],
)
def test_a_case_is_missing_only_if_the_run_was_asked_for_it(selection, missing):
    before = run(result(), result("sibling"), result("elsewhere", file="cases/rope.py"))
    found = verdicts(run(result(), selection=selection), before)
    assert found == {"norm": "pass"} | dict.fromkeys(missing, "missing")


def test_a_projects_root_is_not_asked_for_the_built_in_cases():
    packaged = run(result("built in", file="kernelgate/suite/qk_norm.py"))
    assert verdicts(run(result(), selection=Selection(path=".")), packaged) == {"norm": "new"}
