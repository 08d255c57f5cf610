"""What a case's earlier runs add to its row: a sparkline, and peers that the last run left out."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from kernelgate.dashboard.data.card import Card
from kernelgate.dashboard.data.packed import PackedRun
from kernelgate.gate.causes import Pair
from kernelgate.gate.figures import figures_of
from kernelgate.gate.speed import time_flaw
from kernelgate.records.schema import COPY, CaseResult

TREND_RUNS = 30


@dataclass(frozen=True)
class Trend:
    times: list[float]  # for each commit, oldest first
    errors: list[float]
    speedups: dict[str, float]
    peers_from: PackedRun | None  # if not from the run itself


def trend_of(card: Card, run: PackedRun, result: CaseResult) -> Trend:
    earlier = list(_earlier(card, run, result))
    times, errors = defaultdict(list), defaultdict(list)
    for source, case in reversed([(run, result), *earlier]):
        figures = figures_of(case, card.device)
        if figures.time_us and not time_flaw(case, card.device):
            times[source.commit_key].append(figures.time_us)
        if figures.rel_l2_error is not None:
            errors[source.commit_key].append(figures.rel_l2_error)
    medians = ([statistics.median(one) for one in series.values()] for series in (times, errors))
    return Trend(next(medians), next(medians), *_speedups(run, result, earlier))


def _earlier(card: Card, run: PackedRun, now: CaseResult) -> Iterator[tuple[PackedRun, CaseResult]]:
    """Comparable results of committed runs, newest first."""
    count = 0
    for place in range(card.places[run] - 1, -1, -1):
        source = card.runs[place]
        if source.is_committed and now.id in source.cases:
            case = source.case(now.id)
            if source.head.method == run.head.method and case.input_digest == now.input_digest:
                yield source, case
            if (count := count + 1) == TREND_RUNS - 1:
                return


def _speedups(
    run: PackedRun, now: CaseResult, earlier: list[tuple[PackedRun, CaseResult]]
) -> tuple[dict[str, float], PackedRun | None]:
    """A borrowed peer's time is held against today's, so that a slowdown since then shows."""
    device = run.head.device
    if not device.is_gpu or not now.time or time_flaw(now, device):
        return {}, None
    for source, case in [(run, now), *earlier]:
        if Pair(now, case, run.head, source.head).toolchain_changes():
            break
        if peers := {name: peer for name, peer in case.peers.items() if name != COPY}:
            speedups = {name: peer.median_us / now.time.median_us for name, peer in peers.items()}
            return speedups, None if source is run else source
    return {}, None
