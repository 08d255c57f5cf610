"""Timing the peers of measured cases, with `torch.compile`'s work spread over helper processes.

Compiling takes longer than timing, and needs no card. So helpers compile while the card is busy
with other peers. Every request that uses the card is made from this one thread, one at a time.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace

import msgspec

from kernelgate.progress import Progress
from kernelgate.records.messages import Entry, Measurement, Peers, PeerTimes
from kernelgate.records.methods import TRACED, method_of
from kernelgate.records.schema import COMPILED, EAGER, CaseResult, is_test
from kernelgate.runner.worker.process import Worker

# With more, the card is the limit, and each one's set-up takes the card for a second or two.
_MOST_HELPERS = 5
_LEAST_CASES_FOR_A_HELPER = 3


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
    count = count and min(count, worker.room_for_helpers(cases) - 1)
    found: dict[str, list[PeerTimes]] = {entry.id: [] for entry in entries}
    with Progress("Timing peers", len(cases) * (2 if count > 0 else 1)) as progress:
        timed = _with_helpers(worker, cases, count) if count > 0 else _alone(worker, cases)
        for entry, times in timed:
            found[entry.id].append(times)
            progress.advance()
    return [replace(one, result=_added(one.result, found[one.result.id])) for one in measured]


def _alone(worker: Worker, cases: Sequence[Entry]) -> Iterator[tuple[Entry, PeerTimes]]:
    for entry in cases:
        yield entry, worker.time_peers(entry, Peers.ALL)


def _with_helpers(
    worker: Worker, cases: Sequence[Entry], count: int
) -> Iterator[tuple[Entry, PeerTimes]]:
    """Two results for each case. Helpers go first, since they are idle while they wait."""
    to_compile, uncompiled = deque(cases), deque(cases)
    with ThreadPoolExecutor(count) as pool, ExitStack() as stack:
        helpers = [stack.enter_context(worker.helper()) for _ in range(count)]
        busy: dict[Future[PeerTimes], tuple[Worker, Entry | None]] = {
            pool.submit(helper.compile_peer): (helper, None) for helper in helpers
        }
        while busy or uncompiled:
            ready, _ = wait(busy, 0 if uncompiled else None, FIRST_COMPLETED)
            for compiling in ready:
                helper, entry = busy.pop(compiling)
                if entry:
                    lost = compiling.result()
                    yield entry, lost if lost.notes else helper.time_peers(entry, Peers.COMPILED)
                if to_compile and helper.prepare_peer(to_compile[0]):
                    busy[pool.submit(helper.compile_peer)] = helper, to_compile.popleft()
            if uncompiled and not ready:
                entry = uncompiled.popleft()
                yield entry, worker.time_peers(entry, Peers.UNCOMPILED)
        wait(
            [pool.submit(helper.stop) for helper in helpers]
        )  # together, since each takes a second
    for entry in to_compile:  # if no helper could use the card
        yield entry, worker.time_peers(entry, Peers.COMPILED)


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
