"""Has a case's peak memory or host cost grown? See docs/gate.md."""

import math
from typing import NamedTuple

from kernelgate.gate.metrics import COSTS, Metric
from kernelgate.gate.reasons import Reason, Why
from kernelgate.records.schema import CaseResult
from kernelgate.settings import Settings


class Cost(NamedTuple):
    metric: Metric
    before: float
    now: float
    change: float  # after allowing for the yardstick
    threshold: float

    @property
    def is_worse(self) -> bool:
        return self.change > self.threshold and self.now - self.before > self.metric.least_growth

    @property
    def reason(self) -> Reason:
        is_adjusted = self.change < _change(self.before, self.now)
        return (Why.COST_ON_A_SLOWER_HOST if is_adjusted else Why.COST)(cost=self)


def cost_of(metric: Metric, now: CaseResult, before: CaseResult, settings: Settings) -> Cost | None:
    """Compare one cost, or give `None` unless both records hold it."""
    new, old = metric.value(now), metric.value(before)
    yardsticks = metric.yardstick(before), metric.yardstick(now)
    if new is None or old is None or (any(yardsticks) and not all(yardsticks)):
        return None
    slowing = max(yardsticks[1] / yardsticks[0], 1) if yardsticks[0] and yardsticks[1] else 1
    threshold = settings.for_case(now.id, metric.setting)
    return Cost(metric, old, new, _change(old * slowing, new), threshold)


def costs_of(now: CaseResult, before: CaseResult, settings: Settings) -> list[Cost]:
    return [cost for metric in COSTS if (cost := cost_of(metric, now, before, settings))]


def ungated_costs(now: CaseResult, before: CaseResult, settings: Settings) -> list[Metric]:
    """List the costs that were measured now, and that the baseline does not hold."""
    return [
        metric
        for metric in COSTS
        if cost_of(metric, now, now, settings) and not cost_of(metric, now, before, settings)
    ]


def _change(before: float, now: float) -> float:
    return now / before - 1 if before else math.inf if now else 0.0
