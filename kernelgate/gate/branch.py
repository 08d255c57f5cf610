"""Judging a branch against its base, allowing for what it adds and what it has accepted."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernelgate.gate.accept import as_baseline
from kernelgate.gate.judgement import CaseVerdict, Judgement, Status, Step, Verdict
from kernelgate.gate.limits import LimitChange, limit_changes, thresholds_of, tolerance_changes
from kernelgate.gate.notes import ids_by
from kernelgate.gate.pairs import Pair
from kernelgate.gate.reasons import Remark, Why
from kernelgate.gate.speed import room_between_cards
from kernelgate.gate.verdicts import judge, pair_up
from kernelgate.records.schema import Acceptance, Baseline, Interval, Run
from kernelgate.records.toolchains import baseline_among
from kernelgate.settings import DEFAULTS, Settings


@dataclass(frozen=True)
class Tip:
    """A commit's run, its settings, and the baselines of all cards that it holds."""

    run: Run
    baselines: Sequence[Baseline]
    settings: Settings = DEFAULTS

    @property
    def own_baseline(self) -> Baseline | None:
        return baseline_among(self.baselines, self.run)


def judge_branch(
    head: Tip,
    base: Tip,
    intervals: Mapping[str, Interval] = {},
    still_declared: Container[str] = (),
) -> Judgement:
    """Judge by the base's settings. `still_declared` are in the source, but did not run."""
    settings = base.settings
    # Both were asked for the same cases, so one that only the base has is missing.
    judgement = judge(head.run, as_baseline(base.run), settings, is_whole=True, intervals=intervals)
    broken = {case.id: case.outcome for case in base.run.cases if case.outcome != "ok"}
    alone = {case.id: case for case in judge(head.run, None, settings).cases}
    own = head.own_baseline
    by_own, by_inherited = (
        {case.id: case for case in judge(head.run, tip.own_baseline, settings).cases}
        for tip in (head, base)
    )
    stored_pairs = pair_up(head.run, base.own_baseline) | pair_up(head.run, own)

    def allowing(case: CaseVerdict) -> CaseVerdict:
        if case.verdict is Verdict.MISSING:
            return _removed(case, head, base, case.id in still_declared)
        if alone[case.id].verdict is not Verdict.NEW:
            return case  # no acceptance makes a wrong result right
        acceptance = _accepted_in_branch(case.id, own, base) if own else None
        stored = (by_own if acceptance else by_inherited)[case.id]
        against_stored = replace(stored, reasons=(Why.AGAINST_STORED(found=stored.reasons),))
        if case.status is Status.PASSED:
            # Both sides have the same packages, so only the baseline shows what an upgrade costs.
            is_worse = _fails_on_any_card(stored, stored_pairs.get(case.id), settings)
            return replace(against_stored, is_shared=True) if is_worse else case
        if case.verdict is not Verdict.NEW and case.id not in broken:
            return _covered(case, stored, acceptance) if acceptance else case
        # The base gave no figures. If a baseline has some, they take their place.
        if stored.status is not Status.PASSED and stored.verdict is not Verdict.NEW:
            return against_stored
        is_checked = bool(case.result and not case.result.unchecked)
        why = Why.MENDED_IN_BRANCH if case.id in broken else Why.NEW_IN_BRANCH
        return _passed(case, why(outcome=broken.get(case.id), is_checked=is_checked))

    judged = {case.id for case in judgement.cases}
    run_by_neither = [x for x in by_own.values() if x.id not in judged]
    return replace(
        judgement,
        cases=[*map(allowing, judgement.cases), *run_by_neither],
        steps=_limits_step(head, base),
    )


def _fails_on_any_card(stored: CaseVerdict, pair: Pair | None, settings: Settings) -> bool:
    if pair and stored.verdict is Verdict.SLOWER and stored.speed and not stored.costs_grown:
        return stored.speed.change > room_between_cards(pair, settings)
    return stored.status is Status.FAILED


def _limits_step(head: Tip, base: Tip) -> tuple[Step, ...]:
    """Loosening a limit is a loss like any other, so it takes an acceptance of each case."""
    looser = ids_by(one for one in _unaccepted_limits(head, base) if one[1].is_looser)
    details = [Why.LOOSENED(**change._asdict(), cases=ids) for change, ids in looser.items()]
    step = Step("limits", Status.FAILED, (*details, Why.LOOSENING_NEEDS_ACCEPTING()))
    return (step,) if details else ()


def _unaccepted_limits(head: Tip, base: Tip) -> Iterator[tuple[str, LimitChange]]:
    """Give each limit that has changed, with its case, unless an acceptance covers that."""
    accepted = {case for one in head.baselines for case in newly_accepted(one, base.baselines)}
    records: list[Run | Baseline] = [base.run, *base.baselines]
    for device, case in ((record.device, case) for record in records for case in record.cases):
        if case.id not in accepted:
            limits = (thresholds_of(case, device, tip.settings) for tip in (base, head))
            yield from ((case.id, change) for change in limit_changes(*limits))
    # An acceptance records a tolerance, and covers no looser one.
    stored = {x.id: x for one in head.baselines for x in one.cases if x.id in accepted}
    for case_id, pair in pair_up(head.run, as_baseline(base.run)).items():
        if any(x.is_looser for x in tolerance_changes(stored.get(case_id, pair.before), pair.now)):
            yield from ((case_id, one) for one in tolerance_changes(pair.before, pair.now))


def newly_accepted(baseline: Baseline, at_the_base: Sequence[Baseline]) -> dict[str, Acceptance]:
    """Give each case's latest acceptance, if the branch made it."""
    inherited = {(one.accepted_at, one.run_id) for old in at_the_base for one in old.acceptances}
    latest = {
        case_id: one for one in baseline.acceptances for case_id in (*one.cases, *one.untimed_cases)
    }
    return {
        case_id: one
        for case_id, one in latest.items()
        if (one.accepted_at, one.run_id) not in inherited
    }


def _covered(case: CaseVerdict, by_baseline: CaseVerdict, acceptance: Acceptance) -> CaseVerdict:
    """An acceptance covers what it recorded, and not what later commits add to that."""
    accepted = *case.reasons, Why.ACCEPTED_IN_BRANCH(text=acceptance.reason)
    if by_baseline.status is Status.PASSED:
        return _passed(case, *accepted)
    beyond = Why.BEYOND_ACCEPTANCE(verdict=by_baseline.verdict, found=by_baseline.reasons)
    verdict = by_baseline.verdict if by_baseline.status is Status.FAILED else Verdict.NOT_COMPARABLE
    return replace(case, verdict=verdict, reasons=(*accepted, beyond))


def _removed(case: CaseVerdict, head: Tip, base: Tip, is_declared: bool) -> CaseVerdict:
    for baseline in head.baselines:
        acceptance = _accepted_in_branch(case.id, baseline, base)
        if acceptance and not _holds(baseline, case.id):
            return _passed(case, Why.REMOVED_AND_ACCEPTED(text=acceptance.reason))
    # `accept` cannot drop what no baseline holds.
    if not any(_holds(baseline, case.id) for baseline in (*base.baselines, *head.baselines)):
        if case.id in head.run.skipped:
            return replace(case, reasons=(Why.SKIPPED_IN_BRANCH(text=head.run.skipped[case.id]),))
        if is_declared:
            return replace(case, reasons=(Why.DECLARED_BUT_NOT_RUN(),))
        return _passed(case, Why.REMOVED_UNGATED())
    return replace(case, reasons=(Why.REMOVED_UNACCEPTED(),))


def _accepted_in_branch(case_id: str, baseline: Baseline, base: Tip) -> Acceptance | None:
    return newly_accepted(baseline, base.baselines).get(case_id)


def _holds(baseline: Baseline, case_id: str) -> bool:
    return any(case.id == case_id for case in baseline.cases)


def _passed(case: CaseVerdict, *reasons: Remark) -> CaseVerdict:
    return replace(case, verdict=Verdict.PASS, reasons=reasons, has_caveat=True)
