"""Measuring two commits in turn on one card, so that whatever the card does, it does to both."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from kernelgate.errors import NothingChosen
from kernelgate.records.messages import Depth, Entry, Measurement
from kernelgate.records.schema import Run, Selection
from kernelgate.runner.choice import Choice
from kernelgate.runner.measuring import Side, measure_cases
from kernelgate.runner.worker import Worker

Cases = tuple[Worker, Sequence[Entry]]


def chosen_on_both(old: Worker, new: Worker, choice: Choice, old_path: Path) -> list[Cases]:
    new_entries, old_entries = choice.entries(new), []
    with suppress(NothingChosen):  # they are all new, then
        old_entries = replace(choice, path=old_path).entries(old)
    return [(old, old_entries), (new, new_entries)]


def compare(sides: Sequence[Cases], selection: Selection) -> list[Run]:
    """A run for each worker, which must be of a checkout."""
    measured_at, cases = datetime.now(UTC), sides_by_case(sides)
    measured = list(measure_cases(cases, Depth.WITHOUT_PEERS, "Measuring in turn"))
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
