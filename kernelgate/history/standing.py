"""How a card stands now with each toolchain: its cases' latest verdicts and its last night."""

from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from kernelgate.gate.judgement import (
    WORST_FIRST,
    CaseVerdict,
    Judgement,
    Status,
    Step,
    Verdict,
    severity,
)
from kernelgate.gate.reasons import Remark, Why
from kernelgate.history.card_history import CardHistory
from kernelgate.history.onsets import Onset, onsets_of
from kernelgate.records.history import commit_order
from kernelgate.records.schema import Acceptance
from kernelgate.records.stored_run import StoredRun
from kernelgate.records.toolchains import Toolchain, toolchain_of


@dataclass(frozen=True)
class Standing:
    latest: StoredRun
    judgement: Judgement
    sources: dict[str, StoredRun]  # the run that gave each case its verdict
    onsets: dict[str, Onset] = field(default_factory=dict)
    night: StoredRun | None = None  # the last run that has a night's steps

    @property
    def toolchain(self) -> Toolchain:
        return toolchain_of(self.latest.head)

    @cached_property
    def cases(self) -> list[CaseVerdict]:
        """Failures first. Among those that pass, the run's own order stays."""
        return sorted(self.judgement.cases, key=severity)

    @property
    def rank(self) -> tuple[int, bool, bool, bool]:
        """Sort the worst first, and then GPUs before other devices."""
        judgement, is_committed = self.judgement, self.latest.is_committed
        has_verdict = is_committed and not judgement.lacks_only_a_baseline
        place = WORST_FIRST.index(judgement.status if has_verdict else Status.PASSED)
        return place, not judgement.run.device.is_gpu, not has_verdict, not is_committed


_standings: WeakKeyDictionary[CardHistory, dict[Toolchain, Standing]] = WeakKeyDictionary()


def standings_of(card: CardHistory) -> list[Standing]:
    """One for each toolchain that has a baseline, or has measured the card's latest commit.

    The worst comes first, and then the one with the longest history.
    """
    accepted = set(map(toolchain_of, card.baselines))
    gated = [
        toolchain
        for toolchain, runs in card.tracks.items()
        if toolchain in accepted or runs[-1].commit_key == card.committed[-1].commit_key
    ]
    standings = [standing_of(card, toolchain) for toolchain in gated]
    return sorted(standings, key=lambda one: (one.rank, -card.runs_with[one.toolchain]))


def standing_of(card: CardHistory, toolchain: Toolchain | None = None) -> Standing:
    """By default the worst. A toolchain with no committed run is judged by its last run."""
    if toolchain is None and card.committed:
        return standings_of(card)[0]
    known, key = _standings.setdefault(card, {}), toolchain or toolchain_of(card.runs[-1].head)
    if key not in known:
        runs = card.tracks.get(key)
        own = (run for run in reversed(card.runs) if toolchain_of(run.head) == key)
        known[key] = _standing(card, runs) if runs else standing_at(card, next(own))
    return known[key]


def standing_at(card: CardHistory, run: StoredRun) -> Standing:
    judgement = card.judge(run.whole())
    return Standing(run, judgement, {case.id: run for case in judgement.cases})


def worst_first(cards: list[CardHistory]) -> list[CardHistory]:
    return sorted(cards, key=lambda card: (standing_of(card).rank, card.device.label))


def _standing(card: CardHistory, line: list[StoredRun]) -> Standing:
    """A run of a subset must not hide what the run before it found in the other cases."""
    latest = line[-1]
    baseline = card.baseline_for(latest.head)
    accepted = {case.id for case in baseline.cases} if baseline else set()
    origins = baseline.acceptances_by_case() if baseline else {}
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
                verdicts[case.id] = _unless_outdated(card, case, run, origins.get(case.id))
                sources[case.id] = run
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


def _unless_outdated(
    card: CardHistory, case: CaseVerdict, run: StoredRun, origin: Acceptance | None
) -> CaseVerdict:
    """If its baseline's run is lost, an older run would be blamed for lacking later gains."""
    is_older = origin and commit_order(run.head)[:2] < card.order_of(origin)[:2]
    is_by_baseline = case.result is None or case.result.outcome == "ok"
    if not (is_older and is_by_baseline and case.status is Status.FAILED):
        return case
    reasons = (Why.OLDER_THAN_ITS_BASELINE(),)
    return CaseVerdict(case.id, Verdict.NOT_COMPARABLE, reasons, case.result)


def steps_of(night: StoredRun) -> list[Step]:
    return [Step(step.name, Status(step.status), step.details) for step in night.head.steps]


def _doubts(card: CardHistory, sources: list[StoredRun]) -> list[Step]:
    """An older run's pass must not stand in for a newer one that cannot be read."""
    is_doubtful = any(one.may_be_newer_than(run.head) for run in {*sources} for one in card.unread)
    return [Step("a newer run's file", Status.UNJUDGED)] if is_doubtful else []
