"""The one loop in which every command measures its cases."""

import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import msgspec

from kernelgate.console import printable
from kernelgate.progress import Progress
from kernelgate.records import requests
from kernelgate.records.messages import Entry, Measurement
from kernelgate.records.requests import Request
from kernelgate.records.schema import Tuning
from kernelgate.runner.compile_ahead import CompileAhead
from kernelgate.runner.peers import with_peers
from kernelgate.runner.worker.process import Side, Worker

_TURNS = 3  # for each side; the middle time counts


def measure_cases(
    cases: Sequence[Sequence[Side]], request: Request, title: str
) -> Iterator[list[Measurement]]:
    """Give each case's measurements, one by each worker that has it. Workers take turns."""
    shown: set[str] = set()
    ahead = CompileAhead()
    with Progress(title, len(cases)) as progress:
        for place, sides in enumerate(cases):
            ahead.run_if_due(cases[place:], progress)
            known = sides[0][1].measured if len(sides) == 1 else None
            measurements = [known] if known else measure_each(sides, request, shown)[1]
            progress.advance()
            yield measurements


def measure_alone(
    worker: Worker, entries: Sequence[Entry], request: Request, title: str
) -> Generator[Measurement, None, None]:
    cases = [[(worker, entry)] for entry in entries]
    measured = (measurement for (measurement,) in measure_cases(cases, request, title))
    # Peers come after all the cases, so that no compiler runs while a host's cost is measured.
    has_peers = request.with_peers and worker.rig.device.is_gpu
    yield from with_peers(worker, entries, list(measured)) if has_peers else measured


def measure_each(
    sides: Sequence[Side], request: Request, shown: set[str]
) -> tuple[list[Side], list[Measurement]]:
    """Measure each side once, like the one before it. Also give the sides, held to that."""
    held: list[Side] = []
    measurements, method, tunings = [], sides[0][1].method, tuple[Tuning, ...]()
    for worker, given in sides:
        # What an earlier step chose for this side comes first, if its kernel is another.
        own = given.known.tunings if given.known else ()
        entry = replace(given, method=method, tunings=(*own, *tunings, *given.tunings))
        measurements.append(measure_side((worker, entry), request, shown))
        if (result := measurements[-1].result).outcome == "ok":
            entry = entry.like(result, worker.rig)
            method, tunings = entry.method, result.tunings
        held.append((worker, entry))
    return held, measurements


def with_middle_times(
    sides: Sequence[Side], first: list[Measurement], shown: set[str]
) -> list[Measurement]:
    """Time each side twice more, so that one odd time does not count.

    With `first`, the order is A B B A A B, which favours neither side if the card warms up.
    """
    is_right = all(one.result.outcome == "ok" for one in first)
    is_timed = sides[0][0].rig.device.is_gpu and all(one.result.time for one in first)
    if not (is_right and is_timed):
        return first
    times = [[one.result.time] for one in first]
    for turn in range(1, _TURNS):
        for place in range(len(sides))[:: -1 if turn % 2 else 1]:
            again = measure_side(sides[place], requests.TIME_ALONE, shown)
            if again.result.outcome != "ok":
                return [again if other == place else one for other, one in enumerate(first)]
            times[place].append(again.result.time)
    middles = [
        sorted(filter(None, own), key=lambda one: one.median_us)[_TURNS // 2] for own in times
    ]
    return [
        Measurement(msgspec.structs.replace(one.result, time=middle))
        for one, middle in zip(first, middles, strict=True)
    ]


def measure_side(side: Side, request: Request, shown: set[str]) -> Measurement:
    """What a failing case printed is shown, since its traceback is there, but only once."""
    worker, entry = side
    measurement = worker.measure(entry, request)
    has_failed = measurement.result.outcome != "ok" and not measurement.is_skipped
    if has_failed and worker.output not in {"", *shown}:
        shown.add(worker.output)
        where = f" at {worker.checkout.label}" if worker.checkout else ""
        for line in ("", f"{entry.id}{where} printed:", *worker.output.splitlines()):
            print(printable(line), file=sys.stderr)
    return measurement
