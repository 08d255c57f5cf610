"""What a case's earlier runs add to its row: a sparkline, and peers that the last run left out."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from kernelgate.gate.comparability import Conditions, why_incomparable
from kernelgate.gate.figures import figures_of
from kernelgate.gate.pairs import Pair
from kernelgate.gate.speed import time_flaw
from kernelgate.history.card_history import CardHistory
from kernelgate.records.schema import COPY, CaseResult
from kernelgate.records.stored_run import StoredRun

TREND_RUNS = 30


@dataclass(frozen=True)
class Trend:
    times: list[float]  # for each commit, oldest first
    errors: list[float]
    speedups: dict[str, float]
    peers_from: StoredRun | None  # if not from the run itself


def trend_of(card: CardHistory, run: StoredRun, result: CaseResult, with_lines: bool) -> Trend:
    if not with_lines:  # then earlier runs are read only until one has peers
        return Trend([], [], *_speedups(run, result, _earlier(card, run, result)))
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


def _earlier(
    card: CardHistory, run: StoredRun, now: CaseResult
) -> Iterator[tuple[StoredRun, CaseResult]]:
    """Comparable results of committed runs, newest first."""
    count, conditions = 0, Conditions.of_time(run.head, now)
    for source in reversed(card.line_of(run)):
        if card.places[source] < card.places[run] and now.id in source.cases:
            case = source.case(now.id)
            if not why_incomparable(conditions, Conditions.of_time(source.head, case)):
                yield source, case
            if (count := count + 1) == TREND_RUNS - 1:
                return


def _speedups(
    run: StoredRun, now: CaseResult, earlier: Iterable[tuple[StoredRun, CaseResult]]
) -> tuple[dict[str, float], StoredRun | None]:
    """A borrowed peer's time is held against today's, so that a slowdown since then shows."""
    for source, case in chain([(run, now)], earlier):
        if Pair(now, case, run.head, source.head).upgrades():
            break
        if case.peers.keys() - {COPY}:
            borrowing = replace(now, peers=case.peers | now.peers)
            speedups = figures_of(borrowing, run.head.device).speedups
            return speedups, source if speedups and source is not run else None
    return {}, None
