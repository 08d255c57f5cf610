"""Has an output's error against float64 grown? See docs/gate.md."""

import math
from typing import NamedTuple

from kernelgate.gate.comparability import Conditions, why_incomparable
from kernelgate.gate.reasons import Reason, Why
from kernelgate.records.schema import LOST_ERROR, STRAY_ZEROS, CaseResult, Precision, Run

# Rounding n values in another order moves the logarithm of their mean error by about 1/√n. Allow
# four times that.
_ERROR_SCATTER = 4.0
_MOST_GROWTH = 19.0  # which bounds that for one or two elements
_MAX_ERROR_FACTOR = 3.0
_SPREADS = 8.0  # two draws differ by 1.4 of them, and a spread is known only roughly
# The gap between 1 and the next number.
_STEPS = {"float64": 2**-52, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}
_STEPS |= {"complex128": _STEPS["float64"], "complex64": _STEPS["float32"]}
# An output of few elements can be exact by luck, so errors of a few such steps are no evidence.
_FEW_ELEMENTS = 32
_IDLE_STEPS, _USUAL_STEPS = 4.0, 0.25
# What another order does to a result. Those of 16 bits are summed in 32, so few of them move, and
# one early rounding would move them by a third of a step.
_REORDERED_STEPS = {"bfloat16": 1 / 16, "float16": 1 / 16, "float32": 2.0, "float64": 2.0}
REL_L2 = "relative L2 error"


class Drift(NamedTuple):
    """The first figure of an output that has grown too much."""

    figure: str
    before: float
    now: float | None  # None is not finite

    @property
    def factor(self) -> float:
        return self.now / self.before if self.before and self.now is not None else math.inf


def outputs_with_other_bits(where: Run, now: CaseResult, before: CaseResult) -> list[str]:
    """Name the outputs whose bits changed on one kind of card, with the same inputs."""
    if why_incomparable(Conditions.of_error(where, now), Conditions.of_error(where, before)):
        return []
    return [name for name, one in now.outputs.items() if one.digest != before.outputs[name].digest]


def allowed_growth(now: Precision, before: Precision, threshold: float) -> float:
    """Give the share by which the relative L2 error and the mean error may grow."""
    scatter = math.expm1(_ERROR_SCATTER / math.sqrt(max(_erring_elements(now, before), 1)))
    return max(threshold, min(scatter, _MOST_GROWTH))


def _erring_elements(now: Precision, before: Precision) -> float:
    """A quantised output is exact but for a few near ties, and another order tips others."""
    if now.p99_abs == before.p99_abs == 0 and before.mean_abs and before.std_abs:
        return before.elements / (1 + (before.std_abs / before.mean_abs) ** 2)  # (Σ|e|)² / Σe²
    return now.elements


def find_drift(now: Precision, before: Precision, threshold: float) -> Drift | None:
    if now.digest == before.digest or _is_rounding(now, before, threshold):
        return None
    if _is_within_spread(now, before):
        return None
    if _is_the_references_rounding(now, before):
        return _lost_values(now, before)
    growth = 1 + allowed_growth(now, before, threshold)
    for label, error, accepted_error, factor in (
        (REL_L2, now.rel_l2, before.rel_l2, growth),
        ("mean error", now.mean_abs, before.mean_abs, growth),
        ("max error", now.max_abs, before.max_abs, max(growth, _MAX_ERROR_FACTOR)),
    ):
        if accepted_error is not None and (error is None or error > accepted_error * factor):
            return Drift(label, accepted_error, error)
    return _lost_values(now, before)


def why_drift(name: str, now: Precision, drift: Drift) -> list[Reason]:
    where = [Why.WORST_ELEMENT(worst=now.worst)] if now.worst else []
    return [Why.DRIFT(output=name, drift=drift), *where]


def drifts_of(where: Run, now: CaseResult, before: CaseResult, threshold: float) -> list[Reason]:
    """Judge only the errors of two results from one kind of card."""
    return [
        reason
        for name in outputs_with_other_bits(where, now, before)
        if (drift := find_drift(now.outputs[name], before.outputs[name], threshold))
        for reason in why_drift(name, now.outputs[name], drift)
    ]


def why_no_drift(name: str, now: Precision, before: Precision, threshold: float) -> Reason:
    """Say why an output that has other bits has not drifted."""
    if now.rel_l2 is None or before.rel_l2 is None:
        return Why.OTHER_BITS(output=name)
    change = now.rel_l2 / before.rel_l2 - 1 if before.rel_l2 else math.inf if now.rel_l2 else 0
    allowed, why = allowed_growth(now, before, threshold), Why.OTHER_BITS_WITHIN_THRESHOLD
    if change > allowed:
        is_varying = _is_within_spread(now, before)
        why = Why.OTHER_BITS_WITHIN_SPREAD if is_varying else Why.OTHER_BITS_WITHIN_ROUNDING
    return why(output=name, before=before.rel_l2, now=now.rel_l2, change=change, allowed=allowed)


def lacking_figure(name: str, now: Precision, before: Precision, threshold: float) -> Reason | None:
    """Say why the baseline cannot judge an output's other bits, if it lacks a count for that."""
    if now.masked and before.masked is None:
        return Why.MASKS_NOT_COUNTED(output=name)
    is_unknown = before.flushed is None and not find_drift(now, before, threshold)
    if is_unknown and (now.flushed or 0) > STRAY_ZEROS:
        return Why.ZEROS_NOT_COUNTED(output=name, zeros=now.flushed)
    return None


def _is_within_spread(now: Precision, before: Precision) -> bool:
    """Use the baseline's spread if it has one, since a kernel that begins to vary has changed."""
    spread = now.spread if before.spread is None else before.spread
    if not spread or now.rel_l2 is None or before.rel_l2 is None or now.flushed:
        return False
    # The more elements, the better their errors average out.
    return now.rel_l2 <= before.rel_l2 + _SPREADS * spread / math.sqrt(max(now.elements, 1))


def _is_rounding(now: Precision, before: Precision, threshold: float) -> bool:
    if now.elements > _FEW_ELEMENTS or now.rel_l2 is None or before.rel_l2 is None or now.flushed:
        return False
    one_step = _STEPS.get(now.dtype, 0) / math.sqrt(max(now.elements, 1))  # in one element
    usual = max(_USUAL_STEPS * one_step, min(now.eager_rel_l2 or 0, 2 * one_step))
    growth = 1 + allowed_growth(now, before, threshold)
    by_luck = before.rel_l2 < usual and now.rel_l2 <= usual * growth
    return by_luck or now.rel_l2 <= _IDLE_STEPS * one_step


def _is_the_references_rounding(now: Precision, before: Precision) -> bool:
    """A rounded reference can be met exactly, and then any other order of sums misses it."""
    if not before.rounded_to or now.rel_l2 is None or before.rel_l2 is None:
        return False
    steps = max(
        _REORDERED_STEPS.get(before.rounded_to, 0), _IDLE_STEPS / math.sqrt(max(now.elements, 1))
    )
    return now.rel_l2 <= steps * _STEPS.get(before.rounded_to, 0)


def _lost_values(now: Precision, before: Precision) -> Drift | None:
    """Small values weigh nothing in the other figures, even if they are flushed to zero."""
    largest = math.inf if before.max_rel is None else before.max_rel
    # Where sums cancel, any kernel loses some by chance. Elsewhere, one is evidence.
    may_cancel = largest > LOST_ERROR / 16 or now.elements < 2 * _FEW_ELEMENTS
    lost, earlier = now.lost or 0, before.lost
    if earlier is not None and lost > earlier + may_cancel * _chance(lost, earlier):
        return Drift(f"elements that are off by more than {LOST_ERROR:.0%}", earlier, lost)
    # Only sums in 16 bits give an exact zero by chance, and then the baseline has some too.
    flushed, earlier = now.flushed or 0, before.flushed
    strays = 0 if now.flushes else STRAY_ZEROS
    if earlier is not None and flushed > earlier + (
        _chance(flushed, earlier) if earlier else strays
    ):
        return Drift("elements that are wrongly zero", earlier, flushed)
    return None


def _chance(count: int, earlier: int) -> float:
    """How far a count of rare events can grow for no reason."""
    return _ERROR_SCATTER * math.sqrt(count + earlier) + earlier / 2
