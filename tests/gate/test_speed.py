"""Is it the code or the card? The baseline is 20 µs, on the card `first`."""

import json

import pytest

from kernelgate.gate.accept import as_baseline
from kernelgate.gate.reasons import Why
from kernelgate.gate.verdicts import judge
from kernelgate.records.methods import PACED, TRACED
from kernelgate.records.schema import Retrial, Rotation
from kernelgate.report.json_report import json_report
from kernelgate.report.markdown import markdown_report
from kernelgate.report.model import Report
from kernelgate.report.wording import explain
from kernelgate.settings import Override, Settings
from tests.support import clocks, launch, result, run, timing, whys

KNOWN = {
    "source_digest": "source",
    "own_source_digest": "own",
    "work_digest": "work",
    "launches": [launch()],
}
VERSIONS = {"torch": "2.11", "triton": "3.6.0", "driver": "580", "numpy": "2.0"}
NEW_DRIVER = {"versions": VERSIONS | {"driver": "590"}}
SECOND = {"card_id": "second"}


def traced(us=20.0, **changes):
    return result(us=us, **KNOWN | {"clocks": clocks()} | changes)


def judged(now, before=None, **changes):
    origin = {"card_id": "first", "versions": VERSIONS}
    baseline = as_baseline(run(before or traced(), id="accepted", **origin))
    return judge(run(now, **origin | changes), baseline)


def verdict_of(now, before=None, **changes):
    return judged(now, before, **changes).cases[0].verdict


@pytest.mark.parametrize(
    ("now", "where", "verdict"),
    [
        (traced(20.7), SECOND, "pass"),
        (traced(19.3), SECOND, "pass"),
        (traced(18.5), SECOND, "pass"),
        (traced(18.5, work_digest="other"), SECOND, "faster"),
        (traced(21.5), SECOND, "not comparable"),
        (traced(20.7), {}, "slower"),
        (traced(20.7), {"card_id": ""}, "slower"),
        (traced(20.7, work_digest="other"), SECOND, "slower"),
        (traced(20.7, work_digest=""), SECOND, "slower"),
        (traced(20.7), SECOND | NEW_DRIVER, "slower"),
        (traced(20.7, source_digest="a comment more"), SECOND, "pass"),
    ],
)
def test_only_the_very_same_launches_get_room_for_another_card(now, where, verdict):
    assert verdict_of(now, **where) == verdict


@pytest.mark.parametrize(
    ("before_us", "us", "changes", "where", "verdict"),
    [
        (3.0, 3.3, {}, {}, "pass"),
        (3.0, 2.7, {}, {}, "pass"),
        (3.0, 3.6, {}, SECOND, "pass"),
        (3.0, 3.8, {}, {}, "slower"),
        (3.0, 3.3, {"work_digest": "other"}, {}, "slower"),
        (3.0, 3.3, {}, NEW_DRIVER, "slower"),
        (20.0, 20.6, {}, {}, "pass"),
        (20.0, 21.0, {}, {}, "slower"),
        (200.0, 205.0, {}, {}, "slower"),
    ],
)
def test_a_quarter_microsecond_in_an_unchanged_traced_launch_is_no_alarm(
    before_us, us, changes, where, verdict
):
    test = {"method": TRACED, "relaunches": 2, "copy_us": 2.0}
    assert verdict_of(traced(us, **test | changes), traced(before_us, **test), **where) == verdict


def test_an_overrides_threshold_holds_for_a_traced_case_too():
    before, now = (
        run(traced(us, method=TRACED, copy_us=2.0), card_id="first") for us in (3.0, 3.3)
    )
    exact = Settings(overrides={"norm": Override(time_threshold=0.07)})
    verdicts = [
        judge(now, as_baseline(before), one).cases[0].verdict for one in (Settings(), exact)
    ]
    assert verdicts == ["pass", "slower"]


def test_work_that_was_never_known_gets_no_room():
    assert verdict_of(result(us=20.7), result(), **SECOND) == "slower"


def test_changed_code_that_passes_on_another_card_is_pointed_out():
    (note,) = judged(traced(work_digest="other"), **SECOND).notes
    assert note == Why.UNSETTLED_CASES(count=1)
    assert judged(traced(work_digest="other")).notes == judged(traced(), **SECOND).notes == ()


@pytest.mark.parametrize(
    ("before", "now", "verdict"),
    [(0, 0x20, "not comparable"), (0, 0x04, "not comparable"), (0, 1, "slower"), (4, 4, "slower")],
)
def test_throttling_excuses_a_slowdown_only_if_it_is_new(before, now, verdict):
    cases = traced(22.0, clocks=clocks(1500, now)), traced(clocks=clocks(1980, before))
    assert verdict_of(*cases) == verdict


def test_a_noisy_baseline_widens_the_threshold_and_a_noisy_night_never_passes():
    noisy = traced(time=timing(20.0, iqr_us=1.0))
    assert [verdict_of(traced(us), noisy) for us in (20.9, 21.1)] == ["pass", "slower"]
    assert verdict_of(traced(time=timing(20.9, iqr_us=2.0))) == "not comparable"
    assert verdict_of(traced(time=timing(30.0, iqr_us=2.0))) == "slower"


@pytest.mark.parametrize(
    ("old", "new", "where", "verdict", "reason"),
    [
        (20.0, 20.7, {}, "slower", Why.TIME_STEP),
        (19.4, 20.0, SECOND, "slower", Why.TIME_STEP),
        (20.0, 20.1, {}, "pass", Why.TIME_STEP),
        (20.0, 19.0, {}, "faster", Why.TIME_STEP),
        (20.7, 20.7, SECOND, "pass", Why.CAUSE_IS_THE_CARD),
        (22.0, 22.0, SECOND, "not comparable", Why.CARD_IS_SLOW),
        (20.7, 20.7, NEW_DRIVER, "slower", Why.CAUSE_IS_THE_UPGRADE),
        (22.0, 22.0, SECOND | NEW_DRIVER, "slower", Why.CAUSE_IS_THE_UPGRADE),
        (20.7, 20.7, SECOND | NEW_DRIVER, "not comparable", Why.CAUSE_IS_CARD_OR_UPGRADE),
        (20.0, 0.0, {}, "not comparable", Why.RETRIED_WITH_ZERO),
    ],
)
def test_a_retrial_decides(old, new, where, verdict, reason):
    retrial = Retrial(baseline_run_id="accepted", baseline_time=timing(old), time=timing(new))
    (case,) = judged(traced(20.7, work_digest="other"), retrials={"norm": retrial}, **where).cases
    assert case.verdict == verdict
    assert whys(case.reasons)[-1] is reason


def test_a_retrial_clears_nothing_against_another_baseline_or_outside_the_repository():
    def verdict(run_id, **known):
        retrial = Retrial(baseline_run_id=run_id, baseline_time=timing(20.7), time=timing(20.7))
        return verdict_of(result(us=20.7, **known), result(**known), retrials={"norm": retrial})

    assert verdict("accepted", **KNOWN) == "pass"
    assert verdict("an earlier one", **KNOWN) == "slower"
    assert verdict("accepted") == "not comparable"  # an upgraded library slows both sides


@pytest.mark.parametrize(
    ("changes", "where", "named"),
    [
        ({"source_digest": "other", "own_source_digest": "other"}, {}, "kernel source"),
        ({"source_digest": "other"}, {}, "other code in its files"),
        ({"source_digest": "other", "own_source_digest": ""}, {}, "source files"),
        ({"work_digest": "other"}, {}, "launch grid or arguments"),
        ({"work_digest": ""}, {}, "device work besides its Triton kernels"),
        ({"launches": [launch(assembly_hash="other")]}, {}, "compiled code of _norm"),
        (
            {"launches": [launch(assembly_hash="other", registers=255, spill_bytes=16)]},
            {},
            "compiled code of _norm, registers 40 → 255, spilled bytes 0 → 16",
        ),
        (
            {"launches": [launch(), launch(kernel="_sum")]},
            {},
            "compiled code (_norm → _norm + _sum)",
        ),
        ({"clocks": clocks(1755)}, {}, "SM clock 1980 → 1755 MHz"),
        (
            {},
            {"versions": {"torch": "2.12", "triton": "3.7.0", "driver": "590", "numpy": "2.1"}},
            "torch 2.11 → 2.12, Triton 3.6.0 → 3.7.0, driver 580 → 590",
        ),
    ],
)
def test_a_failure_names_what_changed_with_it_and_nothing_else(changes, where, named):
    (case,) = judged(traced(22.0, **changes), **where).cases
    assert explain(case).endswith(f". Changed with it: {named}")


def test_another_number_of_timed_calls_is_not_taken_for_other_launches():
    few, many = (Rotation(sets=n, calls=2 * n, warm=False, placements=1) for n in (13, 15))
    (case,) = judged(traced(22.0, work_digest="more", rotation=many), traced(rotation=few)).cases
    assert "launch grid" not in explain(case)


@pytest.mark.parametrize("cases", [(traced(22.0), result()), (result(us=22.0), traced())])
def test_what_an_older_record_does_not_hold_is_not_said_to_have_changed(cases):
    (case,) = judged(*cases).cases
    assert explain(case).endswith("Nothing else that both records hold has changed")


def test_a_retrial_passes_no_gap_beyond_the_spread_of_cards():
    def verdict(old, new):
        retrial = Retrial(baseline_run_id="accepted", baseline_time=timing(old), time=timing(new))
        baseline = as_baseline(run(traced(), id="accepted"))
        now = run(traced(new, work_digest="edited"), retrials={"norm": retrial})
        return judge(now, baseline).cases[0].verdict

    assert (verdict(20.8, 20.9), verdict(20.98, 21.38)) == ("pass", "not comparable")


def test_an_impossible_time_earns_no_speedup_or_bandwidth_in_any_report():
    judgement = judge(run(result(us=1.0)), None)
    (case,) = json.loads(json_report(Report("gate", [judgement])))["cases"]
    assert (case["speedups"], case["gb_per_s"], case["share_of_copy_speed"]) == ({}, None, None)
    assert "×" not in markdown_report(Report("gate", [judgement]))


@pytest.mark.parametrize(
    ("witness", "us", "verdict"),
    [
        # The first has the changes that were seen on a shared H100.
        ({"us": 255.5, "copy_us": 242.1}, 5.93, "not comparable"),
        ({"us": 255.5, "copy_us": 242.1}, 5.03, "pass"),
        ({"us": 255.5, "copy_us": 242.1}, 7.5, "slower"),
        ({"us": 255.5, "copy_us": 170.0}, 5.93, "slower"),
        ({"us": 180.4, "copy_us": 242.1}, 5.93, "slower"),
        ({"us": 214.0, "copy_us": 202.0}, 5.93, "slower"),
        ({"us": 255.5, "copy_us": 242.1, "card_id": "second"}, 5.93, "slower"),
        ({"us": 255.5, "copy_us": 242.1, "bytes_moved": 10**8}, 5.93, "slower"),
        ({"us": 255.5, "copy_us": 242.1, "method": PACED}, 5.93, "slower"),
    ],
)
def test_a_card_that_was_busy_for_one_case_may_have_slowed_another(witness, us, verdict):
    before = run(result("short", 5.03, 1.5), result("long", 180.4, 170.0), card_id="first")
    now = run(result("short", us, 1.5), result("long", **witness), card_id="first")
    short = judge(now, as_baseline(before)).cases[0]
    assert short.verdict == verdict
    assert (Why.DISTURBED in whys(short.reasons)) == (verdict == "not comparable")
