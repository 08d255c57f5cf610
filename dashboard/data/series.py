"""One case over commits: its results, its baselines, and what happened on the way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from kernelgate.dashboard.data.timeline import Timeline
from kernelgate.gate.comparability import machines_side_by_side
from kernelgate.gate.drift import outputs_with_other_bits
from kernelgate.gate.metrics import TIME, Metric
from kernelgate.gate.pairs import Pair
from kernelgate.gate.reasons import Why
from kernelgate.gate.speed import time_flaw, time_threshold
from kernelgate.history.attribution import CARD
from kernelgate.history.card_history import CardHistory
from kernelgate.history.changes import CaseHistory, Change
from kernelgate.history.spans import Span
from kernelgate.records.methods import UNTIMED
from kernelgate.records.schema import Acceptance, CaseResult, Run
from kernelgate.records.stored_run import StoredRun
from kernelgate.records.toolchains import Toolchain, lines_of, toolchain_of
from kernelgate.report.changes import describe_change
from kernelgate.report.sentences import listed, words


class Kind(StrEnum):
    CHANGE_POINT = "change point"
    CARD_STEP = "step of the card alone"
    ACCEPTED = "baseline accepted"
    TOOLCHAIN = "toolchain or package changed"
    BREAK = "method or inputs changed"
    BITS = "bits changed"
    FAULT = "wrong or not measured"


class Event(NamedTuple):
    place: int
    kind: Kind
    text: str
    output: str = ""  # if it concerns only one
    # If any of several commits may have made it: their range, and the place before them.
    span: str = ""
    since: int = 0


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
    toolchain: Toolchain  # whose baseline is shown

    @classmethod
    def of(
        cls,
        card: CardHistory,
        toolchain: Toolchain,
        case_id: str,
        runs: Sequence[StoredRun],
        commits: int | None,
    ) -> "Series":
        own = tuple(run for run in runs if case_id in run.cases)
        timeline = Timeline.of(own, commits)
        samples = [Sample(timeline.place(run.head.id), run, run.case(case_id)) for run in own]
        return cls(card, case_id, timeline, samples, toolchain)

    @cached_property
    def history(self) -> CaseHistory:
        return CaseHistory(self._results, self.card.settings)

    @cached_property
    def time_lines(self) -> dict[str, int]:
        """Give the line that each right, committed result lies on, by its run's id."""
        return self._by_run(self.history.time_lines)

    @cached_property
    def error_lines(self) -> dict[str, int]:
        return self._by_run(self.history.error_lines)

    @cached_property
    def labels(self) -> dict[str, str]:
        """Name each committed run's toolchain, and any host that takes turns, unless all agree."""
        runs = [run.head for _, run, _ in self.shown if run.is_committed]
        hosts = machines_side_by_side([run for run, _ in self.history.results])
        labels = {
            run.id: toolchain_of(run).label + (f" on {run.card_id}" if run.card_id in hosts else "")
            for run in runs
        }
        return labels if len({*labels.values()}) > 1 else {}

    @property
    def accepted(self) -> CaseResult | None:
        return self.card.accepted_with(self.toolchain).get(self.case_id)

    @cached_property
    def shown(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.place in self.timeline.shown]

    def shows(self, change: Change) -> bool:
        return self.timeline.place(change.pair.run.id) in self.timeline.shown

    def reigns(self) -> Iterator[Reign]:
        """List the baselines in force, newest first, with the thresholds of today."""
        results = {sample.run.head.id: sample.result for sample in self.samples}
        shown, device = self.timeline.shown, self.card.device
        end = shown.stop
        timed = [one for one in self.acceptances if self.case_id in one.cases]
        for age, acceptance in enumerate(reversed(timed)):
            current = None if age else self.accepted
            result = current or results.get(acceptance.run_id)
            start = max(self.timeline.place_of(acceptance), shown.start)
            if start < end and result and result.time and not time_flaw(result, device):
                threshold = time_threshold(result, device, self.card.settings)
                yield Reign(range(start, end), result, threshold)
            end = min(start, end)

    def time_events(self) -> list[Event]:
        events = self._change_points(TIME)
        for (old, _), (new, _) in pairwise(self._results):
            if new.method != old.method:
                text = f"timing method {old.method} → {new.method}"
                events.append(Event(self.timeline.place(new.id), Kind.BREAK, text))
        for place, _, result in self.shown:
            is_timed = result.outcome == "ok" and result.method != UNTIMED
            if is_timed and (flaw := time_flaw(result, self.card.device)):
                events.append(Event(place, Kind.FAULT, words(flaw)))
        return self._with_common(events)

    def precision_events(self) -> list[Event]:
        events = self._change_points(None)
        for pair in filter(lambda pair: pair.has_other_bits, self._pairs):
            for name in outputs_with_other_bits(pair.run, pair.now, pair.before):
                events.append(self._event(pair, Kind.BITS, _with_causes(name, pair), name))
        return self._with_common(events)

    def cost_events(self, metric: Metric) -> list[Event]:
        return self._with_common(self._change_points(metric))

    @property
    def acceptances(self) -> list[Acceptance]:
        """All that changed its baseline in any way, oldest first."""
        return self.card.acceptances_of(self.case_id, self.toolchain)

    def _with_common(self, events: list[Event]) -> list[Event]:
        return sorted({x for x in (*events, *self._common) if x.place in self.timeline.shown})

    @cached_property
    def _common(self) -> list[Event]:
        events = [
            Event(self.timeline.place_of(acceptance), Kind.ACCEPTED, acceptance.reason)
            for acceptance in self.acceptances
        ]
        for pair in self._pairs:
            if upgrades := [Why.PACKAGE(upgrade=one) for one in pair.upgrades()]:
                events.append(self._event(pair, Kind.TOOLCHAIN, listed(upgrades)))
            if pair.now.input_digest != pair.before.input_digest:
                events.append(self._event(pair, Kind.BREAK, "other inputs"))
        for place, run, result in self.shown:
            if result.outcome != "ok":
                text = f"{result.outcome} in a {run.origin}: {result.message}"
                events.append(Event(place, Kind.FAULT, text))
        return events

    def _change_points(self, metric: Metric | None) -> list[Event]:
        return [
            self._event(
                change.pair,
                Kind.CARD_STEP if change.cause == CARD else Kind.CHANGE_POINT,
                _with_causes(f"{describe_change(change)}. Cause: {change.cause}", change.pair),
                change.output,
            )
            for change in self.history.changes
            if change.metric is metric
        ]

    def _event(self, pair: Pair, kind: Kind, text: str, output: str = "") -> Event:
        span, event = Span.of(pair), Event(self.timeline.place(pair.run.id), kind, text, output)
        if span.is_one_commit or span.is_empty or not all(span):
            return event
        return event._replace(span=span.label, since=self.timeline.place(pair.origin_run_id))

    def _by_run(self, numbers: Sequence[int]) -> dict[str, int]:
        return {run.id: one for (run, _), one in zip(self.history.results, numbers, strict=True)}

    @cached_property
    def _results(self) -> list[tuple[Run, CaseResult]]:
        return [(run.head, result) for _, run, result in self.samples if run.is_committed]

    @cached_property
    def _pairs(self) -> list[Pair]:
        """Each committed result that is shown, with the one before it on its toolchain's line."""
        measured = [one for one in self._results if one[1].input_digest or one[1].time]
        pairs: list[Pair] = []
        latest: dict[int, tuple[Run, CaseResult]] = {}
        for line, (run, now) in zip(lines_of([x for x, _ in measured]), measured, strict=True):
            if line in latest and self.timeline.place(run.id) in self.timeline.shown:
                earlier, before = latest[line]
                pairs.append(Pair(now, before, run, earlier))
            latest[line] = run, now
        return pairs


def _with_causes(text: str, pair: Pair) -> str:
    changed = pair.changes()
    return f"{text}. Changed with it: {listed(changed)}" if changed else text
