"""Judging a run against a baseline. docs/gate.md gives the rules and their reasons."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from kernelgate.gate.comparability import Conditions, why_incomparable
from kernelgate.gate.costs import costs_of, ungated_costs
from kernelgate.gate.drift import (
    describe_lacking_figure,
    describe_other_bits,
    find_drift,
    outputs_with_other_bits,
)
from kernelgate.gate.intervals import sampled_speed
from kernelgate.gate.judgement import CaseVerdict, Judgement, Speed, Status, Verdict, status_of
from kernelgate.gate.pairs import Pair
from kernelgate.gate.presence import following_moves, missing_cases
from kernelgate.gate.speed import disturbances, judge_speed, time_flaw
from kernelgate.patterns import matches
from kernelgate.records.schema import (
    ALL_PEERS,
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
    """With `is_whole`, the run was asked for every case of the baseline, whatever its selection.

    A case's interval, if it has one, decides about its time.
    """
    baseline = baseline and following_moves(baseline, run)
    pairs = pair_up(run, baseline)
    cases, disturbed = [], disturbances(pairs.values())
    for result in run.cases:
        pair, interval = pairs.get(result.id), intervals.get(result.id)
        disturbance = disturbed.get(pair.cards[1], 0) if pair else 0
        case = _judge_case(result, pair, run, baseline, settings, interval, disturbance)
        cases.append(replace(case, changed=pair.changes()) if pair else case)
    cases += [CaseVerdict(one, Verdict.NOT_COMPARABLE, why) for one, why in run.unmeasured.items()]
    if baseline and baseline.device == run.device:
        cases += [
            CaseVerdict(case.id, Verdict.MISSING, f"in the baseline, but {why}")
            for case in missing_cases(run, baseline, is_whole)
            for why in [run.skipped.get(case.id, "not in this run")]
        ]
    borrowed_from = _other_toolchain(run, baseline)
    notes = (
        *_borrowed(run, borrowed_from),
        *_unsettled(cases, pairs),
        *_ungated(pairs, settings),
        *_failed_peers(run),
        *_skipped(run),
        *_idle_overrides(run, baseline, settings),
    )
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
    def verdict(kind: Verdict, reason: str) -> CaseVerdict:
        return CaseVerdict(result.id, kind, reason, result)

    if result.outcome != "ok":
        return verdict(Verdict(result.outcome), result.message)
    if flaw := _check_flaw(result, run.device):
        return verdict(Verdict.NOT_COMPARABLE, flaw)
    if baseline is None or (pair is None and baseline.device == run.device):
        untimed = time_flaw(result, run.device)
        return verdict(Verdict.NOT_COMPARABLE if untimed else Verdict.NEW, untimed)
    accepted = pair.before if pair else result
    if pair and (flaw := _check_flaw(accepted, run.device)):
        return verdict(Verdict.NOT_COMPARABLE, f"in the baseline, {flaw}")
    sides = (run, result), (baseline, accepted)
    if obstacle := why_incomparable(*(Conditions.of_error(*side) for side in sides)):
        return verdict(Verdict.NOT_COMPARABLE, obstacle)
    assert pair

    untimed = why_incomparable(*(Conditions.of_time(*side) for side in sides))
    if flaw := time_flaw(accepted, run.device):
        untimed = f"in the baseline, {flaw}"
    untimed = untimed or time_flaw(result, run.device)
    is_timed = not (untimed or run.device.is_interpreter)
    speed = _speed_of(pair, settings, interval, disturbance) if is_timed else None
    kind = speed.verdict if speed else Verdict.NOT_COMPARABLE if untimed else Verdict.PASS
    threshold = settings.for_case(result.id, "error_threshold")
    reasons = [speed.reason if speed else untimed]
    grown = [cost for cost in costs_of(result, accepted, settings) if cost.is_worse]
    reasons += [cost.reason for cost in grown]
    factors = [1 + cost.change for cost in grown]
    if speed and speed.verdict is not Verdict.PASS:
        factors.append(max(1 + speed.change, 1 / (1 + speed.change)))
    if grown and status_of(kind) is not Status.FAILED:
        kind = grown[0].metric.worse
    for name in outputs_with_other_bits(run, result, accepted):
        now, before = result.outputs[name], accepted.outputs[name]
        if lack := describe_lacking_figure(now, before, threshold):
            kind = kind if status_of(kind) is Status.FAILED else Verdict.NOT_COMPARABLE
            reasons.append(f"{name}: {lack}. Accept a run of the baseline's code, or this one")
        elif drift := find_drift(now, before, threshold):
            kind = Verdict.DRIFT
            factors.append(drift.factor)
            reasons.append(f"{name}: {drift}")
        else:
            reasons.append(f"{name}: {describe_other_bits(now, before, threshold)}")
    if redeclared := pair.declaration_changes():
        reasons.append(f"the case itself changed: {', '.join(redeclared)}")
    return replace(
        verdict(kind, "; ".join(filter(None, reasons))),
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


def _check_flaw(result: CaseResult, device: Device) -> str:
    if result.outcome != "ok":
        return f"its outcome is {result.outcome}"
    return "" if result.outputs or result.unchecked or device.is_host else "no output was checked"


def _other_toolchain(run: Run, baseline: Baseline | None) -> Toolchain | None:
    if baseline is None or baseline.device != run.device:
        return None
    theirs = toolchain_of(baseline)
    return theirs if theirs.differs_from(toolchain_of(run)) else None


def _borrowed(run: Run, theirs: Toolchain | None) -> tuple[str, ...]:
    if theirs is None:
        return ()
    return (f"This run with {toolchain_of(run).label} is judged against {theirs.label}'s figures.",)


def _unsettled(cases: list[CaseVerdict], pairs: dict[str, Pair]) -> tuple[str, ...]:
    # A record without digests says nothing of its code.
    timed = [pairs[case.id] for case in cases if case.speed and pairs[case.id].now.source_digest]
    count = sum(pair.is_unsettled and pair.now.id not in pair.run.retrials for pair in timed)
    note = (
        f"Cases with other code than the baseline's, timed on another card: {count}. Cards differ "
        "by a few per cent, so measure these with `kernelgate bench`, which rules that out."
    )
    return (note,) if count else ()


def _ungated(pairs: dict[str, Pair], settings: Settings) -> tuple[str, ...]:
    counts = Counter(
        metric
        for pair in pairs.values()
        for metric in ungated_costs(pair.now, pair.before, settings)
    )
    return tuple(
        f"Cases whose {metric.name} is not gated, since their baseline lacks it: {count}. "
        "`kernelgate accept` adds it."
        for metric, count in counts.items()
    )


def _failed_peers(run: Run) -> tuple[str, ...]:
    cases = defaultdict(list)
    for case in run.cases:
        for failure in case.peer_notes.items():
            cases[failure].append(case.id)
    return tuple(
        f"{'The peers' if peer == ALL_PEERS else f'The peer {peer!r}'} could not be timed for "
        f"{_first_of(ids)}: {why}"
        for (peer, why), ids in cases.items()
    )


def _skipped(run: Run) -> tuple[str, ...]:
    tests = defaultdict(list)
    for case_id, why in run.skipped.items():
        tests[why].append(case_id)
    return tuple(f"{_first_of(ids)}: {why}" for why, ids in tests.items())


def _first_of(ids: list[str]) -> str:
    return f"{ids[0]} and {len(ids) - 1} more" if ids[1:] else ids[0]


def _idle_overrides(run: Run, baseline: Baseline | None, settings: Settings) -> tuple[str, ...]:
    """A mistyped pattern would leave its case at the default without a word."""
    if run.selection.is_filtered or run.device.is_interpreter:
        return ()
    known = [case.id for case in (*run.cases, *(baseline.cases if baseline else ()))]
    return tuple(
        f"The override {pattern!r} in pyproject.toml matches no case on this card."
        for pattern in settings.overrides
        if not any(matches(pattern, case_id) for case_id in known)
    )
