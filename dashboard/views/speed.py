"""A case's time, speedup, peak memory and host cost over commits."""

from collections.abc import Sequence
from itertools import chain

import streamlit as st

from kernelgate.dashboard.charts.over_commits import cases_chart
from kernelgate.dashboard.charts.styles import SERIES_STYLES
from kernelgate.dashboard.content.case_figures import (
    cost_figure,
    peers_of,
    speedup_figure,
    speedup_of,
    speedup_title,
    speedups,
    time_figure,
)
from kernelgate.dashboard.content.columns import number, text, time
from kernelgate.dashboard.content.peers import peer_name
from kernelgate.dashboard.data.series import Sample, Series
from kernelgate.dashboard.data.timeline import Timeline
from kernelgate.dashboard.parts import about_case, show_chart, show_events, show_figure
from kernelgate.dashboard.tables import show_table
from kernelgate.dashboard.view import View, Visit
from kernelgate.gate.figures import figures_of
from kernelgate.gate.metrics import COSTS
from kernelgate.report.wording import INTERPRETER_NOTE

_TABS = {"one": "One case", "several": "Several cases", "costs": "Memory and host cost"}


def show(visit: Visit) -> None:
    view = visit.open("Speed over commits", with_commits=True)
    tab = view.choose_tab(_TABS)
    if view.card.case_ids:
        {"one": _show_one_case, "several": _show_several_cases, "costs": _show_costs}[tab](view)
    else:
        st.info("No run on this card has a case.")


def _show_one_case(view: View) -> None:
    case_column, peer_column = st.columns([2, 1])
    with case_column:
        case_id = view.choose_case()
    series = view.series_of(case_id)
    if view.card.device.is_interpreter:
        st.info(f"{INTERPRETER_NOTE} They say nothing about a GPU, so they are not charted.")
        _show_runs(series, [])
        return
    events = series.time_events()
    show_figure(time_figure(series, events))
    peers = peers_of(series.samples)
    if peers:
        with peer_column:
            peer = _choose_peer(view, peers)
        show_figure(speedup_figure(series, peer, events))
    show_events("speed-events", series, events)
    _show_runs(series, peers)


def _show_costs(view: View) -> None:
    with st.columns([2, 1])[0]:
        case_id = view.choose_case()
    series = view.series_of(case_id)
    events = {metric: series.cost_events(metric) for metric in COSTS}
    for metric, own in events.items():
        show_figure(cost_figure(series, metric, own))
    show_events("cost-events", series, list(chain.from_iterable(events.values())))
    _show_runs(series, [])


def _show_several_cases(view: View) -> None:
    card, commits = view.card, view.commits
    if not (card.device.is_gpu and view.toolchain in card.tracks):
        st.info("Speedups need committed runs on a GPU, and there are none here.")
        return
    default = view.cases_worth_charting()[:4]
    chosen = view.filters.several("cases", "Cases", card.case_ids, default, len(SERIES_STYLES))
    runs = [run for run in card.tracks[view.toolchain] if any(one in run.cases for one in chosen)]
    timeline = Timeline(runs, commits)
    samples = {
        case_id: [
            Sample(timeline.place(run.head.id), run, run.case(case_id))
            for run in runs
            if case_id in run.cases and timeline.shows(run)
        ]
        for case_id in chosen
    }
    peers = peers_of(chain.from_iterable(samples.values()))
    if not peers:
        st.info("Choose a case that has a timed peer.")
        return
    with st.columns([1, 3])[0]:
        peer = _choose_peer(view, peers)
    points = {case_id: list(speedups(samples[case_id], peer, card.device)) for case_id in chosen}
    show_chart(cases_chart(timeline, speedup_title(peer), points))
    st.caption("Each point is the median of a commit's committed runs.")
    latest = [found[-1].result for found in samples.values() if found]
    if early := sum(not speedup_of(result, peer, card.device) for result in latest):
        st.caption(f"Lines that end early, as the latest run lacks this speedup: {early}.")


def _choose_peer(view: View, peers: Sequence[str]) -> str:
    return view.filters.one("against", "Speedup against", {one: peer_name(one) for one in peers})


def _show_runs(series: Series, peers: Sequence[str]) -> None:
    st.subheader("Runs", anchor=False)
    device = series.card.device
    rows = []
    for _, run, result in reversed(series.shown):
        figures = figures_of(result, device)
        rows.append(
            {
                "Commit": run.commit_label,
                "Run": run.origin.value,
                "Toolchain": series.labels.get(run.head.id),
                "Outcome": result.outcome,
                "Host µs" if device.is_host else "µs": figures.time_us,
                "Interpreter ms": figures.interpreter_ms,
                "IQR µs": result.time.iqr_us if result.time and figures.time_us else None,
                **{f"vs {peer}": speedup_of(result, peer, device) for peer in peers},
                **{metric.title: metric.value(result) for metric in COSTS},
                "Measured": run.measured,
                "Card": result.card_id or run.head.card_id,
                "Subject": run.subject,
            }
        )
    columns = {
        **dict.fromkeys(["Commit", "Run", "Toolchain", "Outcome"], text()),
        **dict.fromkeys(["µs", "Host µs", "IQR µs"], time("%.3f")),
        "Interpreter ms": number("%.0f"),
        **{f"vs {peer}": number("%.2f×") for peer in peers},
        **{metric.title: number(f"%.{metric.digits}f") for metric in COSTS},
        **dict.fromkeys(["Measured", "Card", "Subject"], text()),
    }
    show_table("speed-runs", rows, columns, about_case(series))


if __name__ == "__main__":
    show(Visit.current())
