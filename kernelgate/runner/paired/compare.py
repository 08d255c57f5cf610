"""Measuring two commits in turn on one card, so that whatever the card does, it does to both."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from kernelgate.errors import NothingChosen
from kernelgate.gate.presence import moved_tests
from kernelgate.records import requests
from kernelgate.records.messages import Entry, Measurement
from kernelgate.records.schema import Run, Selection
from kernelgate.runner.choice import Choice
from kernelgate.runner.measuring import measure_cases
from kernelgate.runner.worker.process import Side, Worker

Cases = tuple[Worker, Sequence[Entry]]


def chosen_on_both(old: Worker, new: Worker, choice: Choice, old_choice: Choice) -> list[Cases]:
    def old_entries() -> list[Entry]:
        with suppress(NothingChosen):  # they are all new, then
            return old_choice.entries(old)
        return []

    # Both import their cases at once. A failure shows again when they are listed in earnest.
    with ThreadPoolExecutor() as pool:
        for worker, own in ((old, old_choice), (new, choice)):
            pool.submit(own.list_path, worker)
    new_entries = choice.entries(new)
    return [(old, _following_moves(old_entries(), new_entries)), (new, new_entries)]


def _following_moves(old: Sequence[Entry], new: Sequence[Entry]) -> list[Entry]:
    moves = moved_tests([entry.id for entry in old], [entry.id for entry in new])
    return [replace(x, id=moves[x.id], own_id=x.id) if x.id in moves else x for x in old]


def compare(sides: Sequence[Cases], selection: Selection) -> list[Run]:
    """A run for each worker, which must be of a checkout."""
    measured_at, cases = datetime.now(UTC), sides_by_case(sides)
    measured = list(measure_cases(cases, requests.WITHOUT_PEERS, "Measuring in turn"))
    return runs_of([worker for worker, _ in sides], cases, measured, measured_at, selection)


def sides_by_case(sides: Sequence[Cases]) -> list[list[Side]]:
    by_case: dict[str, list[Side]] = {}
    for worker, entries in sides:
        for entry in entries:
            by_case.setdefault(entry.id, []).append((worker, entry))
    return list(by_case.values())


def runs_of(
    workers: Sequence[Worker],
    cases: Sequence[Sequence[Side]],
    measured: Sequence[Sequence[Measurement]],
    at: datetime,
    selection: Selection,
) -> list[Run]:
    by_worker: dict[Worker, list[Measurement]] = {worker: [] for worker in workers}
    for sides, measurements in zip(cases, measured, strict=True):
        for (worker, _), measurement in zip(sides, measurements, strict=True):
            by_worker[worker].append(measurement)
    return [one.rig.make_run(at, one.commit, selection, own) for one, own in by_worker.items()]
