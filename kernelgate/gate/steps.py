"""Where a noisy series of times settles at another level."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from kernelgate.errors import CannotJudge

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
    try:
        import numpy
        import ruptures
    except ModuleNotFoundError as error:
        raise CannotJudge("finding steps needs ruptures: pip install ruptures") from error

    logs, least = [math.log(time) for time in times], math.log1p(threshold)
    kept = [place for place in range(len(logs)) if not _is_odd_one_out(logs, place, least)]
    if len(kept) < 2 * _LEAST_RUNS:
        return []
    # Jumps between neighbours show the noise, whatever the level.
    noise = statistics.median_low(abs(new - old) for old, new in pairwise(logs)) / _MEDIAN_JUMP
    penalty = _PENALTY * math.log(len(kept)) * max(noise, least / 20, 1e-6) ** 2
    signal = numpy.array([logs[place] - logs[kept[0]] for place in kept])
    detector = ruptures.KernelCPD("linear", min_size=_LEAST_RUNS).fit(signal)
    edges = [0, *map(int, detector.predict(pen=penalty))]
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


def _is_odd_one_out(logs: list[float], place: int, least: float) -> bool:
    """Well above all its neighbours, or well below."""
    neighbours = [other for other in (place - 1, place + 1) if 0 <= other < len(logs)]
    rises = [logs[place] - logs[other] for other in neighbours]
    return all(rise > least for rise in rises) or all(rise < -least for rise in rises)
