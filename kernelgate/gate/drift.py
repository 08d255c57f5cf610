"""Has an output's error against float64 grown? See docs/gate.md."""

import math

from kernelgate.gate.comparability import Conditions, why_incomparable
from kernelgate.records.schema import CaseResult, Precision, Run

# Rounding n values in another order moves their mean error by about 1/√n. Allow four times that.
_ERROR_SCATTER = 4.0
_MAX_ERROR_FACTOR = 3.0


def outputs_with_other_bits(where: Run, now: CaseResult, before: CaseResult) -> list[str]:
    """Of two results on one kind of card. Other inputs give other bits, which is no news."""
    if why_incomparable(Conditions.of_error(where, now), Conditions.of_error(where, before)):
        return []
    return [name for name, one in now.outputs.items() if one.digest != before.outputs[name].digest]


def describe_drift(now: Precision, before: Precision, threshold: float) -> str:
    """Empty if there is none."""
    if now.digest == before.digest:
        return ""
    growth = 1 + max(threshold, _ERROR_SCATTER / math.sqrt(max(now.elements, 1)))
    for label, error, accepted_error, factor in (
        ("relative L2 error", now.rel_l2, before.rel_l2, growth),
        ("mean error", now.mean_abs, before.mean_abs, growth),
        ("max error", now.max_abs, before.max_abs, max(growth, _MAX_ERROR_FACTOR)),
    ):
        if accepted_error is None:
            continue
        if error is None:
            return f"{label} is no longer finite"
        if error > accepted_error * factor:
            return f"{label} grew from {accepted_error:.3g} to {error:.3g}"
    return ""
