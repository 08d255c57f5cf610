"""Where a case's peak memory or host cost settles at another level, by the gate's thresholds."""

from collections.abc import Iterator, Sequence
from itertools import product

from kernelgate.gate.costs import cost_of
from kernelgate.gate.metrics import Metric
from kernelgate.gate.pairs import Pair
from kernelgate.records.schema import CaseResult, Run
from kernelgate.settings import Settings

_WITNESSES = 2  # runs on each side, for a figure that depends on the host


def cost_steps(
    series: Sequence[tuple[Run, CaseResult]], metric: Metric, settings: Settings
) -> Iterator[Pair]:
    """A host's figure needs two runs on each side, unless the code or a package changed there."""
    held = [(run, case, value) for run, case in series if (value := metric.value(case)) is not None]
    room = 1 + settings.for_case(series[0][1].id, metric.setting)
    for place in range(1, len(held)):
        (earlier, old, before), (run, new, after) = held[place - 1 : place + 1]
        if before <= room * after and after <= room * before:
            continue
        pair = Pair(new, old, run, earlier)
        runs = _WITNESSES if metric.depends_on_the_host else 1
        sides = [
            [case for _, case, _ in side]
            for side in (held[max(place - runs, 0) : place], held[place : place + runs])
        ]
        is_vouched_for = min(map(len, sides)) == runs or pair.code_changed or pair.upgrades()
        lower, higher = sides if before < after else reversed(sides)
        costs = (cost_of(metric, high, low, settings) for low, high in product(lower, higher))
        if is_vouched_for and all(cost and cost.is_worse for cost in costs):
            yield pair
