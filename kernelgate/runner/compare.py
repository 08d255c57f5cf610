"""Measuring two commits in turn on one card, so that whatever the card does, it does to both."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from kernelgate.gate.text import in_progress
from kernelgate.records.schema import CaseResult, Run, Selection
from kernelgate.runner.messages import Depth, Entry
from kernelgate.runner.worker import Worker

_TURNS = 3  # for each side; the middle time counts

Side = tuple[Worker, Entry]


def in_turn(sides: Sequence[Side]) -> list[CaseResult]:
    """One case, in the order A B B A A B, which favours neither side if the card is warming up."""
    results = [worker.measure(entry, Depth.WITHOUT_PEERS).result for worker, entry in sides]
    if not sides[0][0].card.device.is_gpu or any(result.outcome != "ok" for result in results):
        return results
    times = [[result.time] for result in results]
    for turn in range(1, _TURNS):
        for place in range(len(sides))[:: -1 if turn % 2 else 1]:
            worker, entry = sides[place]
            again = worker.measure(entry, Depth.TIME_ALONE).result
            if again.outcome != "ok":
                return [again if other == place else one for other, one in enumerate(results)]
            times[place].append(again.time)
    return [
        msgspec.structs.replace(
            result, time=sorted(filter(None, own), key=lambda time: time.median_us)[_TURNS // 2]
        )
        for result, own in zip(results, times, strict=True)
    ]


def compare(sides: Sequence[tuple[Worker, Sequence[Entry]]], selection: Selection) -> list[Run]:
    """A run for each worker, which must be of a checkout."""
    measured_at = datetime.now(UTC)
    by_case: dict[str, list[Side]] = {}
    for worker, entries in sides:
        for entry in entries:
            by_case.setdefault(entry.id, []).append((worker, entry))
    results: dict[Worker, list[CaseResult]] = {worker: [] for worker, _ in sides}
    for case_sides in in_progress(list(by_case.values()), "Measuring in turn"):
        for (worker, _), result in zip(case_sides, in_turn(case_sides), strict=True):
            results[worker].append(result)
    return [
        worker.card.make_run(measured_at, worker.commit, selection, cases)
        for worker, cases in results.items()
    ]
