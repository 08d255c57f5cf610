"""Measuring two commits in turn on one card, so that whatever the card does, it does to both."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from kernelgate.errors import NothingChosen
from kernelgate.records.messages import Depth, Entry
from kernelgate.records.schema import CaseResult, Run, Selection
from kernelgate.runner.choice import Choice
from kernelgate.runner.measuring import Side, measure_cases
from kernelgate.runner.worker import Worker


def compare_chosen(old: Worker, new: Worker, choice: Choice, old_path: Path) -> list[Run]:
    new_entries, old_entries = choice.entries(new), []
    with suppress(NothingChosen):  # they are all new, then
        old_entries = replace(choice, path=old_path).entries(old)
    return compare([(old, old_entries), (new, new_entries)], choice.selection)


def compare(sides: Sequence[tuple[Worker, Sequence[Entry]]], selection: Selection) -> list[Run]:
    """A run for each worker, which must be of a checkout."""
    measured_at = datetime.now(UTC)
    by_case: dict[str, list[Side]] = {}
    for worker, entries in sides:
        for entry in entries:
            by_case.setdefault(entry.id, []).append((worker, entry))
    results: dict[Worker, list[CaseResult]] = {worker: [] for worker, _ in sides}
    cases = list(by_case.values())
    measured = measure_cases(cases, Depth.WITHOUT_PEERS, "Measuring in turn")
    for case_sides, measurements in zip(cases, measured, strict=True):
        for (worker, _), measurement in zip(case_sides, measurements, strict=True):
            results[worker].append(measurement.result)
    return [
        worker.rig.make_run(measured_at, worker.commit, selection, cases)
        for worker, cases in results.items()
    ]
