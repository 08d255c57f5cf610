"""Moving a baseline on purpose."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from kernelgate.errors import CannotJudge
from kernelgate.gate.code import is_edited
from kernelgate.gate.costs import cost_of, costs_of, ungated_costs
from kernelgate.gate.judgement import CaseVerdict, Verdict
from kernelgate.gate.metrics import COSTS
from kernelgate.gate.pairs import Pair
from kernelgate.gate.presence import following_moves
from kernelgate.gate.speed import is_noisy
from kernelgate.gate.verdicts import judge, pair_up
from kernelgate.patterns import named_by
from kernelgate.records.methods import UNTIMED
from kernelgate.records.schema import Acceptance, Baseline, BuildAcceptance, CaseResult, Commit, Run
from kernelgate.settings import DEFAULTS, Settings

MAX_REASON_CHARACTERS = 2000
_JUDGED = Verdict.PASS, Verdict.DRIFT


class Unacceptable(CannotJudge):
    def __init__(self, case: CaseVerdict) -> None:
        super().__init__(f"cannot accept {case.id}: {case.verdict}")
        self.case = case


@dataclass(frozen=True)
class Move:
    """What an acceptance does with one case."""

    case: CaseVerdict
    before: CaseResult | None
    measured: CaseResult | None  # None if the run lacks it
    after: CaseResult | None  # None if it is dropped

    @property
    def takes_time(self) -> bool:
        return bool(self.after and self.measured and self.after.time is self.measured.time)

    @property
    def takes_errors(self) -> bool:
        return bool(self.after and self.measured and self.after.outputs is self.measured.outputs)


@dataclass(frozen=True)
class Accepted:
    baseline: Baseline
    moves: list[Move]  # of the cases that were named or that changed, also those held back
    unfit: list[CaseVerdict]  # that no baseline may hold, and so stay failures


def accept(
    run: Run,
    previous: Baseline | None,
    reason: str,
    patterns: Sequence[str] = (),
    settings: Settings = DEFAULTS,
) -> Accepted:
    """Take the cases that the patterns name or, without any, those that changed.

    A figure that got worse and still passed moves only if its case is named. Otherwise each small
    loss would be the next one's starting point, and they would never add up to a failure.

    A toolchain's first baseline starts as a copy of the one that judged the run. What it has from
    another toolchain is taken afresh, so an upgrade is gated only once.
    """
    refuse_unfit(reason, run.commit)
    if not run.cases:
        raise CannotJudge(f"run {run.id} has no cases")
    if previous and previous.device != run.device:
        raise CannotJudge(f"the baseline is for {previous.device.label}, not {run.device.label}")
    stored, previous = previous, previous and following_moves(previous, run)
    verdicts = [x for x in judge(run, previous, settings).cases if x.id not in run.unmeasured]
    pairs = pair_up(run, previous)
    entries = {case.id: case for case in (previous.cases if previous else [])}
    named = named_by(patterns, [case.id for case in verdicts], "of this run")
    moves = [
        _move(case, entries.get(case.id), pairs.get(case.id), settings, is_named=bool(patterns))
        for case in verdicts
        if case.id in named and (patterns or _has_changed(case, pairs.get(case.id), settings))
    ]
    ids = {move.case.id for move in moves}
    unfit = [x for x in judge(run, None).cases if x.id in ids and x.verdict is not Verdict.NEW]
    ids -= {case.id for case in unfit}
    moves = [move for move in moves if move.case.id in ids]
    # One crash must not keep the other cases ungated, unless it was asked for by name.
    for case in unfit:
        if case.id in patterns or not moves:
            raise Unacceptable(case)
    made = {move.case.id: move for move in moves if move.after is not move.before}
    if stored and not made:
        return Accepted(stored, moves, unfit)

    timed = sorted(case_id for case_id, move in made.items() if move.takes_time)
    entries |= {case_id: move.after for case_id, move in made.items() if move.after}
    cases = [one for case_id, one in entries.items() if case_id not in made or made[case_id].after]
    if previous and previous.method != run.method and len(timed) < len(cases):
        raise CannotJudge(
            f"this run was timed by {run.method} and the baseline by {previous.method}. "
            "Accept a run of all the cases."
        )
    earlier = previous.acceptances if previous else []
    acceptance = replace(
        _acceptance(run, timed, reason.strip()),
        accepted_at=moment_after(earlier),
        untimed_cases=sorted(made.keys() - timed),
    )
    baseline = Baseline(
        device=run.device,
        method=run.method,
        acceptances=[*earlier, acceptance],
        cases=sorted(cases, key=lambda case: case.id),
    )
    return Accepted(baseline, moves, unfit)


def _move(
    case: CaseVerdict,
    before: CaseResult | None,
    pair: Pair | None,
    settings: Settings,
    is_named: bool,
) -> Move:
    measured = case.result
    if measured and pair and (retrial := pair.retrial) and retrial.time:
        # The first time may be one of the odd ones that make a case a suspect.
        measured = replace(measured, time=retrial.time)
    if is_named or not (measured and pair and before) or not _is_judged(case, pair):
        return Move(case, before, measured, measured)
    if pair.on_another_toolchain:
        return Move(case, before, measured, measured)
    # Another bytes_moved is timed on another number of sets, against another copy.
    holds_time = measured.bytes_moved == before.bytes_moved and _keeps_its_time(
        case, pair, measured, settings
    )
    holds_errors = case.verdict is not Verdict.DRIFT and _has_more_error(measured, before)
    errors = before if holds_errors else measured
    after = replace(
        before if holds_time else measured,
        file=measured.file,
        outputs=errors.outputs,
        quantisation_errors=errors.quantisation_errors,
        reference_digest=errors.reference_digest,
        tunings=measured.tunings,
        flops=measured.flops,
        sweep=measured.sweep,
        parameters=measured.parameters,
        **_cost_fields(measured, before, settings),
    )
    # A time that is not gated is nothing to accept on its own.
    is_idle = holds_errors and _has_no_gated_time(pair) and after.file == before.file
    return Move(case, before, measured, before if after == before or is_idle else after)


def _cost_fields(measured: CaseResult, before: CaseResult, settings: Settings) -> dict[str, Any]:
    """A cost is taken if it is new or has failed, or if other code has lowered it."""
    fields: dict[str, Any] = {}
    for metric in COSTS:
        cost = cost_of(metric, measured, before, settings)
        is_lower = cost and cost.change < 0 and is_edited(measured, before)
        is_new = metric in ungated_costs(measured, before, settings)
        source = measured if is_new or is_lower or (cost and cost.is_worse) else before
        fields |= {name: getattr(source, name) for name in metric.fields}
    return fields


def _is_judged(case: CaseVerdict, pair: Pair) -> bool:
    """Whether both its time and its errors could be held against the baseline's."""
    return case.verdict is not Verdict.NOT_COMPARABLE and bool(
        case.speed or (_has_no_gated_time(pair) and case.verdict in _JUDGED)
    )


def _has_no_gated_time(pair: Pair) -> bool:
    return pair.run.device.is_interpreter or pair.now.method == UNTIMED


def _keeps_its_time(
    case: CaseVerdict, pair: Pair, measured: CaseResult, settings: Settings
) -> bool:
    if case.speed is None or case.speed.verdict is Verdict.SLOWER:
        return False
    if case.speed.verdict is Verdict.PASS and not (pair.has_other_code or pair.upgrades()):
        return True  # the difference is noise
    assert measured.time
    assert pair.before.time
    retrial, device = pair.retrial, pair.run.device
    # On a faster card, only the retrial shows that the code is slower.
    yardsticks = [pair.before.time, retrial.baseline_time if retrial else None]
    is_slower = any(one and measured.time.median_us > one.median_us for one in yardsticks)
    widens = is_noisy(measured, device, settings) and not is_noisy(pair.before, device, settings)
    return is_slower or (widens and case.speed.verdict is Verdict.PASS)


def _has_more_error(now: CaseResult, before: CaseResult) -> bool:
    return any(
        output.digest != before.outputs[name].digest
        and (output.rel_l2 or 0) > (before.outputs[name].rel_l2 or 0)
        for name, output in now.outputs.items()
    )


def as_baseline(run: Run) -> Baseline:
    """A run standing in for a baseline, to compare another run with."""
    acceptance = _acceptance(run, [case.id for case in run.cases], "")
    return Baseline(device=run.device, method=run.method, acceptances=[acceptance], cases=run.cases)


def refuse_unfit(reason: str, commit: Commit | None) -> None:
    if not 0 < len(reason.strip()) <= MAX_REASON_CHARACTERS:
        raise CannotJudge(
            f"the reason must have 1 to {MAX_REASON_CHARACTERS} characters, "
            f"and has {len(reason.strip())}"
        )
    if reason.encode(errors="replace").decode() != reason:
        raise CannotJudge("the reason is not valid UTF-8. Check the terminal's encoding.")
    if commit and commit.dirty:
        files = f" (in {', '.join(commit.dirty_files)})" if commit.dirty_files else ""
        raise CannotJudge(
            f"this was measured with uncommitted changes{files}, which nobody could measure "
            "again. Commit them and measure once more."
        )


def moment_after(earlier: Sequence[Acceptance | BuildAcceptance]) -> datetime:
    """Give a time after all those acceptances, even if a clock was wrong: it sets their order."""
    return max([datetime.now(UTC), *(one.accepted_at + timedelta.resolution for one in earlier)])


def _has_changed(case: CaseVerdict, pair: Pair | None, settings: Settings) -> bool:
    if pair is None or case.verdict is not Verdict.PASS or pair.has_other_bits:
        return True
    if pair.on_another_toolchain or set(pair.now.tunings) != set(pair.before.tunings):
        return True
    lacks_figures = any(
        output.masked is not None and pair.before.outputs[name].masked is None
        for name, output in pair.now.outputs.items()
    )
    costs = costs_of(pair.now, pair.before, settings)
    if ungated_costs(pair.now, pair.before, settings) or any(
        cost.change < -cost.threshold for cost in costs
    ):
        return True
    if lacks_figures or pair.now.file != pair.before.file or pair.declaration_changes():
        return True
    return pair.run.device.is_gpu and (pair.has_other_code or bool(pair.upgrades()))


def _acceptance(run: Run, case_ids: list[str], reason: str) -> Acceptance:
    return Acceptance(
        run_id=run.id,
        accepted_at=run.measured_at,
        reason=reason,
        commit=run.commit,
        versions=run.versions,
        card_id=run.card_id,
        cases=case_ids,
        project_path=run.selection.project_path,
        project_scripts=run.selection.project_scripts,
    )
