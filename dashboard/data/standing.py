"""How a card stands now: each case's latest verdict, and since when the failures have failed."""

from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from kernelgate.dashboard.data.card_history import CardHistory
from kernelgate.dashboard.data.packed import PackedRun
from kernelgate.gate.judgement import CaseVerdict, Judgement, Status, Step, Verdict

_WORST_FIRST = [Status.FAILED, Status.UNJUDGED, Status.PASSED]


@dataclass(frozen=True)
class Onset:
    first: PackedRun  # of the unbroken line of runs with today's verdict
    before: PackedRun | None  # the last with another


@dataclass(frozen=True)
class Standing:
    latest: PackedRun
    judgement: Judgement
    sources: dict[str, PackedRun]  # the run that gave each case its verdict
    onsets: dict[str, Onset] = field(default_factory=dict)

    @cached_property
    def cases(self) -> list[CaseVerdict]:
        """Failures first. Among those that pass, the run's own order stays."""

        def rank(case: CaseVerdict) -> tuple[int, float]:
            if case.verdict is Verdict.PASS:
                return len(_WORST_FIRST), 0
            by_time = case.speed and case.verdict is case.speed.verdict
            size = abs(case.speed.change) if case.speed and by_time else float("inf")
            return _WORST_FIRST.index(case.status), -size

        return sorted(self.judgement.cases, key=rank)


_standings: WeakKeyDictionary[CardHistory, Standing] = WeakKeyDictionary()


def standing_of(card: CardHistory) -> Standing:
    """From committed runs alone. A card that has none stands as its last run does."""
    if card not in _standings:
        _standings[card] = _standing(card) if card.committed else standing_at(card, card.runs[-1])
    return _standings[card]


def standing_at(card: CardHistory, run: PackedRun) -> Standing:
    judgement = card.judge(run.whole())
    return Standing(run, judgement, {case.id: run for case in judgement.cases})


def worst_first(cards: list[CardHistory]) -> list[CardHistory]:
    def rank(card: CardHistory) -> tuple[int, bool, bool, bool, str]:
        judgement = standing_of(card).judgement
        has_verdict = bool(card.committed) and not judgement.lacks_only_a_baseline
        place = _WORST_FIRST.index(judgement.status if has_verdict else Status.PASSED)
        return place, not card.device.is_gpu, not has_verdict, not card.committed, card.device.label

    return sorted(cards, key=rank)


def _standing(card: CardHistory) -> Standing:
    """A run of a subset must not hide what the run before it found in the other cases."""
    latest = card.committed[-1]
    verdicts: dict[str, CaseVerdict] = {}
    sources: dict[str, PackedRun] = {}
    notes: list[str] = []
    passed_a_whole_run = False
    for run in reversed(card.committed):
        lacking = card.accepted.keys() - verdicts.keys()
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
    if lacking := card.accepted.keys() - verdicts.keys():
        notes.append(f"Cases of the baseline that no committed run has: {len(lacking)}.")
    elif passed_a_whole_run:
        head = replace(head, selection=replace(head.selection, keyword="", group="all"))
    judgement = Judgement(head, list(verdicts.values()), tuple(notes), _doubts(card, sources))
    return Standing(latest, judgement, sources, _onsets(card, judgement, sources))


def _doubts(card: CardHistory, sources: dict[str, PackedRun]) -> tuple[Step, ...]:
    """An older run's pass must not stand in for a newer one that cannot be read."""
    oldest = min((run.head.id for run in sources.values()), default="")  # ids begin with the time
    if any(run_id > oldest for run_id in card.unread_run_ids):
        return (Step("a newer run's file", Status.UNJUDGED),)
    return ()


def _onsets(
    card: CardHistory, judgement: Judgement, sources: dict[str, PackedRun]
) -> dict[str, Onset]:
    failing = {case.id: case.verdict for case in judgement.cases if case.status is Status.FAILED}
    onsets = {case_id: Onset(sources[case_id], None) for case_id in failing}
    for run in reversed(card.committed):
        if not failing:
            break
        for case in card.judge(run.with_cases(failing)).cases:
            # A busy card's night says neither that the fault was there, nor that it was not.
            if case.id not in failing or case.verdict is Verdict.NOT_COMPARABLE:
                continue
            if case.verdict is failing[case.id]:
                onsets[case.id] = Onset(run, None)
            else:
                onsets[case.id] = Onset(onsets[case.id].first, run)
                del failing[case.id]
    return onsets
