"""The error figures that a run records, and what each can be held against."""

from dataclasses import dataclass
from typing import Literal

from kernelgate.records.schema import CaseResult


@dataclass(frozen=True)
class ErrorFigure:
    label: str
    unit: str
    field: str
    tolerance: Literal["rtol", "applied_atol", None] = None
    is_quantisation: bool = False

    def outputs(self, result: CaseResult) -> list[str]:
        if self.unit == "elements":  # a count that is `None` was not kept, and is not infinite
            counts = {name: getattr(one, self.field) for name, one in result.outputs.items()}
            return [name for name, count in counts.items() if count is not None]
        return list(result.quantisation_errors if self.is_quantisation else result.outputs)

    def value(self, result: CaseResult, output: str) -> float | None:
        """`None` is not finite."""
        record = (result.quantisation_errors if self.is_quantisation else result.outputs)[output]
        value: float | None = getattr(record, self.field)
        # As a distance, since a cosine of 0.999999 and one of 0.99999 look alike.
        return 1 - value if self.field == "cosine" and value is not None else value

    def tolerated(self, result: CaseResult, output: str) -> float | None:
        return getattr(result.outputs[output], self.tolerance) if self.tolerance else None

    def eager(self, result: CaseResult, output: str) -> float | None:
        has_it = self.field == "rel_l2" and not self.is_quantisation
        return result.outputs[output].eager_rel_l2 if has_it else None


_RATIO, _OWN = "ratio", "output's units"

ERROR_FIGURES = {
    "rel_l2": ErrorFigure("Relative L2 error", _RATIO, "rel_l2", "rtol"),
    "max_abs": ErrorFigure("Max absolute error", _OWN, "max_abs", "applied_atol"),
    "p99_abs": ErrorFigure("p99 absolute error", _OWN, "p99_abs", "applied_atol"),
    "mean_abs": ErrorFigure("Mean absolute error", _OWN, "mean_abs", "applied_atol"),
    "std_abs": ErrorFigure("Std. dev. of absolute error", _OWN, "std_abs", "applied_atol"),
    "max_rel": ErrorFigure("Max relative error", _RATIO, "max_rel", "rtol"),
    "mean_rel": ErrorFigure("Mean relative error", _RATIO, "mean_rel", "rtol"),
    "cosine": ErrorFigure("1 − cosine similarity", _RATIO, "cosine"),
    "outside_tolerance": ErrorFigure("Outside tolerance", "elements", "outside_tolerance"),
    "lost": ErrorFigure("Off by more than 25%", "elements", "lost"),
    "flushed": ErrorFigure("Wrongly zero", "elements", "flushed"),
} | {
    f"quantisation_{field}": ErrorFigure(f"Quantisation: {label}", unit, field, None, True)
    for field, label, unit in (
        ("rel_l2", "relative L2", _RATIO),
        ("max_abs", "max", _OWN),
        ("mean_abs", "mean", _OWN),
        ("cosine", "1 − cosine", _RATIO),
    )
}
