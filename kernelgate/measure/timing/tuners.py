"""Choosing in the place of Triton's autotuners, whose own choice differs from run to run."""

import hashlib
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from kernelgate.measure import internals
from kernelgate.measure.environment import cache_bytes, is_capturing
from kernelgate.measure.identity.autotuning import (
    describe_configuration,
    describe_key,
    unfit_errors,
)
from kernelgate.measure.identity.own_source import own_source_digest
from kernelgate.records.schema import Tuning

_ROUNDS = 15
_L2_MULTIPLE = 4
_SPIN_CYCLES = 500_000  # a quarter of a millisecond, in which the host queues the launch
_TIE = 0.01  # within which the earlier choice stays, since another may round differently

_Launch = Callable[[], object]


class Tuners:
    """Answers an autotuner when it meets a new key. Later launches cost what they always do."""

    def __init__(self, device: torch.device) -> None:
        self.is_choosing = False  # what is launched meanwhile is no work of the case's
        self._device = device
        self._earlier: Sequence[Tuning] = ()
        self._made: dict[tuple[Any, str], Tuning] = {}  # by tuner and key
        self._before_this_case: dict[Tuning, None] = {}

    def installed(self) -> internals.Patch:
        return internals.answering_autotuners(self._time_of)

    @contextmanager
    def following(self, earlier: Sequence[Tuning]) -> Iterator[list[Tuning]]:
        """Choose anew for one case. On leaving, the list holds the choices."""
        self._before_this_case |= dict.fromkeys(self._made.values())
        for tuner, _ in self._made:
            tuner.cache.clear()
        self._earlier, self._made, chosen = earlier, {}, list[Tuning]()
        yield chosen
        chosen += self._made.values()

    def _time_of(self, bench: Any, tuner: Any, /, *values: Any, config: Any, **options: Any) -> Any:
        key = describe_key(tuner, options)
        if (tuner, key) not in self._made:

            def launch_of(configuration: Any) -> _Launch:
                return internals.trial_launch(bench, tuner, values, options, configuration)

            self._made[tuner, key] = self._choose(tuner, key, options, launch_of)
        is_chosen = describe_configuration(config) == self._made[tuner, key].configuration
        return [0.0 if is_chosen else math.inf] * 3  # the median, and two other quantiles

    def _choose(
        self, tuner: Any, key: str, options: dict[str, Any], launch_of: Callable[[Any], _Launch]
    ) -> Tuning:
        candidates = {describe_configuration(one): one for one in tuner.prune_configs(options)}
        kernel, digest = tuner.base_fn.__name__, _digest_of(tuner)
        # Nothing can be timed during a capture, for which a fixture may have warmed the kernel up.
        warmed_up = self._before_this_case if is_capturing(self._device) else {}
        earlier = [
            one
            for one in (*self._earlier, *warmed_up)
            if (one.kernel, one.key) == (kernel, key) and one.configuration in candidates
        ]
        chosen = next((one.configuration for one in earlier if one.digest == digest), None)
        if chosen is None:
            self.is_choosing = True
            try:
                times = seconds_of({x: launch_of(candidates[x]) for x in candidates}, self._device)
            finally:
                self.is_choosing = False
            fastest = min(times, key=times.__getitem__)
            ties = (x.configuration for x in earlier)
            chosen = next((x for x in ties if times[x] <= (1 + _TIE) * times[fastest]), fastest)
        return Tuning(kernel, key, digest, chosen)


def seconds_of(launches: dict[str, _Launch], device: torch.device) -> dict[str, float]:
    """Time them in turn, with L2 flushed and without the host's cost. The unfit take for ever.

    A trace would keep this process from timing graphs, and a tuner's hooks may not be captured.
    """
    if device.type != "cuda":
        return dict.fromkeys(launches, 0.0)
    samples: dict[str, list[float]] = {}
    for name, launch in launches.items():
        with suppress(*unfit_errors()):
            launch()  # which compiles
            samples[name] = []
    ballast = torch.zeros(_L2_MULTIPLE * cache_bytes(device), dtype=torch.uint8, device=device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for name in _ROUNDS * list(samples):
        ballast.view(torch.int64).sum()
        torch.cuda._sleep(_SPIN_CYCLES)
        start.record()
        launches[name]()
        end.record()
        end.synchronize()
        samples[name].append(start.elapsed_time(end) / 1e3)
    return {name: statistics.median(samples.get(name, [math.inf])) for name in launches}


def _digest_of(tuner: Any) -> str:
    """With the compiler's release, under which another configuration may fit or be the fastest."""
    import triton

    configurations = sorted(map(describe_configuration, tuner.configs))
    # Only a trial shows what goes wrong if a tensor is no longer restored.
    settings = [sorted(one) for one in (tuner.keys, tuner.reset_to_zero, tuner.restore_value)]
    parts = own_source_digest(tuner.base_fn), configurations, settings, triton.__version__
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
