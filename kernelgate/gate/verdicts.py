"""Judging a run against a baseline. docs/gate.md gives the rules and their reasons."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from kernelgate.gate.comparability import Conditions, why_incomparable
from kernelgate.gate.costs import costs_of
from kernelgate.gate.drift import (
    find_drift,
    lacking_figure,
    outputs_with_other_bits,
    why_drift,
    why_no_drift,
)
from kernelgate.gate.intervals import sampled_speed
from kernelgate.gate.judgement import CaseVerdict, Judgement, Speed, Status, Verdict, status_of
from kernelgate.gate.notes import notes_on
from kernelgate.gate.pairs import Pair
from kernelgate.gate.presence import following_moves, missing_cases
from kernelgate.gate.reasons import Reason, Remark, Why
from kernelgate.gate.speed import disturbances, judge_speed, time_flaw
from kernelgate.records.methods import UNTIMED
from kernelgate.records.schema import (
    Acceptance,
    Baseline,
    CaseResult,
    Device,
    Interval,
    Run,
)
from kernelgate.records.toolchains import Toolchain, toolchain_of
from kernelgate.settings import DEFAULTS, Settings


def judge(
    run: Run,
    baseline: Baseline | None,
    settings: Settings = DEFAULTS,
    *,
    is_whole: bool = False,
    intervals: Mapping[str, Interval] = {},
) -> Judgement:
    """Judge each case. With `is_whole`, the run was asked for every case of the baseline.

    A case's interval, if it has one, decides about its time.
    """
    baseline = baseline and following_moves(baseline, run)
    pairs = pair_up(run, baseline)
    cases, disturbed = [], disturbances(pairs.values())
    for result in run.cases:
        pair, interval = pairs.get(result.id), intervals.get(result.id)
        disturbance = disturbed.get(pair.cards[1], 0) if pair else 0
        case = _judge_case(result, pair, run, baseline, settings, interval, disturbance)
        if pair:
            case = replace(
                case, changed=pair.changes(), is_only_upgraded=pair.is_surely_only_upgraded
            )
        cases.append(case)
    cases += [CaseVerdict(x, Verdict.NOT_COMPARABLE, (why,)) for x, why in run.unmeasured.items()]
    if baseline and baseline.device == run.device:
        cases += [
            CaseVerdict(case.id, Verdict.MISSING, (_why_missing(run, case.id),))
            for case in missing_cases(run, baseline, is_whole)
        ]
    borrowed_from = _other_toolchain(run, baseline)
    notes = tuple(notes_on(run, baseline, settings, cases, pairs, borrowed_from))
    return Judgement(run, cases, notes, borrowed_from=borrowed_from)


def pair_up(run: Run, baseline: Baseline | None) -> dict[str, Pair]:
    if baseline is None or baseline.device != run.device:
        return {}
    baseline = following_moves(baseline, run)
    accepted, origins = {case.id: case for case in baseline.cases}, baseline.acceptances_by_case()
    unknown = Acceptance(
        run_id="", accepted_at=run.measured_at, reason="", commit=None, versions={}, cases=[]
    )
    return {
        case.id: Pair(case, accepted[case.id], run, origins.get(case.id, unknown))
        for case in run.cases
        if case.id in accepted
    }


def _judge_case(
    result: CaseResult,
    pair: Pair | None,
    run: Run,
    baseline: Baseline | None,
    settings: Settings,
    interval: Interval | None,
    disturbance: float,
) -> CaseVerdict:
    def verdict(kind: Verdict, *reasons: Remark | None) -> CaseVerdict:
        return CaseVerdict(result.id, kind, tuple(filter(None, reasons)), result)

    if result.outcome != "ok":
        return verdict(Verdict(result.outcome), result.message)
    if flaw := _check_flaw(result, run.device):
        return verdict(Verdict.NOT_COMPARABLE, flaw)
    if baseline is None or (pair is None and baseline.device == run.device):
        untimed = None if result.method == UNTIMED else time_flaw(result, run.device)
        return verdict(Verdict.NOT_COMPARABLE if untimed else Verdict.NEW, untimed)
    accepted = pair.before if pair else result
    if pair and (flaw := _check_flaw(accepted, run.device)):
        return verdict(Verdict.NOT_COMPARABLE, Why.IN_THE_BASELINE(flaw=flaw))
    sides = (run, result), (baseline, accepted)
    if obstacle := why_incomparable(*(Conditions.of_error(*side) for side in sides)):
        return verdict(Verdict.NOT_COMPARABLE, obstacle)
    assert pair

    untimed = why_incomparable(*(Conditions.of_time(*side) for side in sides))
    if flaw := time_flaw(accepted, run.device):
        untimed = Why.IN_THE_BASELINE(flaw=flaw)
    untimed = untimed or time_flaw(result, run.device)
    is_timed = not (untimed or run.device.is_interpreter)
    if result.method == accepted.method == UNTIMED:
        untimed, is_timed = None, False
    speed = _speed_of(pair, settings, interval, disturbance) if is_timed else None
    kind = speed.verdict if speed else Verdict.NOT_COMPARABLE if untimed else Verdict.PASS
    threshold = settings.for_case(result.id, "error_threshold")
    reasons: list[Reason | None] = [*speed.reasons] if speed else [untimed]
    grown = [cost for cost in costs_of(result, accepted, settings) if cost.is_worse]
    reasons += [cost.reason for cost in grown]
    factors = [1 + cost.change for cost in grown]
    if speed and speed.verdict is not Verdict.PASS:
        factors.append(max(1 + speed.change, 1 / (1 + speed.change)))
    if grown and status_of(kind) is not Status.FAILED:
        kind = grown[0].metric.worse
    for name in outputs_with_other_bits(run, result, accepted):
        now, before = result.outputs[name], accepted.outputs[name]
        if lack := lacking_figure(name, now, before, threshold):
            kind = kind if status_of(kind) is Status.FAILED else Verdict.NOT_COMPARABLE
            reasons.append(lack)
        elif drift := find_drift(now, before, threshold):
            kind = Verdict.DRIFT
            factors.append(drift.factor)
            reasons += why_drift(name, now, drift)
        else:
            reasons.append(why_no_drift(name, now, before, threshold))
    if redeclared := pair.declaration_changes():
        reasons.append(Why.REDECLARED(changes=redeclared))
    return replace(
        verdict(kind, *reasons),
        speed=speed,
        costs_grown=tuple(one.metric.worse for one in grown),
        factor=max(factors, default=math.inf),
        has_caveat=bool(redeclared or (speed and speed.is_widened)),
    )


def _speed_of(
    pair: Pair, settings: Settings, interval: Interval | None, disturbance: float
) -> Speed:
    """Wherever two commits ran on one card, their samples decide whether the code is slower."""
    sampled = partial(sampled_speed, before=pair.before, device=pair.run.device, settings=settings)
    if interval:
        return sampled(interval)
    in_retrial = pair.retrial.interval if pair.retrial else None
    return judge_speed(pair, settings, disturbance, sampled(in_retrial) if in_retrial else None)


def _check_flaw(result: CaseResult, device: Device) -> Reason | None:
    if result.outcome != "ok":
        return Why.BAD_OUTCOME(outcome=result.outcome)
    return None if result.outputs or result.unchecked or device.is_host else Why.NOTHING_CHECKED()


def _why_missing(run: Run, case_id: str) -> Reason:
    return Why.SKIPPED(text=run.skipped[case_id]) if case_id in run.skipped else Why.NOT_RUN()


def _other_toolchain(run: Run, baseline: Baseline | None) -> Toolchain | None:
    if baseline is None or baseline.device != run.device:
        return None
    theirs = toolchain_of(baseline)
    return theirs if theirs.differs_from(toolchain_of(run)) else None
