"""Checking cases in several workers at once. That needs no quiet card, and is mostly host work."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from kernelgate.progress import Progress
from kernelgate.records import requests
from kernelgate.records.messages import Measurement
from kernelgate.runner.compile_ahead import CompileAhead
from kernelgate.runner.worker.process import Side, Worker


def check_side_by_side(
    cases: Sequence[Sequence[Side]], ahead: CompileAhead
) -> list[dict[str, Measurement]]:
    """Give each worker's checks, by id. A worker whose process is lost leaves out the rest."""
    workers = [worker for worker, _ in cases[0]] if cases else []
    for worker in workers:
        if not worker.is_running:  # as after a script
            worker.reload()
    checks: dict[Worker, dict[str, Measurement]] = {worker: {} for worker in workers}

    def check(side: Side) -> None:
        worker, entry = side
        # A process that this thread started would be killed when the thread ends.
        if worker.is_running:
            checks[worker][entry.id] = worker.measure(entry, requests.CHECK_ALONE)

    with ThreadPoolExecutor() as pool, Progress("Checking", len(cases)) as progress:
        for place, sides in enumerate(cases):
            ahead.run_if_due(cases[place:], progress)
            list(pool.map(check, sides))
            progress.advance()
    return list(checks.values())
