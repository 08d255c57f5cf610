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
_MEDIAN_JUMP = math.sqrt(2) * statistics.NormalDist().inv_cdf(0.75)  # of unit normal noise


class LevelChange(NamedTuple):
    last_before: int
    first_after: int
    before: float
    after: float


def find_steps(times: Sequence[float], threshold: float) -> list[LevelChange]:
    """Those larger than `threshold`, which is a share. The times must be above zero."""
    logs, least = [math.log(time) for time in times], math.log1p(threshold)
    kept = [place for place in range(len(logs)) if not _is_odd_one_out(logs, place, least)]
    if len(kept) < 2 * _LEAST_RUNS or max(logs) - min(logs) <= least:
        return []
    # Jumps between neighbours show the noise, whatever the level.
    noise = statistics.median_low(abs(new - old) for old, new in pairwise(logs)) / _MEDIAN_JUMP
    penalty = _PENALTY * math.log(len(kept)) * max(noise, least / 20, 1e-6) ** 2
    edges = _best_edges([logs[place] - logs[kept[0]] for place in kept], penalty)
    while True:
        levels = [
            statistics.median(times[place] for place in kept[start:end])
            for start, end in pairwise(edges)
        ]
        sizes = [abs(math.log(new / old)) for old, new in pairwise(levels)]
        if not sizes or min(sizes) > least:
            return [
                LevelChange(kept[edge - 1], kept[edge], *sides)
                for edge, sides in zip(edges[1:-1], pairwise(levels), strict=True)
            ]
        del edges[1 + sizes.index(min(sizes))]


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
