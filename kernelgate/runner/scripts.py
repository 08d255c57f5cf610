"""Running a benchmark script to its end, which finds its cases and measures them on the way."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from kernelgate.console import print_line, printable
from kernelgate.records import requests
from kernelgate.records.messages import Entry, Measurement, PeerTimes, ScriptEnd, TimedCall
from kernelgate.records.schema import COPY, Outcome
from kernelgate.records.scripts import WHOLE_SCRIPT, id_in
from kernelgate.runner.worker.process import Worker

MAX_CALLS = 10_000


class _Timed(NamedTuple):
    call: TimedCall
    entry: Entry
    measured: Measurement


def cases_of_script(worker: Worker, script: str, prepare: Callable[[Entry], Entry]) -> list[Entry]:
    """Give its cases, each with its measurement. A worker runs a script for this only once."""
    if script not in worker.script_cases:
        worker.script_cases[script] = list(_run(worker, script, prepare))
    return worker.script_cases[script]


def _run(worker: Worker, script: str, prepare: Callable[[Entry], Entry]) -> Iterator[Entry]:
    print_line(f"Running {script}" + (f" at {worker.checkout.label}" if worker.checkout else ""))
    worker.start_script(script)
    timed: list[_Timed] = []
    while True:
        reached = _advance(worker)
        if reached.has_survived:  # then it expected that, as when a size needs too much memory
            why = f"the script went on after {timed[-1].measured.result.message}"
            timed[-1] = timed[-1]._replace(measured=timed[-1].entry.skipped(why))
        if isinstance(reached, ScriptEnd) or len(timed) == MAX_CALLS:
            break
        entry = prepare(Entry.of_a_script(id_in(script, reached.name)))
        timed.append(_Timed(reached, entry, worker.measure(entry, requests.WITHOUT_PEERS)))
    worker.stop()
    cases = _with_peers(timed, script)
    yield from cases
    if isinstance(reached, TimedCall):
        yield _whole(script, "misdeclared", f"it times more than {MAX_CALLS:,} calls")
    elif reached.failure:
        yield _whole(script, "crashed", reached.failure)
    elif not any(one.measured and not one.measured.is_skipped for one in cases):
        timers = "do_bench, do_bench_cudagraph or torch.utils.benchmark"
        yield _whole(script, "misdeclared", f"it times no work of the GPU with {timers}")


def _advance(worker: Worker) -> TimedCall | ScriptEnd:
    reached = worker.advance_script()
    # Of two commits' scripts, only the failures are worth reading.
    if not worker.checkout or (isinstance(reached, ScriptEnd) and reached.failure):
        for line in worker.output.splitlines():
            print(printable(line), file=sys.stderr)
    return reached


def _with_peers(timed: Sequence[_Timed], script: str) -> list[Entry]:
    """In a plot, the lines that launch Triton kernels are the cases, or else all of them are."""
    own_lines, points = defaultdict(set), defaultdict(list)
    for one in timed:
        points[one.call.point].append(one)
        if one.measured.result.launches:
            own_lines[one.call.plot].add(one.call.line)
    return [
        replace(one.entry, measured=_beside(one, points[one.call.point], script))
        for one in timed
        if not (one.call.line and own_lines[one.call.plot])
        or one.call.line in own_lines[one.call.plot]
    ]


def _beside(own: _Timed, at_its_point: Sequence[_Timed], script: str) -> Measurement:
    call, result, peers = own.call, own.measured.result, PeerTimes()
    if not call.line or result.outcome != "ok":
        return own.measured
    for other in (one for one in at_its_point if one is not own):
        name = f"{other.call.line} line" if other.call.line == COPY else other.call.line
        if other.measured.result.outcome == "ok" and other.measured.result.time:
            peers.times[name] = other.measured.result.time
        else:
            peers.note(name, other.measured.result.message)
    sweep = id_in(script, f"{call.plot}[{call.line}]" + f" #{call.number}" * (call.number > 1))
    result = structs.replace(
        result, sweep=sweep, parameters=call.parameters, peers=peers.times, peer_notes=peers.notes
    )
    return replace(own.measured, result=result)


def _whole(script: str, outcome: Outcome, message: str) -> Entry:
    entry = Entry.of_a_script(id_in(script, WHOLE_SCRIPT))
    return replace(entry, measured=Measurement(entry.failed(outcome, message.strip())))
