"""Workers whose cases have a planted fault, and what a trial with them finds."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct

from kernelgate.progress import in_progress
from kernelgate.records import requests
from kernelgate.records.messages import Entry, Measurement
from kernelgate.records.methods import is_compute_bound, method_of
from kernelgate.records.requests import Request
from kernelgate.records.schema import Baseline, CaseResult, Run, Selection
from kernelgate.records.store import prepare_local_folder
from kernelgate.runner.choice import Choice, traced_last
from kernelgate.runner.compile_ahead import CompileAhead
from kernelgate.runner.measuring import measure_alone
from kernelgate.runner.side_by_side import check_side_by_side
from kernelgate.runner.worker.process import Worker
from kernelgate.settings import Settings

PLANTED_CASES = Path(__file__).resolve().with_name("planted_cases.py")
# What the gate promises, whatever its settings are.
SHORT_CASE_US = 8.0
LEAST_CAUGHT_SHARE = 0.95
_MOST_CHECKERS = 3  # checking one built-in case takes up to 14 GB of the card's memory


class Finding(Struct, frozen=True):
    claim: str
    measured: str
    holds: bool
    details: dict[str, Any] = {}


class Planter(Struct, frozen=True):
    path: Path
    baseline: Baseline
    settings: Settings

    @property
    def methods(self) -> dict[str, str]:
        return {case.id: method_of(case, self.baseline) for case in self.baseline.cases}

    def worker(self, fault: str, **more: object) -> Worker:
        order = {"path": str(self.path), "fault": fault, "methods": self.methods, **more}
        variables = {"KERNELGATE_PLANTED_FAULT": json.dumps(order)}
        if fault == "truncating store":
            # Triton would file the faulty binaries under the sound source.
            variables["TRITON_CACHE_DIR"] = str(prepare_local_folder() / "truncating-kernels")
        return Worker(self.settings.case_timeout_s, variables=variables)

    def entries(self, worker: Worker) -> list[Entry]:
        entries = Choice(PLANTED_CASES).entries(worker)
        return traced_last(replace(one, method=self.methods.get(one.id, "")) for one in entries)

    def measure(self, worker: Worker, request: Request, title: str) -> Run:
        measured = measure_alone(worker, self.entries(worker), request, title)
        return _unstored_run(worker, title, list(measured))

    def run(self, fault: str, request: Request, **more: object) -> Run:
        with self.worker(fault, **more) as worker:
            return self.measure(worker, request, fault)

    def checked(self, faults: Sequence[str]) -> dict[str, Run]:
        """Check the cases with each fault, in as many workers at once as there is room for."""
        runs: dict[str, Run] = {}
        while waiting := [fault for fault in faults if fault not in runs]:
            with ExitStack() as stack:
                first = stack.enter_context(self.worker(waiting[0]))
                entries = self.entries(first)
                room = min(first.room_for_helpers(entries, with_references=True), _MOST_CHECKERS)
                others = [stack.enter_context(self.worker(fault)) for fault in waiting[1:room]]
                runs |= _checked_by(dict(zip(waiting, [first, *others], strict=False)), entries)
        return runs


def _checked_by(workers: Mapping[str, Worker], entries: Sequence[Entry]) -> dict[str, Run]:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda worker: worker.list_cases(PLANTED_CASES), workers.values()))
    cases = [[(worker, entry) for worker in workers.values()] for entry in entries]
    checks = check_side_by_side(cases, CompileAhead())
    runs = {}
    for (fault, worker), own in zip(workers.items(), checks, strict=True):
        # Beside the others, a case may have crashed only for lack of memory.
        done = {name: one for name, one in own.items() if one.result.outcome != "crashed"}
        left = [entry for entry in entries if entry.id not in done]
        for entry in in_progress(left, f"Checking alone: {fault}"):
            done[entry.id] = worker.measure(entry, requests.CHECK_ALONE)
        runs[fault] = _unstored_run(worker, fault, [done[entry.id] for entry in entries])
    return runs


def _unstored_run(worker: Worker, title: str, measured: Sequence[Measurement]) -> Run:
    return worker.rig.make_run(datetime.now(UTC), None, Selection(path="", keyword=title), measured)


def is_memory_bound(result: CaseResult) -> bool:
    """One that is only far from a copy counts too, unless it says that it computes."""
    return not (is_compute_bound(result) and result.flops and result.method)
