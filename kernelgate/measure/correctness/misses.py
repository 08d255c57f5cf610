"""Where an output is off: its worst element, and any pattern among the elements that are off."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from kernelgate.measure.correctness.elements import (
    difference,
    is_outside,
    numbers_of,
    pieces_of,
)
from kernelgate.records.schema import Miss

# A pattern is named if elements that lie at random would show it less often than this.
_CHANCE = 0.002
_USUAL_ERRORS = 4.0  # an error that is so many times the reference's usual one stands out
_MOST_PLACES = 2**20  # that are kept, to find a stride among them

# From matching pieces: how far off each number is, and which ones are off enough to count.
_Rule = Callable[..., tuple[Tensor, Tensor]]


def worst_outside(actual: Tensor, reference: Tensor, rtol: float, atol: float) -> Miss | None:
    """Find the element that is furthest outside the tolerance."""

    def rule(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
        outside = is_outside(ours, theirs, rtol, atol)
        return _distance(ours, theirs).where(outside, 0), outside

    return _worst(rule, "those outside tolerance", actual, reference)


def largest_error(
    actual: Tensor, reference: Tensor, truth: Tensor, usual_error: float, least_mask: float
) -> Miss | None:
    """Find the element that is furthest from float64. `usual_error` is the reference's."""
    is_rounded = actual.is_floating_point() or actual.is_complex()
    step = torch.finfo(actual.dtype).eps if is_rounded else 0

    def rule(ours: Tensor, exact: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
        size = numbers_of(exact).abs()
        counted = size.isfinite() & (numbers_of(theirs).abs() < least_mask)
        error = _distance(ours, exact).where(counted, 0)
        return error, error > step * size + _USUAL_ERRORS * usual_error

    return _worst(rule, "the errors that stand out", actual, truth, reference)


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return difference(first, second).abs().nan_to_num(nan=math.inf, posinf=math.inf)


def _worst(rule: _Rule, those: str, actual: Tensor, *others: Tensor) -> Miss | None:
    spread, parts = _Spread(actual.shape), 2 if actual.is_complex() else 1
    most, place, start = 0.0, 0, 0
    for pieces in pieces_of(actual, *others) if actual.numel() else ():
        distances, is_off = rule(*pieces)
        if (largest := float(distances.max())) > most:
            most, place = largest, start + int(distances.argmax()) // parts
        if (places := is_off.nonzero().flatten()).numel():
            spread.add(start + places // parts, numbers_of(pieces[0])[places])
        start += pieces[0].numel()
    if not most:
        return None
    index = tuple(map(int, np.unravel_index(place, actual.shape)))
    expected, got = _told_apart(*(one.detach()[index].item() for one in (others[0], actual)))
    return Miss(index, expected, got, spread.describe(those))


def _told_apart(first: complex, second: complex) -> tuple[str, str]:
    """Write two numbers with the fewest digits, from six on, that show how they differ."""
    if isinstance(first, int):
        return str(first), str(second)
    digits = next((n for n in range(4, 16) if f"{first:.{n}g}" != f"{second:.{n}g}"), 15) + 2
    return f"{first:.{digits}g}", f"{second:.{digits}g}"


class _Spread:
    """Where the elements that are off lie along each axis, and what their values share."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._shape, self._count = shape, 0
        self._values = {"NaN": True, "infinite": True, "zero": True}
        self._seen: list[set[int]] = [set() for _ in shape]

    def add(self, places: Tensor, values: Tensor) -> None:
        self._count += len(places)
        for name, has_it in zip(
            self._values, (values.isnan(), values.isinf(), values == 0), strict=True
        ):
            self._values[name] &= bool(has_it.all())
        for seen, size in zip(reversed(self._seen), reversed(self._shape), strict=True):
            # The first few are enough to show a stride, and the last one shows the range.
            indices, places = (places % size).unique(), places // size
            seen.update(indices[: max(_MOST_PLACES - len(seen), 0)].tolist(), indices[-1:].tolist())

    def describe(self, those: str) -> str:
        if self._count < 2:
            return ""
        facts = [f"all {name}" for name, has_it in self._values.items() if has_it]
        if places := [text for axis in range(len(self._shape)) for text in self._along(axis)]:
            facts.append(f"only in {', '.join(places)}")
        return f"{those} are {' and '.join(facts)}" if facts else ""

    def _along(self, axis: int) -> Iterator[str]:
        seen, size = self._seen[axis], self._shape[axis]
        first, last = min(seen), max(seen)
        unit, units, of = self._names(axis)
        # Any first element lies somewhere, so it is no evidence.
        if ((last - first + 1) / size) ** (self._count - 1) < _CHANCE and _is_tight(seen, size):
            if last == size - 1:
                yield f"the last {unit if first == last else f'{size - first} {units}'}{of}"
            else:
                yield f"{unit} {first}{of}" if first == last else f"{units} {first} to {last}{of}"
        stride = math.gcd(*(one - first for one in seen))
        if stride > 1 and stride ** (2 - len(seen)) < _CHANCE:
            yield f"{units} {first}, {first + stride}, {first + 2 * stride} and so on{of}"

    def _names(self, axis: int) -> tuple[str, str, str]:
        match len(self._shape), axis:
            case 1, _:
                return "element", "elements", ""
            case 2, 0:
                return "row", "rows", ""
            case 2, 1:
                return "column", "columns", ""
        return "index", "indices", f" of axis {axis}"


def _is_tight(seen: set[int], size: int) -> bool:
    """Whether the range leaves out more than the gaps in it would, as between every 128th."""
    span = max(seen) - min(seen) + 1
    return size - span > 2 * (span / len(seen) - 1)
