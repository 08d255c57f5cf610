"""Moving a baseline on purpose."""

from datetime import UTC, datetime

from kernelgate.errors import CannotJudge
from kernelgate.gate.verdicts import Verdict, judge, missing_cases
from kernelgate.records.schema import Acceptance, Baseline, Run

MAX_REASON_CHARACTERS = 2000


def accept(run: Run, previous: Baseline | None, reason: str) -> Baseline:
    """The baseline with this run's cases in it. Cases that the run was not asked for stay."""
    _refuse_unfit(run, reason)
    kept = []
    if previous:
        replaced = {case.id for case in (*run.cases, *missing_cases(run, previous))}
        kept = [case for case in previous.cases if case.id not in replaced]
        if previous.device != run.device:
            raise CannotJudge(
                f"the baseline is for {previous.device.label}, not {run.device.label}"
            )
        if kept and previous.method != run.method:
            raise CannotJudge(
                f"this run was timed by {run.method} and the baseline by {previous.method}. "
                "Accept a run of all the cases."
            )
    acceptance = Acceptance(
        run_id=run.id,
        accepted_at=datetime.now(UTC).replace(microsecond=0),
        reason=reason.strip(),
        commit=run.commit,
        versions=run.versions,
        cases=[case.id for case in run.cases],
    )
    return Baseline(
        device=run.device,
        method=run.method,
        acceptances=[*(previous.acceptances if previous else []), acceptance],
        cases=sorted([*kept, *run.cases], key=lambda case: case.id),
    )


def as_baseline(run: Run) -> Baseline:
    """A run standing in for a baseline, to compare another run with."""
    return Baseline(device=run.device, method=run.method, acceptances=[], cases=run.cases)


def _refuse_unfit(run: Run, reason: str) -> None:
    if not 0 < len(reason.strip()) <= MAX_REASON_CHARACTERS:
        raise CannotJudge(
            f"the reason must have 1 to {MAX_REASON_CHARACTERS} characters, "
            f"and has {len(reason.strip())}"
        )
    if not run.cases:
        raise CannotJudge(f"run {run.id} has no cases")
    if run.commit and run.commit.dirty:
        raise CannotJudge(
            f"run {run.id} measured uncommitted changes, which nobody could measure again. "
            "Commit them and run `kernelgate bench` once more."
        )
    for case in judge(run, None).cases:
        if case.verdict is not Verdict.NEW:
            raise CannotJudge(f"cannot accept {case.id}: {case.verdict}: {case.reason}")
