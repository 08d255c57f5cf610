"""One case over commits: its results, its baselines, and what happened on the way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from kernelgate.dashboard.data.timeline import Timeline
from kernelgate.gate.drift import outputs_with_other_bits
from kernelgate.gate.pairs import Pair
from kernelgate.gate.reasons import Why
from kernelgate.gate.speed import time_flaw, time_threshold
from kernelgate.history.attribution import CARD
from kernelgate.history.card_history import CardHistory
from kernelgate.history.changes import TIME_FIGURE, Change, error_changes, time_changes
from kernelgate.records.schema import Acceptance, CaseResult, Run
from kernelgate.records.stored_run import StoredRun
from kernelgate.report.sentences import listed, words
from kernelgate.report.units import describe_step


class Kind(StrEnum):
    CHANGE_POINT = "change point"
    CARD_STEP = "step of the card alone"
    ACCEPTED = "baseline accepted"
    TOOLCHAIN = "toolchain changed"
    BREAK = "method or inputs changed"
    BITS = "bits changed"
    FAULT = "wrong or not measured"


class Event(NamedTuple):
    place: int
    kind: Kind
    text: str
    output: str = ""  # if it concerns only one


class Sample(NamedTuple):
    place: int
    run: StoredRun
    result: CaseResult


class Reign(NamedTuple):
    """The places at which one accepted result was the baseline."""

    places: range
    result: CaseResult
    threshold: float


@dataclass(frozen=True)
class Series:
    card: CardHistory
    case_id: str
    timeline: Timeline
    samples: list[Sample]  # all of them, since a change point must not depend on what is shown

    @classmethod
    def of(
        cls, card: CardHistory, case_id: str, runs: Sequence[StoredRun], commits: int | None
    ) -> "Series":
        runs = [run for run in runs if case_id in run.cases]
        timeline = Timeline(runs, commits)
        samples = [Sample(timeline.place(run.head.id), run, run.case(case_id)) for run in runs]
        return cls(card, case_id, timeline, samples)

    @cached_property
    def shown(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.place in self.timeline.shown]

    def reigns(self) -> Iterator[Reign]:
        """List the baselines in force, newest first, with the thresholds of today."""
        results = {sample.run.head.id: sample.result for sample in self.samples}
        shown, device = self.timeline.shown, self.card.device
        end = shown.stop
        timed = [one for one in self.acceptances if self.case_id in one.cases]
        for age, acceptance in enumerate(reversed(timed)):
            current = None if age else self.card.accepted.get(self.case_id)
            result = current or results.get(acceptance.run_id)
            start = max(self.timeline.place_of(acceptance), shown.start)
            if start < end and result and result.time and not time_flaw(result, device):
                threshold = time_threshold(result, device, self.card.settings)
                yield Reign(range(start, end), result, threshold)
            end = min(start, end)

    def time_events(self) -> list[Event]:
        steps = time_changes(self._results, self.card.settings)
        events = [self._change_point(step) for step in steps]
        for (old, _), (new, _) in pairwise(self._results):
            if new.method != old.method:
                text = f"timing method {old.method} → {new.method}"
                events.append(Event(self.timeline.place(new.id), Kind.BREAK, text))
        for place, _, result in self.shown:
            if result.outcome == "ok" and (flaw := time_flaw(result, self.card.device)):
                events.append(Event(place, Kind.FAULT, words(flaw)))
        return self._with_common(events)

    def precision_events(self) -> list[Event]:
        changes = error_changes(self._results, self.card.settings)
        events = [self._change_point(change) for change in changes]
        for place, pair in self._pairs:
            for name in outputs_with_other_bits(pair.run, pair.now, pair.before):
                events.append(Event(place, Kind.BITS, _with_causes(name, pair), name))
        return self._with_common(events)

    def cost_events(self) -> list[Event]:
        return self._with_common([])

    @cached_property
    def acceptances(self) -> list[Acceptance]:
        """All that changed its baseline in any way, oldest first."""
        return [
            acceptance
            for acceptance in (self.card.baseline.acceptances if self.card.baseline else [])
            if self.case_id in (*acceptance.cases, *acceptance.untimed_cases)
        ]

    def _with_common(self, events: list[Event]) -> list[Event]:
        events += [
            Event(self.timeline.place_of(acceptance), Kind.ACCEPTED, acceptance.reason)
            for acceptance in self.acceptances
        ]
        for place, pair in self._pairs:
            if tools := pair.upgrades():
                events.append(
                    Event(place, Kind.TOOLCHAIN, listed(Why.PACKAGE(upgrade=one) for one in tools))
                )
            if pair.now.input_digest != pair.before.input_digest:
                events.append(Event(place, Kind.BREAK, "other inputs"))
        for place, run, result in self.shown:
            if result.outcome != "ok":
                text = f"{result.outcome} in a {run.origin}: {result.message}"
                events.append(Event(place, Kind.FAULT, text))
        return sorted({event for event in events if event.place in self.timeline.shown})

    def _change_point(self, change: Change) -> Event:
        before, after = change.before, change.after
        size = f" ({after / before - 1:+.1%})" if before and after is not None else ""
        if change.figure == TIME_FIGURE and before and after:
            step = f"time: {describe_step(before, after)}"
        else:
            ends = ("not finite" if one is None else f"{one:.4g}" for one in (before, after))
            step = f"{change.figure}: {' → '.join(ends)}"
        text = _with_causes(f"{step}{size}. Cause: {change.cause}", change.pair)
        kind = Kind.CARD_STEP if change.cause == CARD else Kind.CHANGE_POINT
        return Event(self.timeline.place(change.pair.run.id), kind, text, change.output)

    @cached_property
    def _results(self) -> list[tuple[Run, CaseResult]]:
        return [(run.head, result) for _, run, result in self.samples if run.is_committed]

    @cached_property
    def _pairs(self) -> list[tuple[int, Pair]]:
        """Each committed result that is shown, with the one before it."""
        measured = [
            (run, result) for run, result in self._results if result.input_digest or result.time
        ]
        return [
            (place, Pair(now, before, run, earlier))
            for (earlier, before), (run, now) in pairwise(measured)
            if (place := self.timeline.place(run.id)) in self.timeline.shown
        ]


def _with_causes(text: str, pair: Pair) -> str:
    changed = pair.changes()
    return f"{text}. Changed with it: {listed(changed)}" if changed else text
