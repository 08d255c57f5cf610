"""The overview's table: each case's verdict, time, speedups and error, with sparklines."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from kernelgate.dashboard.content.columns import (
    CASE,
    TREND_REACH,
    VERDICT,
    Column,
    Row,
    number,
    text,
    time,
)
from kernelgate.dashboard.content.peers import in_peer_order
from kernelgate.dashboard.data.trends import TREND_RUNS, trend_of
from kernelgate.gate.figures import figures_of
from kernelgate.gate.judgement import CaseVerdict, Status
from kernelgate.gate.metrics import COSTS
from kernelgate.history.card_history import CardHistory
from kernelgate.history.standing import Standing
from kernelgate.records.methods import UNTIMED
from kernelgate.records.schema import is_test
from kernelgate.report.short_table import operation_of
from kernelgate.report.wording import UNCHECKED, explain

GROUP_COLUMNS = {
    "Operation or file": text(),
    "Verdicts": text(),
    "Median % of copy": number("%.0f", "Of its cases' speeds, as shares of a plain copy's"),
    "Lowest % of copy": number("%.0f"),
}


def group_of(case_id: str) -> str:
    """Tests go by their file, since a project may have hundreds of test functions."""
    return case_id.partition("::")[0].strip() if is_test(case_id) else operation_of(case_id)


def by_group(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[group_of(row["Case"])].append(row)
    return groups


def group_rows(rows: Sequence[Row]) -> list[Row]:
    summaries: list[Row] = []
    for name, group in by_group(rows).items():
        counts = Counter(row["Verdict"] for row in group)
        shares = [row["% of copy"] for row in group if row.get("% of copy")]
        summaries.append(
            {
                "Operation or file": name,
                "Verdicts": ", ".join(f"{count} {verdict}" for verdict, count in counts.items()),
                "Median % of copy": statistics.median(shares) if shares else None,
                "Lowest % of copy": min(shares, default=None),
            }
        )
    return summaries


def case_table(
    card: CardHistory, standing: Standing, *, with_trends: bool = True
) -> tuple[list[Row], dict[str, Column]]:
    """What needs attention first, and then the others by group."""

    def group(case: CaseVerdict) -> tuple[bool, str]:
        return (True, group_of(case.id)) if case.status is Status.PASSED else (False, "")

    rows = [_row(card, standing, case, with_trends) for case in sorted(standing.cases, key=group)]
    peers = in_peer_order(peer for row in rows for peer in row.get("speedups", ()))
    for row in rows:
        row |= {_versus(peer): ratio for peer, ratio in row.get("speedups", {}).items()}
    columns = {
        "Case": CASE,
        "Verdict": VERDICT,
        "Since": text(80, help="The first run of the current series with this fault"),
        "µs": time("%.2f", "Device time of one call"),
        "Host µs": time("%.3f", "Host time, imported from pytest-benchmark"),
        "Interpreter ms": number("%.0f", "Says nothing about a GPU"),
        "Change %": number("%+.1f", "In time, against the baseline"),
        "Time trend": _sparkline("time"),
        "% of copy": number("%.0f", "Its speed, as a share of a plain copy's"),
        **{_versus(peer): number("%.2f×", "The peer's time over the kernel's") for peer in peers},
        "TFLOP/s": number("%.1f"),
        "% of matmul": number("%.0f", "Its TFLOP/s, as a share of a bf16 matmul's in the same run"),
        "Precision": text(help="A case without a reference is timed, but not checked"),
        "Rel. L2 error": number("%.2e", "Against float64, of the worst output"),
        "Eager's error": number("%.2e", "Eager PyTorch's, for the same output"),
        "Error trend": _sparkline("error"),
        **{metric.title: number(f"%.{metric.digits}f", "Of one eager call") for metric in COSTS},
        "L2": text(help="A warm case is too small to be pushed out of the cache"),
        "Method": text(help="How it was timed, if not by replaying a graph back to back"),
        "Commit": text(),
        "Run": text(),
        "Peers from": text(help="The earlier commit at which the peers were timed"),
        "Why": text(),
    }
    return list(rows), columns


def note_on_borrowed_peers(rows: Sequence[Row]) -> str:
    count = sum(bool(row.get("Peers from")) for row in rows)
    if not count:
        return ""
    return (
        f"Cases whose run timed no peers: {count}. Their speedups hold its time against the peers "
        "of the commit under “Peers from”, which had the same inputs and toolchain."
    )


def _row(
    card: CardHistory, standing: Standing, case: CaseVerdict, with_trends: bool
) -> dict[str, Any]:
    run, onset, device = standing.sources[case.id], standing.onsets.get(case.id), card.device
    row = {
        "Case": case.id,
        "Verdict": case.verdict.value,
        "Since": onset.first.commit_label if onset else "",
        "Change %": 100 * case.speed.change if case.speed else None,
        "Commit": run.commit_label,
        "Run": run.origin.value,
        "Why": explain(case),
    }
    if case.result is None:
        return row
    figures, trend = figures_of(case.result, device), trend_of(card, run, case.result, with_trends)
    share, of_matmul = figures.share_of_copy_speed, figures.share_of_matmul_speed
    return row | {
        "Host µs" if device.is_host else "µs": figures.time_us,
        "Interpreter ms": figures.interpreter_ms,
        "Time trend": _around_last(trend.times),
        "% of copy": share and 100 * share,
        "speedups": trend.speedups,
        "Rel. L2 error": figures.rel_l2_error,
        "Eager's error": figures.eager_rel_l2_error,
        "Error trend": _around_last(trend.errors),
        "TFLOP/s": figures.tflop_per_s,
        "% of matmul": of_matmul and 100 * of_matmul,
        "Method": UNTIMED if case.result.method == UNTIMED else ", ".join(figures.time_marks),
        "Precision": UNCHECKED if figures.unchecked else "",
        **{metric.title: getattr(figures, metric.key) for metric in COSTS},
        "L2": "warm" if case.result.rotation and case.result.rotation.warm else "",
        "Peers from": trend.peers_from.commit_label if trend.peers_from else "",
    }


def _versus(peer: str) -> str:
    return f"vs {peer}"


def _sparkline(figure: str) -> Column:
    about = f"Its {figure} over the last {TREND_RUNS} runs, within ±{TREND_REACH}% of the last"
    return Column("trend", help=about, width=100)


def _around_last(values: Sequence[float]) -> list[float] | None:
    if len(values) < 2:
        return None
    last = values[-1]
    changes = (100 * (value / last - 1) if last else TREND_REACH * bool(value) for value in values)
    return [float(max(-TREND_REACH, min(change, TREND_REACH))) for change in changes]
