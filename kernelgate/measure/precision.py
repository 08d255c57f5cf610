"""Error figures for one output."""

import hashlib
import math

import torch
from torch import Tensor

from kernelgate.measure.case import Tolerance
from kernelgate.measure.elements import bytes_of, count_outside, difference, masks_in, numbers_of
from kernelgate.records.schema import LOST_ERROR, Precision, QuantisationError

_DIGEST_PIECE_BYTES = 4 * 2**20  # small enough for the host to reuse one buffer


def measure_precision(
    actual: Tensor, reference: Tensor, truth: Tensor, tolerance: Tolerance
) -> Precision:
    """Hold `actual` against the rounding reference for tolerance, and against float64 for error.

    The figures leave out elements where either reference is NaN or infinite, which includes what
    is left unwritten, and masks that the kernel has right.
    """
    ours, theirs, exact = map(numbers_of, (actual, reference, truth))
    counted = theirs.isfinite() & exact.isfinite()
    error = _size_of(difference(actual, truth))[counted]
    ours, theirs, exact = ours[counted], theirs[counted], exact[counted]
    masked = 0
    if ours.numel() and (found := masks_in(theirs))[0].any():
        # At its own size a mask would outweigh all else, so a differing one counts at the others'.
        is_mask, scale = found[0], torch.where(found[0], found[1] / theirs.abs(), 1)
        masked, counted = int(is_mask.sum()), ~is_mask | (ours != theirs)
        exact = torch.where(is_mask, theirs, exact)
        ours, theirs, exact = ((one * scale)[counted] for one in (ours, theirs, exact))
        error = _size_of(ours - exact)
    elements = ours.numel()
    if elements == 0:
        ours = theirs = exact = error = torch.zeros(1, dtype=torch.float64)

    # Relative to an exact zero, an error has no size; the absolute figures still hold it.
    relative = (error / exact.abs())[exact != 0] if exact.any() else torch.zeros(1)
    return Precision(
        dtype=str(actual.dtype).removeprefix("torch."),
        elements=elements,
        max_abs=_figure(error.max()),
        mean_abs=_figure(error.mean()),
        std_abs=_figure(error.std(correction=0)),
        p99_abs=_figure(_p99(error)),
        max_rel=_figure(relative.max()),
        mean_rel=_figure(relative.mean()),
        rel_l2=_figure(error.norm() / exact.norm()) if error.any() else 0.0,
        cosine=_cosine(ours, exact),
        eager_rel_l2=_relative_l2(theirs, exact),
        rtol=tolerance.rtol,
        atol=tolerance.atol,
        outside_tolerance=count_outside(actual, reference, tolerance.rtol, tolerance.atol),
        other_limits={
            name: limit
            for name in ("p99", "error_ratio")
            if (limit := getattr(tolerance, name)) is not None
        },
        lost=int(((exact != 0) & (error > exact.abs() * LOST_ERROR)).sum()),
        flushed=int(((ours == 0) & (theirs != 0) & (exact != 0)).sum()),
        masked=masked,
        digest=digest_of(actual),
    )


def measure_quantisation(actual: Tensor, reference: Tensor, source: Tensor) -> QuantisationError:
    """Hold `actual` against the input that it quantises, where input and reference are finite."""
    ours, theirs, original = map(numbers_of, (actual, reference, source))
    counted = theirs.isfinite() & original.isfinite()
    ours, original = ours[counted], original[counted]
    if ours.numel() == 0:
        ours = original = torch.zeros(1, dtype=torch.float64)
    error = _size_of(ours - original)
    return QuantisationError(
        max_abs=_figure(error.max()),
        mean_abs=_figure(error.mean()),
        rel_l2=_relative_l2(ours, original),
        cosine=_cosine(ours, original),
    )


def p99_difference(actual: Tensor, reference: Tensor) -> float:
    """Over the elements where the reference is finite, like every other figure."""
    differences = difference(actual, reference)[numbers_of(reference).isfinite()]
    return _p99(differences.abs()).item() if differences.numel() else 0.0


def describe_figure(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.3g}"


def describe_error(name: str, precision: Precision) -> str:
    most, p99, mean = map(
        describe_figure, (precision.max_abs, precision.p99_abs, precision.mean_abs)
    )
    return (
        f"{name}: {precision.outside_tolerance} outside tolerance (rtol {precision.rtol:g}, atol "
        f"{precision.atol:g}) among {precision.elements} elements; error against float64: max "
        f"{most}, p99 {p99}, mean {mean}"
    )


def digest_of(tensor: Tensor) -> str:
    digest = hashlib.sha256()
    for piece in bytes_of(tensor).split(_DIGEST_PIECE_BYTES):
        digest.update(piece.cpu().numpy().data)
    return digest.hexdigest()[:16]


def _size_of(differences: Tensor) -> Tensor:
    return differences.abs().nan_to_num(nan=math.inf, posinf=math.inf)


def _cosine(values: Tensor, exact: Tensor) -> float | None:
    cosine = (values.dot(exact) / (values.norm() * exact.norm())).clamp(-1, 1)
    return 1.0 if values.equal(exact) else _figure(cosine, digits=15)


def _p99(errors: Tensor) -> Tensor:
    return errors.topk(errors.numel() // 100 + 1, sorted=False).values.min()


def _relative_l2(values: Tensor, exact: Tensor) -> float | None:
    return 0.0 if values.equal(exact) else _figure((values - exact).norm() / exact.norm())


def _figure(value: Tensor, digits: int = 6) -> float | None:
    return float(f"{value.item():.{digits}g}") if value.isfinite() else None
