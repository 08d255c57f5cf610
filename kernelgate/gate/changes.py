"""Steps in the history of each case's time and error."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kernelgate.gate.causes import Pair
from kernelgate.gate.comparability import Conditions, comparable_series
from kernelgate.gate.drift import describe_drift
from kernelgate.gate.speed import time_flaw, time_threshold
from kernelgate.gate.steps import find_steps
from kernelgate.records.schema import CaseResult, Run
from kernelgate.settings import Settings

_Series = list[tuple[Run, CaseResult]]


@dataclass(frozen=True)
class Change:
    pair: Pair  # the runs on either side of the step
    figure: str
    before: float | None
    after: float | None
    output: str = ""  # whose error it is


def find_changes(runs: Sequence[Run], case_ids: set[str], settings: Settings) -> list[Change]:
    """`runs` are in commit order, and so is the result."""
    results = [(run, case) for run in runs for case in run.cases if case.id in case_ids]
    changes = [*time_changes(results, settings), *error_changes(results, settings)]
    places = {run.id: place for place, run in enumerate(runs)}
    return sorted(changes, key=lambda change: (places[change.pair.run.id], change.pair.now.id))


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
    times = [case.time.median_us for _, case in timed if case.time]
    threshold = statistics.median(time_threshold(case, device, settings) for _, case in timed)
    for step in find_steps(times, threshold):
        (earlier, old), (run, new) = timed[step.last_before], timed[step.first_after]
        yield Change(Pair(new, old, run, earlier), "time, µs", step.before, step.after)


def _error_changes(series: _Series, settings: Settings) -> Iterator[Change]:
    """Errors have no noise, so the gate's own rule finds their steps, up or down."""
    for (earlier, old), (run, new) in pairwise(series):
        threshold = settings.for_case(new.id, "error_threshold")
        for name, now in new.outputs.items():
            before = old.outputs[name]
            if describe_drift(now, before, threshold) or describe_drift(before, now, threshold):
                pair = Pair(new, old, run, earlier)
                yield Change(pair, f"rel. L2 error of {name}", before.rel_l2, now.rel_l2, name)
