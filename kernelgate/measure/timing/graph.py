"""Device time from CUDA graphs that rotate through sets of arguments. See docs/measuring.md."""

import math
import operator
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from kernelgate.card_lock import Use
from kernelgate.measure.cases.arguments import Arguments
from kernelgate.measure.cases.calls import Call, bind
from kernelgate.measure.timing import turns
from kernelgate.measure.timing.driver_state import process_canary, settle_driver
from kernelgate.records.schema import Rotation, Timing

_LEAST_CALLS = 16
_LEAST_SETS, _MOST_SETS = 4, 64
_L2_MULTIPLE = 8
# Near L2's capacity, a time depends on which physical pages the tensors got. On an H100, single
# placements of a 0.4 MB case lay 9% apart, and medians over five of them 2%.
_WARM_PLACEMENTS = 7
_IDLE_PER_BUSY = 9
_LONG_REPLAY_SECONDS = 0.005
_LEAST_PACED_ROUNDS = 3  # of a placement


class Effort(NamedTuple):
    warm_up_seconds: float
    rounds: int
    paced_seconds: float  # after so long, fewer paced rounds will do

    def share(self, parts: int) -> "Effort":
        rounds = math.ceil(self.rounds / parts)
        return Effort(self.warm_up_seconds / parts, rounds, self.paced_seconds / parts)


FULL, BRIEF = Effort(0.05, 31, 1.0), Effort(0.005, 9, 0.2)

_Result = TypeVar("_Result")
_Graph = tuple[Callable[[], float], list[Any]]  # a function that replays it, and its calls' results
Placements = Sequence[Sequence[Arguments]]
# Once the last graph is timed, gets a function that replays it, its sets, and its calls' results.
Inspect = Callable[[Callable[[], object], Sequence[Arguments], Sequence[Any]], None]


def plan_rotation(bytes_moved: int, l2_bytes: int) -> Rotation:
    """Enough sets of tensors that each is long gone from L2 when its turn comes again."""
    sets = min(max(math.ceil(_L2_MULTIPLE * l2_bytes / bytes_moved), _LEAST_SETS), _MOST_SETS)
    calls = sets * math.ceil(_LEAST_CALLS / sets)
    warm = sets * bytes_moved < 2 * l2_bytes
    return Rotation(sets=sets, calls=calls, warm=warm, placements=_WARM_PLACEMENTS if warm else 1)


def allocate(make_set: Callable[[], Arguments], rotation: Rotation) -> Placements:
    return [[make_set() for _ in range(rotation.sets)] for _ in range(rotation.placements)]


def device_times(
    function: Callable[..., Any],
    placements: Placements,
    calls: int,
    inspect: Inspect | None = None,
    effort: Effort = FULL,
    is_paced: bool = False,
) -> list[float]:
    """Seconds per call in each replay of CUDA graphs that cycle through a placement's sets."""
    graphs: Iterable[_Graph] = (_capture(function, sets, calls) for sets in placements)
    if turns.has_joined():  # so that others wait only for the replays
        graphs = list(graphs)
    samples, left = [], iter(graphs)
    with turns.using(Use.ALONE):
        for sets in placements:
            replay, results = next(left)
            samples += _rounds(replay, effort.share(len(placements)), is_paced)
            if inspect and sets is placements[-1]:
                inspect(replay, sets, results)
            del replay, results  # before the next graph allocates its own
    return samples


def _capture(function: Callable[..., Any], sets: Sequence[Arguments], calls: int) -> _Graph:
    # The events are nodes of the graph, so nothing that the host does can fall between them.
    start, end = (torch.cuda.Event(enable_timing=True, external=True) for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=prepared_stream(function, sets[0])):
        # What a call needs done first is replayed too, before the first event.
        prepared = prepare_calls(function, sets, calls)
        start.record()
        # Results stay alive, or the allocator would give every call the same, cached, address.
        results = [call() for call in prepared]
        end.record()

    def replay() -> float:
        graph.replay()
        torch.cuda.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / calls

    return replay, results


def _rounds(replay: Callable[[], float], effort: Effort, is_paced: bool) -> list[float]:
    def rounds_of(one: Callable[[], float]) -> list[float]:
        return paced_rounds(one, effort) if is_paced else [one() for _ in range(effort.rounds)]

    def newly_settled(is_short: bool = True) -> float:
        settle_driver()
        if is_short and not is_paced:
            replay()  # the first replay after a pause is slower, by microseconds
        return replay()

    canary, replays = process_canary(), 0
    warm_until = time.perf_counter() + effort.warm_up_seconds
    while time.perf_counter() < warm_until:
        (paced if is_paced else operator.call)(replay)
        replays += 1
    if turns.has_joined() and effort.warm_up_seconds >= replays * _LONG_REPLAY_SECONDS:
        # Beside other processes the state seldom lasts so long, and all would be timed again.
        return rounds_of(lambda: newly_settled(is_short=False))
    settle_driver()
    samples = rounds_of(replay)
    return samples if canary.is_settled() else rounds_of(newly_settled)


def paced(work: Callable[[], _Result]) -> _Result:
    """Do work that waits for the card, and then rest, to stay below the power cap."""
    start = time.perf_counter()
    result = work()
    time.sleep(_IDLE_PER_BUSY * (time.perf_counter() - start))
    return result


def paced_rounds(work: Callable[[], _Result], effort: Effort) -> list[_Result]:
    until, results = time.perf_counter() + effort.paced_seconds, []
    for done in range(effort.rounds):
        if done >= max(effort.rounds // 4, _LEAST_PACED_ROUNDS) and time.perf_counter() > until:
            break
        results.append(paced(work))
    return results


def prepare_calls(
    function: Callable[..., Any], sets: Sequence[Arguments], calls: int
) -> list[Call]:
    return [bind(function, sets[call % len(sets)]) for call in range(calls)]


def prepared_stream(function: Callable[..., Any], arguments: Arguments) -> torch.cuda.Stream:
    """One to capture on, where a first call has done the compiling and set-up that cannot be."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        bind(function, arguments)()
    return stream


def summarise(seconds: Sequence[float]) -> Timing:
    first, median, third = statistics.quantiles(seconds, n=4, method="inclusive")
    return Timing(
        median_us=round(median * 1e6, 4),
        iqr_us=round((third - first) * 1e6, 4),
        min_us=round(min(seconds) * 1e6, 4),
        rounds=len(seconds),
    )
