"""Compiling the remaining cases on all cores, once compiling them one by one has proved slow.

Nothing is measured meanwhile, and the helpers have ended before measuring goes on. They would slow
the host, whose cost is measured, and they use the card.
"""

import random
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from kernelgate.errors import CannotJudge
from kernelgate.progress import Progress
from kernelgate.records.messages import Entry
from kernelgate.records.schema import is_test
from kernelgate.runner.worker.process import Side, Worker

# Helpers take about 10 s to start and to end, which a run with warm caches should not pay.
_PATIENCE_SECONDS = 4.0
_LEAST_CASES = 4
_MOST_HELPERS = 32  # the driver sets up their contexts one at a time


@dataclass
class CompileAhead:
    _served: set[Worker] = field(default_factory=set)
    _seconds_before: dict[Worker, float] = field(default_factory=dict)  # of compiling, by each

    def run_if_due(self, remaining: Iterable[Sequence[Side]], progress: Progress) -> None:
        sides = [side for case in remaining for side in case]
        due = [worker for worker in dict(sides) if self._is_due(worker)]
        if not due:
            return
        self._served.add(worker := due[0])
        # Two commits share most kernels, so the other may now have nothing left to compile.
        self._seconds_before.clear()
        # A test may use files or ports, and is not written to run beside the others.
        entries = [entry for own, entry in sides if own is worker and not is_test(entry.id)]
        room = worker.room_for_helpers(entries) if len(entries) >= _LEAST_CASES else 0
        if (count := min(room, len(entries), _MOST_HELPERS)) > 1:
            with progress.paused():
                _compile_side_by_side(worker, entries, count)

    def _is_due(self, worker: Worker) -> bool:
        if worker in self._served:
            return False
        if not self._served and worker not in self._seconds_before and worker.found_caches_empty():
            return True
        before = self._seconds_before.setdefault(worker, worker.seconds_compiling)
        return worker.seconds_compiling - before > _PATIENCE_SECONDS


def _compile_side_by_side(worker: Worker, entries: Sequence[Entry], count: int) -> None:
    # Neighbours often share a kernel, and would each compile it if they were taken together.
    waiting = deque(random.Random(0).sample(entries, len(entries)))

    def work(helper: Worker) -> None:
        # What a helper leaves undone is compiled when its case is measured.
        with helper, suppress(IndexError, CannotJudge):
            helper.reload()
            while True:
                helper.fill_caches(waiting.popleft())
                progress.advance()

    title = f"Compiling in {count} processes"
    with Progress(title, len(entries)) as progress, ExitStack() as stack:
        # Started here, since a process is killed when the thread that started it ends.
        helpers = [worker.helper() for _ in range(count)]
        pool = stack.enter_context(ThreadPoolExecutor(count))
        stack.callback(waiting.clear)  # or an interrupt would wait for all the cases
        list(pool.map(work, helpers))
