"""What the Overview says about a card: its verdict, and what is wrong since when."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from kernelgate.gate.judgement import Status, Verdict
from kernelgate.gate.metrics import COSTS
from kernelgate.history.card_history import CardHistory
from kernelgate.history.moves import WeeksMove
from kernelgate.history.onsets import Onset
from kernelgate.history.standing import Standing, steps_of
from kernelgate.report.sentences import each_in_words, words
from kernelgate.report.wording import explain

STALE_AFTER = timedelta(hours=36)  # a night was missed
UNREAD_CARD = "None of its committed runs can be read."
MOVES_TITLE = "The week's largest moves"
NO_MOVES = "Of the cases that have a comparable earlier run, none moved past its threshold."


class Finding(NamedTuple):
    verdict: Verdict
    case_ids: list[str]  # the worst first
    lines: list[str]  # since when, and what is wrong with the worst


def findings_of(standing: Standing) -> list[Finding]:
    """One commit usually breaks several cases in the same way, and that is one finding."""
    if standing.judgement.lacks_only_a_baseline:
        return []
    groups = defaultdict(list)
    for case in standing.cases:
        if case.status is not Status.PASSED:
            groups[case.verdict, standing.onsets.get(case.id)].append(case)
    return [
        Finding(
            verdict,
            [case.id for case in cases],
            list(filter(None, [_since(onset) if onset else "", explain(cases[0])])),
        )
        for (verdict, onset), cases in groups.items()
    ]


def topic_of(verdict: Verdict) -> Literal["speed", "costs", "precision"]:
    """Name the charts that show what is behind the verdict."""
    if verdict in (Verdict.DRIFT, Verdict.WRONG):
        return "precision"
    return "costs" if verdict in [metric.worse for metric in COSTS] else "speed"


def oldest_measurement(standing: Standing) -> datetime:
    return min(run.head.measured_at for run in (standing.latest, *standing.sources.values()))


def badges_of(card: CardHistory) -> list[str]:
    if card.device.is_interpreter:
        return ["precision only, no GPU"]
    return ["imported host times"] if card.device.is_host else []


def describe_night(standing: Standing) -> str:
    """The last night's build and test steps. It holds no text of the user's."""
    if not (night := standing.night):
        return ""
    steps = steps_of(night)
    results = ", ".join(f"{step.name} {step.status.value}" for step in steps)
    aside = "" if steps[0] in standing.judgement.steps else " That is an earlier commit."
    return f"The night of {night.measured}, at {night.commit_label}: {results}.{aside}"


def notes_of(standing: Standing) -> list[str]:
    judgement = standing.judgement
    troubled = [step for step in judgement.steps if step.status is not Status.PASSED]
    notes = [f"{step.name}: {line}" for step in troubled for line in each_in_words(step.details)]
    notes += each_in_words(judgement.notes)
    if judgement.lacks_only_a_baseline:
        notes.append("To make a run the baseline: kernelgate accept RUN --reason TEXT")
    return notes


def describe_move(move: WeeksMove) -> str:
    return f"{words(move.reason)} since {move.since.commit_label}"


def _since(onset: Onset) -> str:
    first, before = onset.first, onset.before
    commit = f"{first.commit_label} “{first.subject}”" if first.subject else first.commit_label
    if before is None:
        return f"Since {commit}, the first run that could tell"
    if before.commit_key == first.commit_key:
        return f"Since {first.measured}, though {commit} had been measured before"
    span = f"Since a commit after {before.commit_label}, up to {commit}"
    if onset.untold:
        runs = "run" if onset.untold == 1 else f"{onset.untold} runs"
        return f"{span}. The {runs} between them could not be judged"
    old, new = before.head.commit, first.head.commit
    if old and new and new.depth > old.depth + 1:
        return f"{span}. No commit between them has a committed run of it"
    return f"Since {commit}. The run before it was at {before.commit_label}"
