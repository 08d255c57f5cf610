"""Which commit a step in time belongs to, by what the runs record of their code and card."""

import math
import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise

from kernelgate.gate.code import package_upgrades
from kernelgate.gate.metrics import Metric
from kernelgate.gate.pairs import Pair
from kernelgate.gate.reasons import Why
from kernelgate.gate.speed import card_trouble
from kernelgate.history.change_points import LevelChange, find_steps, noise_of
from kernelgate.records.schema import CaseResult, Run

CARD, PACKAGE, TOOLCHAIN = "card", "package", "toolchain"

# How many runs on each side may contradict a step, if the code is known to have changed and if not.
_WITNESSES, _WITNESSES_OF_UNKNOWN_CODE = 3, 10
_NOISE_FACTOR = 6  # four deviations of a jump between two times
_LEAST_QUIET_JUMPS, _LEAST_JUMPS = 5, 20  # to tell the noise from
_HOST_NOISE_FACTOR = 1.5  # on the least step that one run of a host can show
_MOST_MOVE = 2  # runs, from where the search puts a step to where the code changed


def cause_of(pair: Pair, size: float, spread: float) -> str:
    """Name the cause of a step in time. `size` is a logarithm, and cards differ by `spread`."""
    causes = _known_causes(pair)
    # Hosts differ by any amount, and so does a card that is faulty.
    is_unbounded = pair.run.device.is_host or not (causes or pair.code_changed is None)
    if pair.on_another_card and (size <= math.log1p(spread) or is_unbounded):
        causes.append(CARD)
    return _name(causes, pair)


def cause_of_cost(pair: Pair, metric: Metric) -> str:
    is_the_host = metric.depends_on_the_host and pair.on_another_card
    causes = _known_causes(pair)
    # A yardstick allows for another host, as far as it goes.
    is_ruled_out = causes and metric.yardstick(pair.now)
    return _name(causes + ([CARD] if is_the_host and not is_ruled_out else []), pair)


def cause_of_error(pair: Pair) -> str:
    """Cards of one kind give the same bits, but an error also moves with its reference."""
    has_other_reference = Why.REFERENCE() in pair.declaration_changes()
    return _name(_known_causes(pair) + (["reference"] if has_other_reference else []), pair)


def _known_causes(pair: Pair) -> list[str]:
    causes = ["code"] if pair.code_changed and not pair.is_only_upgraded else []
    packages = package_upgrades(pair.now, pair.before)
    causes += [PACKAGE] if packages else []
    return causes + ([TOOLCHAIN] if pair.upgrades() != packages else [])


def _name(causes: list[str], pair: Pair) -> str:
    if pair.code_changed is None and not (pair.is_only_upgraded and pair.now.source_digest):
        return " or ".join(["code", *causes]) if causes else "probably code"
    return " or ".join(causes) or "unknown"


class TimeSeries:
    """Comparable results of one case in commit order, each with a valid time."""

    def __init__(
        self, results: Sequence[tuple[Run, CaseResult]], threshold: float, spread: float
    ) -> None:
        self._threshold, self._spread = threshold, spread
        self._times = [case.time.median_us for _, case in results if case.time]
        # By the place of the later run.
        self._pairs = {
            place: Pair(now, before, run, earlier)
            for place, ((earlier, before), (run, now)) in enumerate(pairwise(results), start=1)
        }
        self._changed = {
            place: bool(pair.upgrades()) or pair.code_changed for place, pair in self._pairs.items()
        }

    def steps(self) -> list[LevelChange]:
        """Find the steps that the records vouch for, and then those that the times alone show."""
        least = max(math.log1p(self._threshold), _NOISE_FACTOR * self._noise())
        certain = [step for place in self._pairs if (step := self._certain_step(place, least))]
        edges = [0, *(step.first_after for step in certain), len(self._times)]
        searched = [step for start, end in pairwise(edges) for step in self._search(start, end)]
        return sorted([*certain, *searched])

    def _jump(self, place: int) -> float:
        return math.log(self._times[place] / self._times[place - 1])

    def _noise(self) -> float:
        """A few commits that each tune the kernel are not noise, so they tell nothing of it."""
        quiet = [self._jump(place) for place, changed in self._changed.items() if changed is False]
        if len(quiet) >= _LEAST_QUIET_JUMPS:
            return noise_of(quiet)
        jumps = list(map(self._jump, self._pairs))
        return noise_of(jumps) if len(jumps) >= _LEAST_JUMPS else 0

    def _certain_step(self, place: int, least: float) -> LevelChange | None:
        """One that needs no second run: something changed, and no run nearby contradicts it."""
        pair, changed = self._pairs[place], self._changed[place]
        if changed is False:
            return None
        if changed is None and not pair.run.device.is_gpu:
            least *= _HOST_NOISE_FACTOR
        if abs(self._jump(place)) <= least or self._is_cards_trouble(place):
            return None
        if pair.on_another_card or not changed:
            least = max(least, math.log1p(self._spread))
        runs = _WITNESSES if changed else _WITNESSES_OF_UNKNOWN_CODE
        old, new = self._sides(place, runs, across={False, None})
        if math.log(max(min(new) / max(old), min(old) / max(new))) <= least:
            return None
        old, new = self._sides(place, runs, across={False})
        return LevelChange(place - 1, place, statistics.median(old), statistics.median(new))

    def _sides(
        self, place: int, runs: int, across: set[bool | None]
    ) -> tuple[list[float], list[float]]:
        """The times before `place` and from it on, while `_changed` stays within `across`."""
        start, end = place - 1, place + 1
        while start > max(place - runs, 0) and self._changed[start] in across:
            start -= 1
        while end < min(place + runs, len(self._times)) and self._changed[end] in across:
            end += 1
        return self._times[start:place], self._times[place:end]

    def _is_cards_trouble(self, place: int) -> bool:
        """Whether the card may have slowed the slower of the two runs."""
        pair, jump = self._pairs[place], self._jump(place)
        if jump < 0:
            assert isinstance(pair.origin, Run)
            pair = Pair(pair.before, pair.now, pair.origin, pair.run)
        return bool(card_trouble(pair, math.expm1(abs(jump)), self._threshold))

    def _search(self, start: int, end: int) -> Iterator[LevelChange]:
        for step in find_steps(self._times[start:end], self._threshold):
            last, first = start + step.last_before, start + step.first_after
            half = math.log(step.after / step.before) / 2
            nearby = range(max(last + 1 - _MOST_MOVE, start + 1), min(first + _MOST_MOVE + 1, end))
            # Noise can put a step a run or two from the change that has most of it.
            if places := [x for x in nearby if self._changed[x] and self._jump(x) / half > 1]:
                first = min(places, key=lambda place: abs(place - first))
                last = first - 1
            yield LevelChange(last, first, step.before, step.after)
