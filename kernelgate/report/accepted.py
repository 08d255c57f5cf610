"""What `accept` did with each case, with the figures before and after."""

from collections.abc import Iterator, Sequence

from kernelgate.console import print_line
from kernelgate.gate.accept import Move
from kernelgate.gate.judgement import Verdict
from kernelgate.gate.limits import set_threshold
from kernelgate.gate.metrics import COSTS
from kernelgate.gate.speed import is_noisy, time_threshold
from kernelgate.records.schema import Device
from kernelgate.report.sentences import words
from kernelgate.report.units import describe_step
from kernelgate.report.wording import UNCHECKED
from kernelgate.settings import Settings

_HELD = "not taken"


def print_moves(moves: Sequence[Move], device: Device, settings: Settings) -> None:
    descriptions = [_describe(move, device) for move in moves]
    for move, description in zip(moves, descriptions, strict=True):
        print_line(f"{move.case.id}: {description}")
    if any(_HELD in description for description in descriptions):
        print_line(
            "A time or an error that passed is taken only if its code changed and it is no worse, "
            "so that small losses add up. To take it anyway, name its case with --case."
        )
    timed = [(move, move.after) for move in moves if move.after and move.takes_time]
    _warn(
        "the baseline now has times that the card may have slowed",
        [
            f"{move.case.id}: {words(*move.case.speed.reasons)}"
            for move, _ in timed
            if move.case.speed and move.case.speed.verdict is Verdict.NOT_COMPARABLE
        ],
        # No refusal, since a slower card may be the one to gate on from now on.
        "They would hide a slowdown as large. Unless the card will stay this slow, restore the "
        "baseline and measure again.",
    )
    _warn(
        "the baseline now has noisy times, which widen their thresholds",
        [
            f"{after.id}: from {set_threshold(after, device, settings):.0%} to "
            f"{time_threshold(after, device, settings):.1%}"
            for _, after in timed
            if is_noisy(after, device, settings)
        ],
        "Measure again on a quiet machine, and accept those cases with --case.",
    )


def _describe(move: Move, device: Device) -> str:
    if move.measured is None:
        return "dropped"
    lead = "kept" if move.after is move.before else f"accepted ({move.case.verdict})"
    figures = [_time(move, device), *_costs(move), *_errors(move)]
    if move.before and move.before.file != move.measured.file:
        figures.append(f"now in {move.measured.file}")
    return "; ".join([lead, *(list(filter(None, figures)) or ["its figures are the same"])])


def _time(move: Move, device: Device) -> str:
    now, before = (one.time if one else None for one in (move.measured, move.before))
    if device.is_interpreter or now is None:
        return ""
    if not (before and before.median_us):
        return f"{now.median_us:.2f} µs"
    step = describe_step(before.median_us, now.median_us)
    held = "" if move.takes_time else f", {_HELD}"
    return f"{step} ({now.median_us / before.median_us - 1:+z.1%}{held})"


def _costs(move: Move) -> Iterator[str]:
    """Describe only the costs that moved, since a host's cost differs in every run."""
    for metric in COSTS:
        now, before = (metric.value(one) if one else None for one in (move.after, move.before))
        if now is not None and now != before:
            old = "" if before is None else f"{metric.show(before)} → "
            yield f"{metric.name} {old}{metric.show(now)} {metric.unit}"


def _errors(move: Move) -> Iterator[str]:
    assert move.measured
    if move.measured.unchecked:
        yield UNCHECKED
    for name, now in move.measured.outputs.items():
        before = move.before.outputs.get(name) if move.before else None
        if before is None:
            yield f"rel. L2 error of {name} {_figure(now.rel_l2)}"
        elif before.digest != now.digest:
            held = "" if move.takes_errors else f" ({_HELD})"
            yield f"rel. L2 error of {name} {_figure(before.rel_l2)} → {_figure(now.rel_l2)}{held}"


def _figure(error: float | None) -> str:
    return "not finite" if error is None else f"{error:.3g}"


def _warn(about: str, cases: list[str], advice: str) -> None:
    if cases:
        for line in (f"Warning: {about}:", *(f"  {case}" for case in cases), advice):
            print_line(line, "yellow")
