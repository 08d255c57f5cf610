"""The overview's table: each case's verdict, time, speedups and error, with sparklines."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from kernelgate.dashboard import tables
from kernelgate.dashboard.data.card_history import CardHistory
from kernelgate.dashboard.data.standing import Standing
from kernelgate.dashboard.data.trends import TREND_RUNS, trend_of
from kernelgate.dashboard.parts import in_peer_order
from kernelgate.dashboard.tables import Column, number, text
from kernelgate.gate.figures import figures_of
from kernelgate.gate.judgement import CaseVerdict
from kernelgate.report.wording import explain

# In per cent. Were each sparkline scaled to fit, noise would look like a regression.
_TREND_REACH = 10


def show_cases(card: CardHistory, standing: Standing) -> None:
    rows = [_row(card, standing, case) for case in standing.cases]
    peers = in_peer_order(peer for row in rows for peer in row.get("speedups", ()))
    for row in rows:
        row |= {_versus(peer): ratio for peer, ratio in row.get("speedups", {}).items()}
    columns = {
        "Case": text(350, pinned=True),
        "Verdict": tables.verdict(),
        "Since": text(80, help="The first of the unbroken line of runs with this verdict"),
        "µs": number("%.2f", "Device time of one call"),
        "Host µs": number("%.3f", "Host time, imported from pytest-benchmark"),
        "Interpreter ms": number("%.0f", "Says nothing about a GPU"),
        "Change %": number("%+.1f", "In time, against the baseline"),
        "Time trend": _sparkline("time"),
        "% of copy": number("%.0f", "Its speed, as a share of a plain copy's"),
        **{_versus(peer): number("%.2f×", "The peer's time over the kernel's") for peer in peers},
        "Rel. L2 error": number("%.2e", "Against float64, of the worst output"),
        "Eager's error": number("%.2e", "Eager PyTorch's, for the same output"),
        "Error trend": _sparkline("error"),
        "Host cost µs": number("%.0f", "What one eager call costs the host"),
        "L2": text(help="A warm case is too small to be pushed out of the cache"),
        "Commit": text(),
        "Run": text(),
        "Peers from": text(help="The earlier commit at which the peers were timed"),
        "Why": text(),
    }
    tables.show_table("cases", rows, columns)
    if borrowed := sum(bool(row.get("Peers from")) for row in rows):
        st.caption(
            f"Cases whose run timed no peers: {borrowed}. Their speedups hold its time against "
            "the peers of the commit under *Peers from*, which had the same inputs and toolchain."
        )


def _row(card: CardHistory, standing: Standing, case: CaseVerdict) -> dict[str, Any]:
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
    figures, trend = figures_of(case.result, device), trend_of(card, run, case.result)
    share = figures.share_of_copy_speed
    return row | {
        "Host µs" if device.is_host else "µs": figures.time_us,
        "Interpreter ms": figures.interpreter_ms,
        "Time trend": _around_last(trend.times),
        "% of copy": share and 100 * share,
        "speedups": trend.speedups,
        "Rel. L2 error": figures.rel_l2_error,
        "Eager's error": figures.eager_rel_l2_error,
        "Error trend": _around_last(trend.errors),
        "Host cost µs": figures.host_us,
        "L2": "warm" if case.result.rotation and case.result.rotation.warm else "",
        "Peers from": trend.peers_from.commit_label if trend.peers_from else "",
    }


def _versus(peer: str) -> str:
    return f"vs {peer}"


def _sparkline(figure: str) -> Column:
    about = f"Its {figure} over the last {TREND_RUNS} runs, within ±{_TREND_REACH}% of the last"
    config = st.column_config.LineChartColumn(
        width=100, help=about, y_min=-_TREND_REACH, y_max=_TREND_REACH
    )
    return Column(config, in_csv=False)


def _around_last(values: Sequence[float]) -> list[float] | None:
    if len(values) < 2:
        return None
    last = values[-1]
    changes = (100 * (value / last - 1) if last else _TREND_REACH * bool(value) for value in values)
    return [float(max(-_TREND_REACH, min(change, _TREND_REACH))) for change in changes]
