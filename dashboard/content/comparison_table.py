"""Two sides, case by case, as a sentence and as a table."""

import statistics
from collections import Counter
from collections.abc import Sequence

from kernelgate.dashboard.content.columns import CASE, VERDICT, Column, Row, number, text, time
from kernelgate.dashboard.data.comparison import Difference, Side, is_newer
from kernelgate.records.toolchains import toolchain_of

VERDICT_NOTE = (
    "Verdicts are the gate's, with A as the baseline. Cards of one model differ by a few per cent, "
    "and kernelgate compare measures both sides on one."
)


def summary_of(found: Sequence[Difference], a: Side, b: Side) -> str:
    counts = Counter(one.verdict for one in found if one.verdict)
    parts = [", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())]
    if changes := [one.time_change for one in found if one.time_change is not None]:
        spread = f"from {min(changes):+z.1%} to {max(changes):+z.1%}"
        parts.append(f"time {statistics.median(changes):+z.1%} in the median, {spread}")
    ours, theirs = _names(b, a), _names(a, b)
    return (
        f"{ours} against {theirs}: {'; '.join(filter(None, parts)) or 'nothing can be compared'}."
    )


def caveat_of(a: Side, b: Side) -> str:
    if a == b:
        return "A and B are the same. Choose another commit, toolchain or card for one of them."
    if a.last.commit_key == b.last.commit_key:
        return ""
    if a.card is not b.card or toolchain_of(a.last.head) != toolchain_of(b.last.head):
        return "The commits differ too, so a difference may be the code's."
    return (
        "A is newer than B, so what is slower here has become faster since."
        if is_newer(a, b)
        else ""
    )


def comparison_table(
    found: Sequence[Difference], a: Side, b: Side
) -> tuple[list[Row], dict[str, Column]]:
    a_time, b_time = (
        f"{name} {'host µs' if side.card.device.is_host else 'µs'}"
        for name, side in (("A", a), ("B", b))
    )
    rows: list[Row] = [
        {
            "Case": one.case_id,
            "Verdict": str(one.verdict),
            a_time: one.a_us,
            b_time: one.b_us,
            "Time %": one.time_change and 100 * one.time_change,
            "Output": one.error.output,
            "A error": one.error.a,
            "B error": one.error.b,
            "Error %": one.error.change and 100 * one.error.change,
            "Changed with it": ", ".join(one.changed),
            "Note": one.note,
        }
        for one in found
    ]
    columns = {
        "Case": CASE,
        "Verdict": VERDICT,
        **dict.fromkeys([a_time, b_time], time()),
        "Time %": number("%+.1f", "From A to B; above zero is slower"),
        "Output": text(help="The one whose error changed most"),
        **dict.fromkeys(["A error", "B error"], number("%.2e", "Relative L2, against float64")),
        "Error %": number("%+.1f", "From A to B; above zero is less precise"),
        **dict.fromkeys(["Changed with it", "Note"], text()),
    }
    return rows, columns


def _names(side: Side, other: Side) -> str:
    """Name what it does not share with the other side."""
    own, theirs = (
        (one.card.device.label, toolchain_of(one.last.head).label, one.last.commit_label)
        for one in (side, other)
    )
    return " at ".join(x for x, y in zip(own, theirs, strict=True) if x != y) or own[-1]
