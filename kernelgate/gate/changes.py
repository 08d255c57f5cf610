"""Steps in the history of each case's time and error."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kernelgate.errors import CannotJudge
from kernelgate.gate.causes import Pair
from kernelgate.gate.drift import describe_drift
from kernelgate.gate.speed import time_flaw, time_threshold
from kernelgate.records.schema import CaseResult, Run
from kernelgate.settings import Settings

# Times the noise's variance and log n. Schwarz's criterion has 2, for noise that is independent
# and normal, which that of timings is not.
_PENALTY = 8.0
_LEAST_RUNS = 2  # on each side of a step

_Series = list[tuple[Run, CaseResult]]


@dataclass(frozen=True)
class Change:
    pair: Pair  # the runs on either side of the step
    figure: str
    before: float | None
    after: float | None


def find_changes(runs: Sequence[Run], case_ids: set[str], settings: Settings) -> list[Change]:
    """`runs` are in commit order, and so is the result."""
    comparable: dict[object, _Series] = defaultdict(list)
    for run in runs:
        for case in run.cases:
            if (
                case.id in case_ids
                and case.outcome == "ok"
                and not (run.commit and run.commit.dirty)
            ):
                comparable[run.device, run.method, case.id, case.input_digest].append((run, case))
    changes = [
        change
        for series in comparable.values()
        for change in (*_time_changes(series, settings), *_error_changes(series, settings))
    ]
    places = {run.id: place for place, run in enumerate(runs)}
    return sorted(changes, key=lambda change: (places[change.pair.run.id], change.pair.now.id))


def find_steps(values: Sequence[float], threshold: float) -> list[int]:
    """The indices at which positive values settle at a level more than `threshold` away."""
    try:
        import ruptures
    except ModuleNotFoundError as error:
        raise CannotJudge("finding steps needs ruptures: pip install ruptures") from error
    import numpy as np
    from scipy import ndimage, stats

    if len(values) < 2 * _LEAST_RUNS:
        return []
    logs = np.log(values)
    # Differences of neighbours show the noise whatever the level. With few runs they may be steps
    # themselves, and the smaller half of them is the better guide.
    jumps = np.abs(np.diff(logs))
    noise = float(np.quantile(jumps, 0.5, method="lower") / stats.norm.ppf(0.75) / math.sqrt(2))
    penalty = _PENALTY * math.log(len(values)) * max(noise, threshold / 20, 1e-6) ** 2
    steady = ndimage.median_filter(logs, size=3, mode="mirror")  # one odd night is no step
    detector = ruptures.KernelCPD("linear", min_size=_LEAST_RUNS).fit(steady - steady.mean())
    steps = [int(end) for end in detector.predict(pen=penalty)[:-1]]
    while steps:
        sizes = [abs(math.log(new / old)) for old, new in pairwise(_levels(values, steps))]
        if min(sizes) > math.log1p(threshold):
            break
        del steps[sizes.index(min(sizes))]
    return steps


def _levels(values: Sequence[float], steps: list[int]) -> list[float]:
    edges = pairwise([0, *steps, len(values)])
    return [statistics.median(values[start:end]) for start, end in edges]


def _time_changes(series: _Series, settings: Settings) -> Iterator[Change]:
    device = series[0][0].device
    timed = [(run, case) for run, case in series if not time_flaw(case, device)]
    if device.is_interpreter or not timed:
        return
    times = [case.time.median_us for _, case in timed if case.time]
    threshold = statistics.median(time_threshold(case, device, settings) for _, case in timed)
    steps = find_steps(times, threshold)
    for step, (before, after) in zip(steps, pairwise(_levels(times, steps)), strict=True):
        (earlier, old), (run, new) = timed[step - 1 : step + 1]
        yield Change(Pair(new, old, run, earlier), "time, µs", before, after)


def _error_changes(series: _Series, settings: Settings) -> Iterator[Change]:
    """Errors have no noise, so the gate's own rule finds their steps, up or down."""
    for (earlier, old), (run, new) in pairwise(series):
        threshold = settings.for_case(new.id, "error_threshold")
        for name, now in new.outputs.items():
            before = old.outputs.get(name, now)
            if describe_drift(now, before, threshold) or describe_drift(before, now, threshold):
                pair = Pair(new, old, run, earlier)
                yield Change(pair, f"rel. L2 error of {name}", before.rel_l2, now.rel_l2)
