"""A case's source on two sides and, if it can run here, how its results differ."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from kernelgate.gate.drift import drifts_of
from kernelgate.gate.judgement import Verdict
from kernelgate.gate.reasons import Remark
from kernelgate.records import requests
from kernelgate.records.messages import Definition
from kernelgate.records.schema import Selection
from kernelgate.runner.choice import case_named
from kernelgate.runner.commits.checkout import Checkout
from kernelgate.runner.worker.process import Worker
from kernelgate.settings import Settings


class Results(NamedTuple):
    definitions: list[list[Definition]]  # of each side
    fault: Verdict | None  # of the second side's results
    reasons: Sequence[Remark]
    is_checked: bool


def results_at(sides: Sequence[Checkout], path: Path, case_id: str, settings: Settings) -> Results:
    given = {name for side in sides for name in side.environment.versions}
    seconds = settings.case_timeout_s
    with Worker(seconds, sides[0]) as old, Worker(seconds, sides[1]) as new:
        with ThreadPoolExecutor() as pool:  # a failure shows again when they are listed in earnest
            for worker in (old, new):
                pool.submit(worker.list_cases, path)
        cases = [(x, case_named(x, path, case_id, even_if_it_needs_a_gpu=True)) for x in (old, new)]
        can_run = all(entry.interpretable or x.rig.device.is_gpu for x, entry in cases)
        checks = [x.measure(entry, requests.CHECK_ALONE) for x, entry in cases] if can_run else []
        definitions = [worker.definitions_of(entry, given) for worker, entry in cases]
    if not checks or any(check.is_skipped for check in checks):
        return Results(definitions, None, (), is_checked=False)
    before, now = (check.result for check in checks)
    if now.outcome != "ok":
        return Results(definitions, Verdict(now.outcome), [now.message], is_checked=True)
    run = new.rig.make_run(datetime.now(UTC), None, Selection(path=""), checks[1:])
    threshold = settings.for_case(case_id, "error_threshold")
    reasons = drifts_of(run, now, before, threshold)
    return Results(definitions, Verdict.DRIFT if reasons else None, reasons, not now.unchecked)
