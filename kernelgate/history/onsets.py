"""Since when each failing case has failed in the way that it does now."""

from dataclasses import dataclass, replace

from kernelgate.gate.judgement import Judgement, Status
from kernelgate.gate.symptoms import shows_fault
from kernelgate.history.card_history import CardHistory
from kernelgate.records.stored_run import StoredRun


@dataclass(frozen=True)
class Onset:
    first: StoredRun  # of the runs with this fault that no good run interrupts
    before: StoredRun | None = None  # the last that is known not to have it
    untold: int = 0  # the runs just before `first` that could not show it


def onsets_of(
    card: CardHistory, line: list[StoredRun], judgement: Judgement, sources: dict[str, StoredRun]
) -> dict[str, Onset]:
    failing = {case.id: case.verdict for case in judgement.cases if case.status is Status.FAILED}
    onsets = {case_id: Onset(sources[case_id]) for case_id in failing}
    for run in reversed(line):
        if not failing:
            break
        for case in card.judge(run.with_cases(failing), as_of=judgement.run).cases:
            if case.id not in failing or card.places[run] >= card.places[sources[case.id]]:
                continue
            onset, has_it = onsets[case.id], shows_fault(case, failing[case.id])
            if has_it is None:
                onsets[case.id] = replace(onset, untold=onset.untold + 1)
            elif has_it:
                onsets[case.id] = Onset(run)
            else:
                onsets[case.id] = replace(onset, before=run)
                del failing[case.id]
    return onsets
