"""Moving a baseline on purpose."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from kernelgate.errors import CannotJudge
from kernelgate.gate.causes import Pair
from kernelgate.gate.judgement import CaseVerdict, Verdict
from kernelgate.gate.verdicts import judge, pair_up
from kernelgate.patterns import named_by
from kernelgate.records.schema import Acceptance, Baseline, Commit, Run
from kernelgate.settings import DEFAULTS, Settings

MAX_REASON_CHARACTERS = 2000


@dataclass(frozen=True)
class Accepted:
    baseline: Baseline
    moved: list[CaseVerdict]  # the cases that were written or dropped; maybe none


def accept(
    run: Run,
    previous: Baseline | None,
    reason: str,
    patterns: Sequence[str] = (),
    settings: Settings = DEFAULTS,
) -> Accepted:
    """Take the cases that the patterns name or, without any, those that changed.

    The others keep their figures. That keeps the diff short, and keeps a slowdown within the
    threshold from becoming the next one's starting point.
    """
    refuse_unfit(reason, run.commit)
    if not run.cases:
        raise CannotJudge(f"run {run.id} has no cases")
    if previous and previous.device != run.device:
        raise CannotJudge(f"the baseline is for {previous.device.label}, not {run.device.label}")
    verdicts, pairs = judge(run, previous, settings).cases, pair_up(run, previous)
    if patterns:
        named = named_by(patterns, [case.id for case in verdicts], "of this run")
        moved = [case for case in verdicts if case.id in named]
    else:
        moved = [case for case in verdicts if _has_changed(case, pairs.get(case.id))]
    ids = {case.id for case in moved}
    for case in judge(run, None).cases:
        if case.id in ids and case.verdict is not Verdict.NEW:
            raise CannotJudge(f"cannot accept {case.id}: {case.verdict}: {case.reason}")
    if previous and not moved:
        return Accepted(previous, [])

    kept = [case for case in (previous.cases if previous else []) if case.id not in ids]
    if previous and kept and previous.method != run.method:
        raise CannotJudge(
            f"this run was timed by {run.method} and the baseline by {previous.method}. "
            "Accept a run of all the cases."
        )
    taken = [case for case in run.cases if case.id in ids]
    acceptance = _acceptance(run, [case.id for case in taken], reason.strip())
    baseline = Baseline(
        device=run.device,
        method=run.method,
        acceptances=[*(previous.acceptances if previous else []), acceptance],
        cases=sorted([*kept, *taken], key=lambda case: case.id),
    )
    return Accepted(baseline, moved)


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
    if commit and commit.dirty:
        raise CannotJudge(
            "this was measured with uncommitted changes, which nobody could measure again. "
            "Commit them and measure once more."
        )


def this_second() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _has_changed(case: CaseVerdict, pair: Pair | None) -> bool:
    if pair is None or case.verdict is not Verdict.PASS or pair.has_other_bits:
        return True
    return pair.run.device.is_gpu and (pair.has_other_code or bool(pair.toolchain_changes()))


def _acceptance(run: Run, case_ids: list[str], reason: str) -> Acceptance:
    return Acceptance(
        run_id=run.id,
        accepted_at=this_second(),
        reason=reason,
        commit=run.commit,
        versions=run.versions,
        card_id=run.card_id,
        cases=case_ids,
    )
