"""How a card stands now: each case's latest verdict, and the last night's steps."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from kernelgate.gate.judgement import WORST_FIRST, CaseVerdict, Judgement, Status, Step, severity
from kernelgate.gate.reasons import Remark, Why
from kernelgate.history.card_history import CardHistory
from kernelgate.history.onsets import Onset, onsets_of
from kernelgate.records.stored_run import StoredRun
from kernelgate.records.toolchains import toolchain_of


@dataclass(frozen=True)
class Standing:
    latest: StoredRun
    judgement: Judgement
    sources: dict[str, StoredRun]  # the run that gave each case its verdict
    onsets: dict[str, Onset] = field(default_factory=dict)
    night: StoredRun | None = None  # the last run that has a night's steps

    @cached_property
    def cases(self) -> list[CaseVerdict]:
        """Failures first. Among those that pass, the run's own order stays."""
        return sorted(self.judgement.cases, key=severity)


_standings: WeakKeyDictionary[CardHistory, Standing] = WeakKeyDictionary()


def standing_of(card: CardHistory) -> Standing:
    """Judge the card by its committed runs or, if it has none, by its last run."""
    if card not in _standings:
        _standings[card] = (
            _worst_standing(card) if card.committed else standing_at(card, card.runs[-1])
        )
    return _standings[card]


def standing_at(card: CardHistory, run: StoredRun) -> Standing:
    judgement = card.judge(run.whole())
    return Standing(run, judgement, {case.id: run for case in judgement.cases})


def worst_first(cards: list[CardHistory]) -> list[CardHistory]:
    def rank(card: CardHistory) -> tuple[int, bool, bool, bool, str]:
        judgement = standing_of(card).judgement
        has_verdict = bool(card.committed) and not judgement.lacks_only_a_baseline
        place = WORST_FIRST.index(judgement.status if has_verdict else Status.PASSED)
        return place, not card.device.is_gpu, not has_verdict, not card.committed, card.device.label

    return sorted(cards, key=rank)


def _worst_standing(card: CardHistory) -> Standing:
    """A pass with one toolchain must not hide a failure with another that is still gated."""
    standings = [_standing(card, line) for line in reversed(card.lines) if _is_gated(card, line)]
    worst = min(standings, key=lambda one: WORST_FIRST.index(one.judgement.status))
    if not standings[1:]:
        return worst
    statuses = [
        f"{toolchain_of(x.latest.head).label} {x.judgement.status.value}" for x in standings
    ]
    note = Why.BY_TOOLCHAIN(statuses=statuses, shown=toolchain_of(worst.latest.head))
    judgement = dataclasses.replace(worst.judgement, notes=(note, *worst.judgement.notes))
    return dataclasses.replace(worst, judgement=judgement)


def _is_gated(card: CardHistory, line: list[StoredRun]) -> bool:
    """Whether its toolchain has a baseline, or has measured the card's latest commit."""
    has_baseline = toolchain_of(line[-1].head) in map(toolchain_of, card.baselines)
    return has_baseline or line[-1].commit_key == card.committed[-1].commit_key


def _standing(card: CardHistory, line: list[StoredRun]) -> Standing:
    """A run of a subset must not hide what the run before it found in the other cases."""
    latest = line[-1]
    baseline = card.baseline_for(latest.head)
    accepted = {case.id for case in baseline.cases} if baseline else set()
    verdicts: dict[str, CaseVerdict] = {}
    sources: dict[str, StoredRun] = {}
    notes: list[Remark] = []
    passed_a_whole_run = False
    for run in reversed(line):
        lacking = accepted - verdicts.keys()
        if passed_a_whole_run and not lacking:
            break
        if passed_a_whole_run and lacking.isdisjoint(run.cases):
            continue
        judgement = card.judge(run.whole())
        notes += judgement.notes if run is latest else ()
        for case in judgement.cases:
            # Before a whole run, a case that the baseline lacks is one that was removed.
            if case.id not in verdicts and (case.id in lacking or not passed_a_whole_run):
                verdicts[case.id], sources[case.id] = case, run
        passed_a_whole_run |= not run.head.selection.is_filtered

    head = latest.head
    if lacking := accepted - verdicts.keys():
        notes.append(Why.NEVER_RUN(count=len(lacking)))
    elif passed_a_whole_run:
        head = replace(head, selection=replace(head.selection, keyword="", group="all"))
    night = next((run for run in reversed(line) if run.head.steps), None)
    # Tests that failed at an older commit say nothing about this one.
    counts = night and (night.commit_key == latest.commit_key or night in sources.values())
    steps = *(steps_of(night) if night and counts else ()), *_doubts(card, [*sources.values()])
    judgement = Judgement(head, list(verdicts.values()), tuple(notes), steps)
    return Standing(latest, judgement, sources, onsets_of(card, line, judgement, sources), night)


def steps_of(night: StoredRun) -> list[Step]:
    return [Step(step.name, Status(step.status), step.details) for step in night.head.steps]


def _doubts(card: CardHistory, sources: list[StoredRun]) -> list[Step]:
    """An older run's pass must not stand in for a newer one that cannot be read."""
    is_doubtful = any(one.may_be_newer_than(run.head) for run in {*sources} for one in card.unread)
    return [Step("a newer run's file", Status.UNJUDGED)] if is_doubtful else []
