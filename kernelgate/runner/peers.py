"""Timing the peers of measured cases, in several processes that take turns on the card.

Compiling, allocating and capturing take longer than timing. So helpers do those side by side, and
each has the card to itself only while it times.
"""

import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from kernelgate.card_lock import sharing_the_card
from kernelgate.errors import CannotJudge
from kernelgate.progress import Progress
from kernelgate.records.messages import Entry, Measurement, Peers, PeerTimes
from kernelgate.records.methods import TRACED, method_of
from kernelgate.records.schema import COMPILED, EAGER, CaseResult, is_test
from kernelgate.runner.worker.process import Worker

_MOST_HELPERS = 12  # they keep the card busy
_LEAST_CASES_FOR_A_HELPER = 3
_PARTS = Peers.UNCOMPILED, Peers.COMPILED


def with_peers(
    worker: Worker, entries: Sequence[Entry], measured: Sequence[Measurement]
) -> list[Measurement]:
    """A peer that fails, hangs or dies gets a note, and never fails its case."""
    cases = [
        replace(entry, known=one.result, method=method_of(one.result, worker.rig))
        for entry, one in zip(entries, measured, strict=True)
        if one.result.outcome == "ok" and not is_test(entry.id)
    ]
    # A process that has been traced would have to be replaced before it timed a graph again.
    cases.sort(key=lambda entry: entry.method == TRACED)
    count = min(len(cases) // _LEAST_CASES_FOR_A_HELPER, _MOST_HELPERS)
    count = count and min(count, worker.room_for_helpers(cases, with_references=True) - 1)
    found: dict[str, list[PeerTimes]] = {entry.id: [] for entry in entries}
    left = {entry.id: set(_PARTS) for entry in cases}
    with Progress("Timing peers", len(_PARTS) * len(cases)) as progress:

        def keep(entry: Entry, which: Peers, times: PeerTimes) -> None:
            found[entry.id].append(times)
            for part in _PARTS if which is Peers.ALL else [which]:
                left[entry.id].remove(part)
                progress.advance()

        if count > 0:
            _in_turns(worker, cases, count, keep)
        # Beside the others, a peer may have failed only for lack of memory.
        for entry in (entry for entry in cases if left[entry.id]):
            which = Peers.ALL if len(left[entry.id]) > 1 else next(iter(left[entry.id]))
            keep(entry, which, worker.time_peers(entry, which))
    return [replace(one, result=_added(one.result, found[one.result.id])) for one in measured]


def _in_turns(
    worker: Worker,
    cases: Sequence[Entry],
    count: int,
    keep: Callable[[Entry, Peers, PeerTimes], None],
) -> None:
    """The worker times what needs no compiler, which the helpers take seconds to import.

    A process takes no more cases after one in which a peer failed, and that is left untimed.
    """
    to_compile, unclaimed = deque(cases), {entry.id: entry for entry in cases}

    def timed(process: Worker, entry: Entry, which: Peers) -> bool:
        times = process.time_peers(entry, which, turns)
        if not times.notes:
            keep(entry, which, times)
        return not times.notes

    def help_with(helper: Worker) -> None:
        with suppress(IndexError, CannotJudge):
            helper.import_compiler()
            with sharing_the_card(turns):
                helper.reload()
            while True:
                entry = to_compile.popleft()
                which = Peers.ALL if unclaimed.pop(entry.id, None) else Peers.COMPILED
                if not timed(helper, entry, which):
                    return

    with ExitStack() as stack:
        turns = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelgate-turns-")))
        # Started here, since a process is killed when the thread that started it ends.
        helpers = [stack.enter_context(worker.helper()) for _ in range(count)]
        pool = stack.enter_context(ThreadPoolExecutor(count))
        stack.callback(to_compile.clear)  # or an interrupt would wait for all the cases
        helping = pool.map(help_with, helpers)
        for entry in cases:
            if unclaimed.pop(entry.id, None) and not timed(worker, entry, Peers.UNCOMPILED):
                break
        list(helping)
        wait([pool.submit(x.stop) for x in helpers])  # together, since each takes a second


def _added(result: CaseResult, found: Sequence[PeerTimes]) -> CaseResult:
    times = {name: time for one in found for name, time in one.times.items()}
    # In one order, whichever was timed first, since reports show them in it.
    built_in = {name: times[name] for name in (EAGER, COMPILED) if name in times}
    return msgspec.structs.replace(
        result,
        peers=result.peers | built_in | times,
        back_ends={name: end for one in found for name, end in one.back_ends.items()},
        peer_notes=result.peer_notes
        | {name: note for one in found for name, note in one.notes.items()},
    )
