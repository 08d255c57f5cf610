"""Steps in the history of each case's time, error, memory and host cost."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from kernelgate.gate.comparability import Conditions, comparable_series
from kernelgate.gate.drift import REL_L2, find_drift
from kernelgate.gate.limits import set_threshold
from kernelgate.gate.metrics import COSTS, TIME, Metric
from kernelgate.gate.pairs import Pair
from kernelgate.gate.speed import time_flaw, time_threshold
from kernelgate.history.attribution import TimeSeries, cause_of, cause_of_cost, cause_of_error
from kernelgate.history.cost_steps import cost_steps
from kernelgate.records.methods import method_of
from kernelgate.records.schema import CaseResult, Run
from kernelgate.records.stored_run import StoredRun
from kernelgate.settings import Settings

_Series = list[tuple[Run, CaseResult]]


@dataclass(frozen=True)
class Change:
    pair: Pair  # the runs on either side of the step
    figure: str
    before: float | None  # None is not finite
    after: float | None
    cause: str
    metric: Metric | None = None  # None for an error
    output: str = ""  # whose error it is

    @property
    def is_loss(self) -> bool:
        return self.after is None or (self.before is not None and self.after > self.before)

    @property
    def size(self) -> float:
        """Twice as much and half as much are the same size."""
        return abs(math.log(self.after / self.before)) if self.before and self.after else math.inf


class CaseHistory:
    """One case's right results from clean trees, in commit order."""

    def __init__(self, results: _Series, settings: Settings) -> None:
        self._settings = settings
        self.results = [
            (run, case)
            for run, case in results
            if case.outcome == "ok" and not (run.commit and run.commit.dirty)
        ]

    @cached_property
    def time_lines(self) -> list[int]:
        """For each result, the number of the line of comparable times that it lies on."""
        return comparable_series(self.results, Conditions.of_time)

    @cached_property
    def error_lines(self) -> list[int]:
        has_one_method = len({method_of(case, run) for run, case in self.results}) == 1
        return (
            self.time_lines
            if has_one_method
            else comparable_series(self.results, Conditions.of_error)
        )

    @cached_property
    def changes(self) -> list[Change]:
        found: list[Change] = []
        for series in self._apart(self.time_lines):
            found += _time_changes(series, self._settings)
        for series in self._apart(self.error_lines):
            found += _error_changes(series, self._settings)
            found += _cost_changes(series, self._settings)
        return found

    def _apart(self, numbers: Sequence[int]) -> Iterable[_Series]:
        lines: dict[int, _Series] = defaultdict(list)
        for number, result in zip(numbers, self.results, strict=True):
            lines[number].append(result)
        return lines.values()


def find_changes(runs: Sequence[StoredRun], case_ids: set[str], settings: Settings) -> list[Change]:
    """`runs` are in commit order, and so is the result. One case is in memory at a time."""
    changes = []
    for case_id in sorted(case_ids):
        results = [(run.head, run.case(case_id)) for run in runs if case_id in run.cases]
        changes += CaseHistory(results, settings).changes
    places = {run.head.id: place for place, run in enumerate(runs)}
    return sorted(changes, key=lambda change: places[change.pair.run.id])


def _cost_changes(series: _Series, settings: Settings) -> Iterator[Change]:
    for metric in COSTS:
        for pair in cost_steps(series, metric, settings):
            ends = metric.value(pair.before), metric.value(pair.now)
            yield Change(pair, _figure_of(metric), *ends, cause_of_cost(pair, metric), metric)


def _figure_of(metric: Metric) -> str:
    return f"{metric.name}, {metric.unit}"


def _time_changes(series: _Series, settings: Settings) -> Iterator[Change]:
    device = series[0][0].device
    timed = [(run, case) for run, case in series if not time_flaw(case, device)]
    if device.is_interpreter or not timed:
        return
    threshold = statistics.median(time_threshold(case, device, settings) for _, case in timed)
    spread = settings.for_case(timed[0][1].id, "card_spread")
    for step in TimeSeries(timed, threshold, spread).steps():
        (earlier, old), (run, new) = timed[step.last_before], timed[step.first_after]
        pair = Pair(new, old, run, earlier)
        # A case that has become short has a wider threshold than it had for most of its history.
        if step.size > math.log1p(set_threshold(old, device, settings)):
            cause = cause_of(pair, step.size, spread)
            yield Change(pair, _figure_of(TIME), step.before, step.after, cause, TIME)


def _error_changes(series: _Series, settings: Settings) -> Iterator[Change]:
    """Errors have no noise, so the gate's own rule finds their steps, up or down."""
    threshold = settings.for_case(series[0][1].id, "error_threshold")
    for (earlier, old), (run, new) in pairwise(series):
        for name, now in new.outputs.items():
            if now.digest == old.outputs[name].digest:
                continue
            if drift := find_drift(now, old.outputs[name], threshold):
                ends: tuple[float | None, float | None] = drift.before, drift.now
            elif drift := find_drift(old.outputs[name], now, threshold):
                ends = drift.now, drift.before
            else:
                continue
            pair = Pair(new, old, run, earlier)
            figure = "rel. L2 error" if drift.figure == REL_L2 else drift.figure
            yield Change(pair, f"{figure} of {name}", *ends, cause_of_error(pair), output=name)
