"""Measuring a branch and its base: briefly where the work is the same, and else until decided."""

import dataclasses
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from kernelgate.gate.accept import as_baseline
from kernelgate.gate.intervals import (
    LEAST_PAIRS,
    MOST_PAIRS,
    interval_of,
    is_decided,
    sampled_threshold,
)
from kernelgate.gate.judgement import Verdict
from kernelgate.gate.limits import set_threshold
from kernelgate.gate.speed import room_between_cards
from kernelgate.gate.verdicts import judge, pair_up
from kernelgate.progress import Progress, in_progress
from kernelgate.records import requests
from kernelgate.records.messages import Measurement
from kernelgate.records.methods import UNTIMED, briefly, method_of
from kernelgate.records.schema import Baseline, Interval, Run, Selection, is_test
from kernelgate.runner.compile_ahead import CompileAhead
from kernelgate.runner.measuring import measure_cases, measure_each, measure_side, with_middle_times
from kernelgate.runner.paired.compare import Cases, compare, runs_of, sides_by_case
from kernelgate.runner.side_by_side import check_side_by_side
from kernelgate.runner.worker.process import Side, Worker
from kernelgate.settings import Settings


@dataclass
class Sampler:
    """Compares two workers on one card. The base's comes first everywhere."""

    settings: Settings
    stored: Baseline | None = None  # which a full time may be held against
    accepted: Container[str] = ()  # cases that are held against it whatever their brief time
    intervals: dict[str, Interval] = field(default_factory=dict)
    same_work: list[str] = field(default_factory=list)  # the cases that were timed only briefly
    _shown: set[str] = field(default_factory=set)

    def compare(self, sides: Sequence[Cases], selection: Selection) -> list[Run]:
        if not sides[0][0].rig.device.is_gpu:
            return compare(sides, selection)  # the interpreter's times are not judged
        measured_at, cases = datetime.now(UTC), sides_by_case(sides)
        shared = [x for x in cases if len(x) == len(sides) and not x[0][1].is_checked_in_turn]
        ahead = CompileAhead()
        checks = check_side_by_side(shared, ahead)
        measured = []
        with Progress("Measuring in turn", len(cases)) as progress:
            for place, case in enumerate(cases):
                ahead.run_if_due(cases[place:], progress)  # for cases that only one side has
                checked = [own[case[0][1].id] for own in checks if case[0][1].id in own]
                measured.append(self._measure(case, checked))
                progress.advance()
        measured = self.confirm(cases, measured)
        return runs_of([worker for worker, _ in sides], cases, measured, measured_at, selection)

    def retry(self, cases: Sequence[Sequence[Side]], title: str) -> list[list[Measurement]]:
        """Sample each suspect. Its full times then serve to hold it against its baseline."""
        measured = []
        for case, once in zip(cases, measure_cases(cases, requests.RETRIAL, title), strict=True):
            first = self.sampled(case, once)
            if not self._is_clearly_slower(case, first):  # which decides, whatever the full times
                first = with_middle_times(_held_to(case, first), first, self._shown)
            measured.append(first)
        return self.confirm(cases, measured)

    def confirm(
        self, cases: Sequence[Sequence[Side]], measured: Sequence[list[Measurement]]
    ) -> list[list[Measurement]]:
        """Sample each small change again, between fresh processes, and let that count.

        Now and then one process runs one kernel nearly 1% slower than others do, for all its life.
        """
        doubtful = [one for one, first in enumerate(measured) if self._is_small(cases[one], first)]
        workers = {worker for place in doubtful for worker, _ in cases[place]}
        for worker in workers:
            worker.replace_process()
        for worker in workers:
            worker.reload()
        again = {
            place: self.sample(cases[place], measured[place])
            for place in in_progress(doubtful, "Confirming small changes")
        }
        return [again.get(place, first) for place, first in enumerate(measured)]

    def sample(self, sides: Sequence[Side], first: Sequence[Measurement]) -> list[Measurement]:
        """Add the case's interval, and return `first` with any later failure in its place."""
        base = first[0].result
        sides = _held_to(sides, first)
        threshold = sampled_threshold(base, sides[0][0].rig.device, self.settings)
        changes: list[float] = []
        while len(changes) < MOST_PAIRS:
            times = {}
            # A B, then B A, which favours neither side if the card is warming up.
            for place in (0, 1)[:: -1 if len(changes) % 2 else 1]:
                sample = measure_side(sides[place], requests.SAMPLE, self._shown)
                if not (sample.result.time and sample.result.time.median_us):
                    return [sample if other == place else one for other, one in enumerate(first)]
                times[place] = sample.result.time.median_us
            changes.append(times[1] / times[0] - 1)
            if len(changes) >= LEAST_PAIRS and is_decided(interval_of(changes), threshold):
                break
        self.intervals[base.id] = interval_of(changes)
        return list(first)

    def _is_small(self, sides: Sequence[Side], first: Sequence[Measurement]) -> bool:
        """A change that only the lower threshold of sampling would report."""
        base, device = first[0].result, sides[0][0].rig.device
        if base.id not in self.intervals or not _are_right(first):
            return False
        least = sampled_threshold(base, device, self.settings)
        return (
            least
            < abs(self.intervals[base.id].change)
            <= set_threshold(base, device, self.settings)
        )

    def _is_clearly_slower(self, sides: Sequence[Side], first: Sequence[Measurement]) -> bool:
        base, device = first[0].result, sides[0][0].rig.device
        interval = self.intervals.get(base.id)
        return bool(interval and interval.low > set_threshold(base, device, self.settings))

    def _measure(self, sides: Sequence[Side], checked: list[Measurement]) -> list[Measurement]:
        has_tuned = any(set(x.result.tunings) - set(sides[0][1].tunings) for x in checked)
        # Tuners have then chosen on a shared card, and each side's for itself.
        if (has_tuned and _are_right(checked)) or (sides[1:] and sides[0][1].is_checked_in_turn):
            checked = measure_each(sides, requests.CHECK_ALONE, self._shown)[1]
        is_timeless = [one.is_skipped or one.result.method == UNTIMED for one in checked]
        if checked[1:] and all(is_timeless):
            return checked
        if len(checked) < 2 or not _are_right(checked) or any(is_timeless):
            return self._from_the_start(sides, checked)
        held, glances = measure_each(_knowing(sides, checked), requests.GLANCE, self._shown)
        if not _are_right(glances):
            return self._from_the_start(sides, checked)
        brief = _marked_brief(held, [Measurement(replace(x.result, peers={})) for x in glances])
        is_behind = self._is_behind_its_baseline(sides[1][0], brief[1])
        if self._passes_with_same_work(sides, brief) and not is_behind:
            self.same_work.append(brief[0].result.id)
            return brief
        needs_full_time = is_behind or brief[0].result.id in self.accepted
        request = requests.LONG_LOOK if needs_full_time else requests.CLOSER_LOOK
        held, first = measure_each(_knowing(held, brief), request, self._shown)
        if _are_right(first):
            return self.sampled(held, _marked_brief(held, first) if request.is_brief else first)
        # A branch that mends a case is held against the stored baseline, which takes a full time.
        return [
            measure_side(side, requests.WITHOUT_PEERS, self._shown) if _are_right([one]) else one
            for side, one in zip(sides, first, strict=True)
        ]

    def _is_behind_its_baseline(self, worker: Worker, brief: Measurement) -> bool:
        """Whether it trails the stored baseline, as when a package of both sides got slower."""
        run = worker.rig.make_run(datetime.now(UTC), None, Selection(path=""), [brief])
        pair = pair_up(run, self.stored).get(brief.result.id)
        if not (pair and pair.now.time and pair.before.time):
            return False
        room = max(
            set_threshold(pair.before, run.device, self.settings),
            room_between_cards(pair, self.settings),
        )
        return pair.now.time.median_us > (1 + room) * pair.before.time.median_us

    def _passes_with_same_work(self, sides: Sequence[Side], brief: Sequence[Measurement]) -> bool:
        before, now = (
            worker.rig.make_run(datetime.now(UTC), None, Selection(path=""), [one])
            for (worker, _), one in zip(sides, brief, strict=True)
        )
        (pair,) = pair_up(now, as_baseline(before)).values()
        (verdict,) = judge(now, as_baseline(before), self.settings).cases
        return pair.has_same_work and not pair.has_other_code and verdict.verdict is Verdict.PASS

    def _from_the_start(
        self, sides: Sequence[Side], checked: list[Measurement]
    ) -> list[Measurement]:
        """Measure in full and alone, since the other side's check may have made this one fail."""
        sides, first = measure_each(sides, requests.WITHOUT_PEERS, self._shown)
        for place, check in enumerate(checked if len(checked) == len(first) else ()):
            # Right only sometimes is not right. But a test may assert a time, on a shared card.
            if check.result.outcome == "wrong" and not is_test(check.result.id):
                first[place] = check
        return self.sampled(sides, first)

    def sampled(self, sides: Sequence[Side], first: list[Measurement]) -> list[Measurement]:
        """Sample the sides, if both are right and are timed alike."""
        methods = {
            method_of(x.result, worker.rig) for (worker, _), x in zip(sides, first, strict=True)
        }
        is_comparable = len(first) == 2 and _are_right(first) and len(methods) == 1
        return self.sample(sides, first) if is_comparable else first


def _are_right(measurements: Sequence[Measurement]) -> bool:
    return all(one.result.outcome == "ok" for one in measurements)


def _held_to(sides: Sequence[Side], found: Sequence[Measurement]) -> list[Side]:
    return [
        (x, entry.like(one.result, x.rig)) for (x, entry), one in zip(sides, found, strict=True)
    ]


def _knowing(sides: Sequence[Side], found: Sequence[Measurement]) -> list[Side]:
    """Each with all that was found of it but its time, which the next step takes anew."""
    return [
        (worker, dataclasses.replace(entry, known=replace(one.result, time=None)))
        for (worker, entry), one in zip(sides, found, strict=True)
    ]


def _marked_brief(sides: Sequence[Side], found: Sequence[Measurement]) -> list[Measurement]:
    return [
        Measurement(replace(one.result, method=briefly(entry.method)))
        for (_, entry), one in zip(sides, found, strict=True)
    ]
