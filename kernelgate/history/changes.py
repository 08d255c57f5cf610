"""Steps in the history of each case's time and error."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kernelgate.gate.comparability import Conditions, comparable_series
from kernelgate.gate.drift import REL_L2, find_drift
from kernelgate.gate.pairs import Pair
from kernelgate.gate.speed import time_flaw, time_threshold
from kernelgate.history.attribution import TimeSeries, cause_of, cause_of_error
from kernelgate.records.schema import CaseResult, Run
from kernelgate.records.stored_run import StoredRun
from kernelgate.settings import Settings

TIME_FIGURE = "time, µs"

_Series = list[tuple[Run, CaseResult]]


@dataclass(frozen=True)
class Change:
    pair: Pair  # the runs on either side of the step
    figure: str
    before: float | None
    after: float | None
    cause: str
    output: str = ""  # whose error it is


def find_changes(runs: Sequence[StoredRun], case_ids: set[str], settings: Settings) -> list[Change]:
    """`runs` are in commit order, and so is the result. One case is in memory at a time."""
    changes = []
    for case_id in sorted(case_ids):
        results = [(run.head, run.case(case_id)) for run in runs if case_id in run.cases]
        changes += [*time_changes(results, settings), *error_changes(results, settings)]
    places = {run.head.id: place for place, run in enumerate(runs)}
    return sorted(changes, key=lambda change: places[change.pair.run.id])


def time_changes(results: _Series, settings: Settings) -> list[Change]:
    groups = _comparable(results, Conditions.of_time)
    return [change for series in groups for change in _time_changes(series, settings)]


def error_changes(results: _Series, settings: Settings) -> list[Change]:
    groups = _comparable(results, Conditions.of_error)
    return [change for series in groups for change in _error_changes(series, settings)]


def _comparable(
    results: _Series, conditions: Callable[[Run, CaseResult], Conditions]
) -> list[_Series]:
    by_case: dict[str, _Series] = defaultdict(list)
    for run, case in results:
        if case.outcome == "ok" and not (run.commit and run.commit.dirty):
            by_case[case.id].append((run, case))
    series: dict[tuple[str, int], _Series] = defaultdict(list)
    for case_id, own in by_case.items():
        for number, result in zip(comparable_series(own, conditions), own, strict=True):
            series[case_id, number].append(result)
    return list(series.values())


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
        yield Change(pair, TIME_FIGURE, step.before, step.after, cause_of(pair, step.size, spread))


def _error_changes(series: _Series, settings: Settings) -> Iterator[Change]:
    """Errors have no noise, so the gate's own rule finds their steps, up or down."""
    threshold = settings.for_case(series[0][1].id, "error_threshold")
    for (earlier, old), (run, new) in pairwise(series):
        for name, now in new.outputs.items():
            if drift := find_drift(now, old.outputs[name], threshold):
                ends: tuple[float | None, float | None] = drift.before, drift.now
            elif drift := find_drift(old.outputs[name], now, threshold):
                ends = drift.now, drift.before
            else:
                continue
            pair = Pair(new, old, run, earlier)
            figure = "rel. L2 error" if drift.figure == REL_L2 else drift.figure
            yield Change(pair, f"{figure} of {name}", *ends, cause_of_error(pair), name)
