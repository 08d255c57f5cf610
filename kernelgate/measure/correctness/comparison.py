"""One of a kernel's outputs beside the reference's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate.measure.cases.case import Case, Misdeclared
from kernelgate.measure.cases.outputs import tolerance_of
from kernelgate.measure.correctness.elements import largest_size
from kernelgate.measure.correctness.errors import (
    describe_error,
    describe_figure,
    measure_precision,
    measure_quantisation,
    p99_difference,
)
from kernelgate.measure.correctness.misses import worst_outside
from kernelgate.records.schema import LOST_ERROR, Precision, QuantisationError


@dataclass(frozen=True)
class Comparison:
    case: Case
    name: str
    ours: Tensor
    theirs: Tensor

    @property
    def mismatch(self) -> str:
        """Say why they cannot be compared element by element, if so."""
        if (self.ours.shape, self.ours.dtype) == (self.theirs.shape, self.theirs.dtype):
            return ""
        return (
            f"{self.name}: expected {self.theirs.dtype} {tuple(self.theirs.shape)}, "
            f"got {self.ours.dtype} {tuple(self.ours.shape)}"
        )

    def precision(self, truth: Tensor) -> Precision:
        return measure_precision(self.ours, self.theirs, truth, tolerance_of(self.case, self.name))

    def quantisation_error(self, source: Tensor) -> QuantisationError:
        if source.shape != self.ours.shape:
            origin = self.case.quantised_from[self.name]
            raise Misdeclared(
                f"{self.name}: expected the shape of {getattr(origin, '__name__', origin)}, which "
                f"it quantises, {tuple(source.shape)}, got {tuple(self.ours.shape)}"
            )
        return measure_quantisation(self.ours, self.theirs, source)

    def refuse_empty_tolerance(self, precision: Precision) -> None:
        """One that zeros would meet. It may, if the true values are zero but for rounding."""
        tolerance, largest = tolerance_of(self.case, self.name), largest_size(self.theirs)
        noise = precision.eager_rel_l2
        if noise is None or noise > LOST_ERROR or not largest:
            return
        is_limited = (
            largest > tolerance.atol + tolerance.rtol * largest
            or (tolerance.error_ratio is not None and tolerance.error_ratio * noise < 1)
            or (
                tolerance.p99 is not None
                and p99_difference(torch.zeros_like(self.theirs), self.theirs) > tolerance.p99
            )
        )
        if not is_limited:
            raise Misdeclared(
                f"{self.name}: zeros would pass with rtol {tolerance.rtol:g} and atol "
                f"{tolerance.atol:g}, since its largest value is {largest:.3g}. Give it a "
                f"tolerance that suits its values, such as rtol=0.02 and atol={largest / 100:.1g}"
            )

    def problems(self, precision: Precision | None) -> list[str]:
        if precision is None:
            return [self.mismatch]
        name, tolerance = self.name, tolerance_of(self.case, self.name)
        if precision.outside_tolerance:
            worst = worst_outside(self.ours, self.theirs, tolerance.rtol, precision.applied_atol)
            return [describe_error(name, precision, worst)]
        where = f"; {precision.worst}" if precision.worst else ""
        most = tolerance.p99
        if most is not None and (p99 := p99_difference(self.ours, self.theirs)) > most:
            return [
                f"{name}: the p99 error against the reference is {p99:g}, above {most:g}{where}"
            ]
        ratio, ours, theirs = tolerance.error_ratio, precision.rel_l2, precision.eager_rel_l2
        if ratio is None or (ours is not None and theirs is not None and ours <= ratio * theirs):
            return []
        return [
            f"{name}: expected a relative L2 error against float64 of at most {ratio:g} times the "
            f"reference's {describe_figure(theirs)}, got {describe_figure(ours)}{where}"
        ]
