"""Deciding a small change in time from pairs of samples. See docs/pull_requests.md."""

import math
import statistics
from collections.abc import Sequence
from itertools import accumulate

from kernelgate.gate.judgement import Speed, Verdict
from kernelgate.gate.limits import set_threshold
from kernelgate.gate.reasons import Why
from kernelgate.gate.speed import time_threshold
from kernelgate.records.methods import REPLAYED, briefly
from kernelgate.records.schema import CaseResult, Device, Interval
from kernelgate.settings import Settings

CONFIDENCE = 0.95
LEAST_PAIRS, MOST_PAIRS = 9, 40  # from nine on, the interval leaves out the two extremes
_SHARE_OF_THRESHOLD = 1 / 4
_MARGIN = 1 / 2  # of the threshold; how far an interval may reach over it and still decide


def sampled_threshold(before: CaseResult, device: Device, settings: Settings) -> float:
    """Lower than a baseline's for the cases whose times are steady enough."""
    assert before.time
    is_steady = (
        before.method in ("", REPLAYED, briefly(REPLAYED))
        and before.time.median_us >= settings.short_case_us
        and settings.override(before.id, "time_threshold") is None
    )
    return set_threshold(before, device, settings) * (_SHARE_OF_THRESHOLD if is_steady else 1)


def interval_of(changes: Sequence[float]) -> Interval:
    """Give their median and its interval from their order alone, so outliers hardly move it."""
    ordered, count = sorted(changes), len(changes)
    tails = accumulate(math.comb(count, below) / 2**count for below in range(count))
    outside = sum(tail <= (1 - CONFIDENCE) / 2 for tail in tails) - 1
    return Interval(ordered[outside], statistics.median(ordered), ordered[-1 - outside], count)


def is_decided(interval: Interval, threshold: float) -> bool:
    if interval.change > threshold:
        return interval.low > threshold * (1 - _MARGIN)
    return interval.high <= threshold * (1 + _MARGIN)


def sampled_speed(
    interval: Interval, before: CaseResult, device: Device, settings: Settings
) -> Speed:
    threshold, noise = sampled_threshold(before, device, settings), []
    if interval.change > threshold and interval.low > 0:
        verdict = Verdict.SLOWER
    elif interval.change < -threshold and interval.high < 0:
        verdict = Verdict.FASTER
    elif is_decided(interval, threshold) and interval.change <= threshold:
        verdict = Verdict.PASS
    elif interval.high <= (usual := time_threshold(before, device, settings)):
        verdict, noise = Verdict.PASS, [Why.HELD_TO_THE_USUAL(usual=usual)]
    else:
        verdict, noise = Verdict.NOT_COMPARABLE, [Why.TOO_NOISY()]
    time = Why.SAMPLED_TIME(interval=interval, confidence=CONFIDENCE, threshold=threshold)
    reasons = () if verdict is Verdict.PASS and not noise else (time, *noise)
    return Speed(verdict, reasons, interval.change, threshold, interval, is_widened=bool(noise))
