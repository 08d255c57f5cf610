"""Where a noisy series of times settles at another level."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

# Times the noise's variance and log n. Schwarz's criterion has 2, for noise that is independent
# and normal, which that of timings is not.
_PENALTY = 4.0
_LEAST_RUNS = 2  # on each side of a step
_NEAREST_RUNS = 3
# A level that is left again this soon is a burst of noise. In a short history it is shorter.
_BURST_RUNS, _BURST_SHARE = 10, 1 / 20
_MEDIAN_JUMP = math.sqrt(2) * statistics.NormalDist().inv_cdf(0.75)  # of unit normal noise


class LevelChange(NamedTuple):
    last_before: int
    first_after: int
    before: float
    after: float

    @property
    def size(self) -> float:
        return abs(math.log(self.after / self.before))


def noise_of(jumps: Sequence[float]) -> float:
    """Estimate the noise of single times from the jumps between neighbours' logarithms."""
    return statistics.median_low(map(abs, jumps)) / _MEDIAN_JUMP


def find_steps(times: Sequence[float], threshold: float) -> list[LevelChange]:
    """Find the steps larger than the share `threshold`. The times must be above zero."""
    logs, least = [math.log(time) for time in times], math.log1p(threshold)
    kept = [place for place in range(len(logs)) if not _is_odd_one_out(logs, place, least)]
    if len(kept) < 2 * _LEAST_RUNS or max(logs) - min(logs) <= least:
        return []
    noise = noise_of([new - old for old, new in pairwise(logs)])
    penalty = _PENALTY * math.log(len(kept)) * max(noise, least / 20, 1e-6) ** 2
    edges = _best_edges([logs[place] - logs[kept[0]] for place in kept], penalty)
    stretches = [kept[start:end] for start, end in pairwise(edges)]
    lasting = min(_BURST_RUNS, int(len(times) * _BURST_SHARE))
    while len(stretches) > 1:
        steps = [_step(times, *sides, least) for sides in pairwise(stretches)]
        smallest = min(range(len(steps)), key=lambda number: steps[number].size)
        if steps[smallest].size <= least:
            stretches[smallest : smallest + 2] = [stretches[smallest] + stretches[smallest + 1]]
        elif bursts := [
            (len(stretch), number)
            for number, stretch in enumerate(stretches[1:-1], start=1)
            if len(stretch) < lasting and _turns_back(steps[number - 1], steps[number])
        ]:
            del stretches[min(bursts)[1]]
        else:
            return steps
    return []


def _step(times: Sequence[float], before: list[int], after: list[int], least: float) -> LevelChange:
    """Compare the stretches' medians or, if a slow trend brings those close, their ends."""
    whole, near = (
        LevelChange(
            before[-1],
            after[0],
            statistics.median(times[place] for place in before[-runs:]),
            statistics.median(times[place] for place in after[:runs]),
        )
        for runs in (len(times), _NEAREST_RUNS)
    )
    return whole if whole.size > least else near


def _turns_back(first: LevelChange, second: LevelChange) -> bool:
    return (first.after > first.before) != (second.after > second.before)


def _best_edges(signal: Sequence[float], penalty: float) -> list[int]:
    """The stretches whose squared deviations, plus the penalty for each, are least (PELT)."""
    sums = np.cumsum([0, *signal])
    # Every division has the same sum of squares, so a stretch's cost needs only its mean's part.
    least, previous = np.zeros(len(sums)), [0] * len(sums)
    starts = np.array([0])
    for end in range(_LEAST_RUNS, len(sums)):
        if (latest := end - _LEAST_RUNS) >= _LEAST_RUNS:
            # A start that was already worse than a new stretch from `latest` can never win.
            then = least[starts] - (sums[latest] - sums[starts]) ** 2 / (latest - starts)
            starts = np.append(starts[then <= least[latest]], latest)
        costs = least[starts] - (sums[end] - sums[starts]) ** 2 / (end - starts)
        best = costs.argmin()
        least[end], previous[end] = costs[best] + penalty, int(starts[best])
    edges = [len(signal)]
    while edges[-1]:
        edges.append(previous[edges[-1]])
    return edges[::-1]


def _is_odd_one_out(logs: list[float], place: int, least: float) -> bool:
    """Well above all its neighbours, or well below."""
    neighbours = [other for other in (place - 1, place + 1) if 0 <= other < len(logs)]
    rises = [logs[place] - logs[other] for other in neighbours]
    return all(rise > least for rise in rises) or all(rise < -least for rise in rises)
