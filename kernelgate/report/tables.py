"""A judgement's tables as plain text, which the terminal and Markdown both show."""

from kernelgate.gate.figures import Figures, figures_of
from kernelgate.gate.intervals import CONFIDENCE
from kernelgate.gate.judgement import CaseVerdict, Judgement
from kernelgate.gate.metrics import COSTS
from kernelgate.records.schema import Run
from kernelgate.report.wording import UNCHECKED

INTERVAL = f"{CONFIDENCE:.0%} interval"


def tabulate(judgement: Judgement, *, marks_warm: bool = True) -> tuple[list[str], list[list[str]]]:
    """The header and one row per case, as plain text. The case and its verdict come first."""
    device = judgement.run.device
    results = [figures_of(case.result, device) for case in judgement.cases]
    peers = list(dict.fromkeys(peer for figures in results for peer in figures.speedups))
    rates = ["GB/s"] + (["TFLOP/s", "Of matmul"] if any(one.tflop_per_s for one in results) else [])
    intervals = [case.speed.interval if case.speed else None for case in judgement.cases]
    changes = ["Change"] + ([INTERVAL] if any(intervals) else [])
    header = ["µs", *changes, *rates, "Of copy", *(f"vs {peer}" for peer in peers)]
    if not device.is_gpu:
        header = ["Host µs", "Change", "Threshold"] if device.is_host else ["Interpreter ms"]
    header += [one.title for one in COSTS if any(getattr(x, one.key) is not None for x in results)]
    if not device.is_host:
        header += ["Rel. L2 error", "Eager's error"]
    rows = []
    for case, figures, interval in zip(judgement.cases, results, intervals, strict=True):
        cells = {
            "µs": _cell("{:.2f}", figures.time_us) + _marks(case, figures, marks_warm),
            "Host µs": _cell("{:.3f}", figures.time_us),
            "Interpreter ms": _cell("{:.0f}", figures.interpreter_ms),
            "Change": _cell("{:+z.1%}", case.speed.change if case.speed else None),
            INTERVAL: str(interval or "–"),
            "Threshold": _cell("{:.0%}", case.speed.threshold if case.speed else None),
            "GB/s": _cell("{:.0f}", figures.gb_per_s),
            "TFLOP/s": _cell("{:.1f}", figures.tflop_per_s),
            "Of matmul": _cell("{:.0%}", figures.share_of_matmul_speed),
            "Of copy": _cell("{:.0%}", figures.share_of_copy_speed),
            **{f"vs {peer}": _cell("{:.2f}×", figures.speedups.get(peer)) for peer in peers},
            **{
                one.title: _cell(f"{{:,.{one.digits}f}}", getattr(figures, one.key))
                for one in COSTS
            },
            "Rel. L2 error": UNCHECKED
            if figures.unchecked
            else _cell("{:.2e}", figures.rel_l2_error),
            "Eager's error": _cell("{:.2e}", figures.eager_rel_l2_error),
        }
        rows.append([case.id, case.verdict.value, *(cells[title] for title in header)])
    return ["Case", "Verdict", *header], rows


def tabulate_quantisation(run: Run) -> tuple[list[str], list[list[str]]]:
    """The header and one row per quantised output, as plain text."""
    rows = [
        [
            case.id,
            name,
            *(_cell("{:.2e}", value) for value in (error.max_abs, error.mean_abs, error.rel_l2)),
            _cell("{:.5f}", error.cosine),
        ]
        for case in run.cases
        for name, error in case.quantisation_errors.items()
    ]
    return ["Case", "Output", "Max", "Mean", "Rel. L2", "Cosine"], rows


def _cell(template: str, value: float | None) -> str:
    return "–" if value is None else template.format(value)


def _marks(case: CaseVerdict, figures: Figures, marks_warm: bool) -> str:
    is_warm = marks_warm and bool(
        case.result and case.result.rotation and case.result.rotation.warm
    )
    marks = ", ".join(figures.time_marks + (["warm"] if is_warm else []))
    return marks and f" ({marks})"
