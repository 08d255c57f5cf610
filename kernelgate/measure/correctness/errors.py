"""Error figures for one output."""

import math

import torch
from torch import Tensor

from kernelgate.measure.cases.case import Tolerance
from kernelgate.measure.correctness.digests import start_digest
from kernelgate.measure.correctness.elements import (
    count_numbers,
    count_outside,
    difference,
    find_masks,
    largest_size,
    numbers_of,
    pieces_of,
)
from kernelgate.measure.correctness.error_sums import ErrorSums, Largest
from kernelgate.measure.correctness.misses import largest_error
from kernelgate.records.schema import Miss, Precision, QuantisationError


def measure_precision(
    actual: Tensor, reference: Tensor, truth: Tensor, tolerance: Tolerance
) -> Precision:
    """Hold `actual` against the rounding reference for tolerance, and against float64 for error.

    The figures leave out elements where either reference is NaN or infinite, which includes what
    is left unwritten, and masks that the kernel has right.
    """
    digest = start_digest(actual)
    least_mask, top = find_masks(lambda most: largest_size(reference, most, beside=truth))
    own, eager, largest = ErrorSums(), ErrorSums(), Largest(count_numbers(actual))
    masked = flushed = 0
    for pieces in pieces_of(actual, reference, truth):
        ours, theirs, exact = map(numbers_of, pieces)
        counted = theirs.isfinite() & exact.isfinite()
        error = _size_of(difference(pieces[0], pieces[2]))
        if least_mask < math.inf:
            # A mask would outweigh all else, so one that differs counts at the others' size.
            is_mask = counted & (theirs.abs() > least_mask)
            scale = torch.where(is_mask, top / theirs.abs(), 1)
            masked, counted = masked + int(is_mask.sum()), counted & (~is_mask | (ours != theirs))
            exact = torch.where(is_mask, theirs, exact)
            ours, theirs, exact = (one * scale for one in (ours, theirs, exact))
            error = _size_of(ours - exact)
        if not counted.all():
            ours, theirs, exact, error = (one[counted] for one in (ours, theirs, exact, error))
        own.add(ours, exact, error)
        eager.add(theirs, exact, (theirs - exact).abs())
        largest.add(error)
        flushed += int(((ours == 0) & (theirs != 0) & (exact != 0)).sum())
    found_atol = None
    if tolerance._finds_its_atol and tolerance.error_ratio is not None:
        # Each may be off in another direction, and the largest error varies more than the mean.
        found_atol = _figure((1 + 2 * tolerance.error_ratio) * eager.max_abs) or 0.0
    return Precision(
        dtype=str(actual.dtype).removeprefix("torch."),
        elements=own.count,
        max_abs=_figure(own.max_abs),
        mean_abs=_figure(own.mean_abs),
        std_abs=_figure(own.std_abs),
        p99_abs=_figure(largest.p99()),
        max_rel=_figure(own.max_rel),
        mean_rel=_figure(own.mean_rel),
        rel_l2=_figure(own.rel_l2),
        cosine=_figure(own.cosine, digits=15),
        eager_rel_l2=_figure(eager.rel_l2),
        rtol=tolerance.rtol,
        atol=tolerance.atol,
        outside_tolerance=count_outside(
            actual, reference, tolerance.rtol, found_atol or tolerance.atol
        ),
        found_atol=found_atol,
        other_limits={
            name: limit
            for name in ("p99", "error_ratio")
            if (limit := getattr(tolerance, name)) is not None
        },
        lost=own.lost,
        flushed=flushed,
        masked=masked,
        worst=largest_error(actual, reference, truth, eager.root_mean_square, least_mask)
        if own.max_abs
        else None,
        digest=digest.result(),
    )


def measure_quantisation(actual: Tensor, reference: Tensor, source: Tensor) -> QuantisationError:
    """Hold `actual` against the input that it quantises, where input and reference are finite."""
    sums = ErrorSums()
    for pieces in pieces_of(actual, reference, source):
        ours, theirs, original = map(numbers_of, pieces)
        counted = theirs.isfinite() & original.isfinite()
        ours, original = ours[counted], original[counted]
        sums.add(ours, original, _size_of(ours - original))
    return QuantisationError(
        max_abs=_figure(sums.max_abs),
        mean_abs=_figure(sums.mean_abs),
        rel_l2=_figure(sums.rel_l2),
        cosine=_figure(sums.cosine, digits=15),
    )


def p99_difference(actual: Tensor, reference: Tensor) -> float:
    """Give the 99th percentile of the difference, where the reference is finite."""
    largest = Largest(count_numbers(actual))
    for ours, theirs in pieces_of(actual, reference):
        largest.add(difference(ours, theirs)[numbers_of(theirs).isfinite()].abs())
    return largest.p99()


def describe_figure(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.3g}"


def describe_error(name: str, precision: Precision, worst: Miss | None) -> str:
    most, p99, mean = map(
        describe_figure, (precision.max_abs, precision.p99_abs, precision.mean_abs)
    )
    return (
        f"{name}: {precision.outside_tolerance} outside tolerance (rtol {precision.rtol:g}, atol "
        f"{precision.applied_atol:g}) among {precision.elements} elements; {worst}; error against "
        f"float64: max {most}, p99 {p99}, mean {mean}"
    )


def _size_of(differences: Tensor) -> Tensor:
    return differences.abs().nan_to_num(nan=math.inf, posinf=math.inf)


def _figure(value: float, digits: int = 6) -> float | None:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None
