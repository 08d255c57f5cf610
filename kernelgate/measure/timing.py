"""Device time, host time and memory of a call. docs/measuring.md gives the method."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernelgate.measure.arguments import Arguments, make_arguments
from kernelgate.measure.calls import Call, bind
from kernelgate.measure.case import Case
from kernelgate.measure.tensors import repeating_factories
from kernelgate.records.schema import Rotation, Timing

# Times taken by different methods are never compared. Raise the number with any change here or to
# the copy floor that can move a time.
DEVICE_METHOD = "cuda-graph-rotating-sets/2"
INTERPRETER_METHOD = "interpreter-host-clock/1"

_LEAST_ROUNDS = 31
_WARM_UP_SECONDS = 0.05
_LEAST_CALLS = 16
_LEAST_SETS, _MOST_SETS = 4, 64
_L2_MULTIPLE = 8
# Near L2's capacity, a time depends on which physical pages the tensors got. On an H100, single
# placements of a 0.4 MB case lay 9% apart, and medians over five of them 2%.
_WARM_PLACEMENTS = 7
_STREAM_SWITCHES = 128
_HOST_TURNS = 5
_HOST_CALLS_IN_TURN = 41  # few enough that the launch queue never fills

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


def place_arguments(
    case: Case, bytes_moved: int, device: torch.device
) -> tuple[Rotation, Placements]:
    rotation = plan_rotation(bytes_moved, torch.cuda.get_device_properties(device).L2_cache_size)
    torch.cuda.empty_cache()  # what checking and earlier cases left
    factories = repeating_factories(device)
    return rotation, allocate(lambda: make_arguments(case, next(factories)), rotation)


def device_times(
    function: Callable[..., Any], placements: Placements, calls: int, inspect: Inspect | None = None
) -> list[float]:
    """Seconds per call in each replay of CUDA graphs that cycle through a placement's sets."""
    share = 1 / len(placements)
    return [
        sample
        for sets in placements
        for sample in _replays(
            function, sets, calls, share, inspect if sets is placements[-1] else None
        )
    ]


def _replays(
    function: Callable[..., Any],
    sets: Sequence[Arguments],
    calls: int,
    share: float,
    inspect: Inspect | None,
) -> list[float]:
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

    warm_until = time.perf_counter() + _WARM_UP_SECONDS * share
    while time.perf_counter() < warm_until:
        replay()
    _settle_driver()
    samples = [replay() for _ in range(math.ceil(_LEAST_ROUNDS * share))]
    if inspect:
        inspect(replay, sets, results)
    return samples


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


def _settle_driver() -> None:
    """Reach the state in which a working process is, whatever ran just before.

    Once launches have switched streams about a dozen times, which capturing a few graphs brings
    about, every launch in every graph takes 0.18 to 0.36 µs longer. That lasts until another
    process has used the card, and now and then ends by itself (H100, driver 580).
    """
    lanes = [(torch.cuda.Stream(), torch.zeros(1, device="cuda")) for _ in range(2)]
    torch.cuda.synchronize()
    for _ in range(_STREAM_SWITCHES // 2):
        for stream, value in lanes:
            with torch.cuda.stream(stream):
                value.neg_()
    torch.cuda.synchronize()


def host_times(function: Callable[..., Any], arguments: Arguments, rounds: int) -> list[float]:
    """Seconds until each call returns. On a GPU that is the cost of launching, not of running."""
    samples = []
    for _ in range(rounds):
        call = bind(function, arguments)
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return samples


def host_costs(
    function: Callable[..., Any], arguments: Arguments, device: torch.device
) -> tuple[float, float]:
    """The median µs of a call, and of `torch.add(out=)`. They take turns: a host's pace varies."""
    first, second, out = torch.zeros(3, 1024, device=device)
    add = functools.partial(torch.add, first, second)
    own, added = [], []
    for _ in range(_HOST_TURNS):
        torch.cuda.synchronize(device)
        added += host_times(add, {"out": out}, _HOST_CALLS_IN_TURN)
        own += host_times(function, arguments, _HOST_CALLS_IN_TURN)
    return summarise(own).median_us, summarise(added).median_us


def peak_bytes(function: Callable[..., Any], arguments: Arguments, on: torch.device) -> int | None:
    """The most that a call holds at once, beyond its arguments. `None` with another allocator."""
    call = bind(function, arguments)
    torch.cuda.reset_peak_memory_stats(on)
    # As requested, since the sizes of the blocks that it gets depend on what ran before.
    before = torch.cuda.memory_stats(on).get("requested_bytes.all.current")
    call()
    return torch.cuda.memory_stats(on)["requested_bytes.all.peak"] - before if before else None


def summarise(seconds: Sequence[float]) -> Timing:
    first, median, third = statistics.quantiles(seconds, n=4, method="inclusive")
    return Timing(
        median_us=round(median * 1e6, 4),
        iqr_us=round((third - first) * 1e6, 4),
        min_us=round(min(seconds) * 1e6, 4),
        rounds=len(seconds),
    )
