"""Error figures for one output."""

import hashlib
import math

import torch
from torch import Tensor

from kernelgate.measure.case import Tolerance
from kernelgate.records.schema import Precision, QuantisationError

_DIGEST_PIECE_BYTES = 4 * 2**20  # small enough for the host to reuse one buffer


def measure_precision(
    actual: Tensor, reference: Tensor, truth: Tensor, tolerance: Tolerance
) -> Precision:
    """Hold `actual` against the rounding reference for tolerance, and against float64 for error.

    Where the reference is NaN or infinite, which includes what it leaves unwritten, `actual` must
    be the same. Those elements take no part in the figures.
    """
    ours, theirs, exact = (
        tensor.detach().double().flatten() for tensor in (actual, reference, truth)
    )
    inside = torch.isclose(ours, theirs, tolerance.rtol, tolerance.atol, equal_nan=True)
    counted = theirs.isfinite()
    ours, theirs, exact = ours[counted], theirs[counted], exact[counted]
    elements = ours.numel()
    if elements == 0:
        ours = theirs = exact = torch.zeros(1, dtype=torch.float64)

    error = _absolute_error(ours, exact)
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
        rel_l2=_relative_l2(ours, exact),
        cosine=_cosine(ours, exact),
        eager_rel_l2=_relative_l2(theirs, exact),
        rtol=tolerance.rtol,
        atol=tolerance.atol,
        outside_tolerance=int((~inside).sum()),
        digest=digest_of(actual),
    )


def measure_quantisation(actual: Tensor, reference: Tensor, source: Tensor) -> QuantisationError:
    """Hold `actual` against the input that it quantises, where input and reference are finite."""
    counted = reference.isfinite() & source.isfinite()
    ours, original = (tensor.detach().double()[counted] for tensor in (actual, source))
    if ours.numel() == 0:
        ours = original = torch.zeros(1, dtype=torch.float64)
    error = _absolute_error(ours, original)
    return QuantisationError(
        max_abs=_figure(error.max()),
        mean_abs=_figure(error.mean()),
        rel_l2=_relative_l2(ours, original),
        cosine=_cosine(ours, original),
    )


def p99_difference(actual: Tensor, reference: Tensor) -> float:
    """Over the elements where the reference is finite, like every other figure."""
    difference = (actual.detach().double() - reference.detach().double())[reference.isfinite()]
    return _p99(difference.abs()).item() if difference.numel() else 0.0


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


def bytes_of(tensor: Tensor) -> Tensor:
    """A copy, on the tensor's device."""
    dense = torch.empty(tensor.numel(), dtype=tensor.dtype, device=tensor.device)
    dense.view(tensor.shape).copy_(tensor.detach())
    return dense.view(torch.uint8)


def _absolute_error(values: Tensor, exact: Tensor) -> Tensor:
    return (values - exact).abs().nan_to_num(nan=math.inf, posinf=math.inf)


def _cosine(values: Tensor, exact: Tensor) -> float | None:
    cosine = (values.dot(exact) / (values.norm() * exact.norm())).clamp(-1, 1)
    return 1.0 if values.equal(exact) else _figure(cosine, digits=15)


def _p99(errors: Tensor) -> Tensor:
    return errors.topk(errors.numel() // 100 + 1, sorted=False).values.min()


def _relative_l2(values: Tensor, exact: Tensor) -> float | None:
    return 0.0 if values.equal(exact) else _figure((values - exact).norm() / exact.norm())


def _figure(value: Tensor, digits: int = 6) -> float | None:
    return float(f"{value.item():.{digits}g}") if value.isfinite() else None
