"""A case's time and speedup over commits."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import streamlit as st

from kernelgate.dashboard import tables
from kernelgate.dashboard.charts.over_commits import Level, Point, cases_chart, history_chart
from kernelgate.dashboard.charts.styles import BASELINE, SERIES_STYLES, THRESHOLD
from kernelgate.dashboard.data.series import Event, Kind, Sample, Series
from kernelgate.dashboard.data.timeline import Timeline
from kernelgate.dashboard.parts import in_peer_order, peer_name, show_chart, show_events
from kernelgate.dashboard.tables import number, text
from kernelgate.dashboard.view import View, cases_worth_charting
from kernelgate.gate.figures import figures_of
from kernelgate.gate.speed import time_flaw
from kernelgate.records.schema import COPY, CaseResult, Device
from kernelgate.report.wording import INTERPRETER_NOTE


def show(view: View) -> None:
    tab = view.choose_tab("Speed over commits", {"one": "One case", "several": "Several cases"})
    if not view.card.case_ids:
        st.info("No run on this card has a case.")
    elif tab == "one":
        _show_one_case(view)
    else:
        _show_several_cases(view)


def _show_one_case(view: View) -> None:
    device = view.card.device
    case_column, peer_column = st.columns([2, 1])
    with case_column:
        series = view.choose_series()
    if device.is_interpreter:
        st.info(f"{INTERPRETER_NOTE} They are listed, and not charted.")
        _show_runs(series, [])
        return
    events = series.time_events()
    _show_time(series, events)
    peers = _peers_of(series.samples)
    if peers:
        with peer_column:
            peer = _choose_peer(view, peers)
        _show_speedup(series, peer, events)
    if events:
        st.subheader("Events", anchor=False)
        show_events("speed-events", series.timeline, events)
    _show_runs(series, peers)


def _show_time(series: Series, events: Sequence[Event]) -> None:
    device = series.card.device
    points = [
        Point(sample, sample.result.time.median_us, sample.result.time.iqr_us)
        for sample in series.shown
        if sample.result.time and not time_flaw(sample.result, device)
    ]
    if not points:
        st.info("This case has no valid time in these commits.")
        return
    levels = []
    for places, result, threshold in series.reigns():
        assert result.time
        levels.append(Level(BASELINE, places, result.time.median_us))
        levels.append(Level(THRESHOLD, places, result.time.median_us * (1 + threshold)))
    title = f"{'Host time' if device.is_host else 'Time'} (µs; lower is faster)"
    show_chart(history_chart(series.timeline, title, points, levels, events))


def _show_speedup(series: Series, peer: str, events: Sequence[Event]) -> None:
    device = series.card.device
    points = list(_speedups(series.shown, peer, device))
    if not points:
        st.info("This peer was not timed in these commits.")
        return
    levels = []
    for places, result, threshold in series.reigns():
        if speedup := _speedup(result, peer, device):
            levels.append(Level(BASELINE, places, speedup))
            levels.append(Level(THRESHOLD, places, speedup / (1 + threshold)))
    show_chart(history_chart(series.timeline, _title(peer), points, levels, events))
    if any(event.kind is Kind.CHANGE_POINT for event in events) or levels:
        st.caption(
            "The gate judges the kernel's time, so change points and the threshold are those of "
            "the time. A speedup also moves when the peer does."
        )


def _show_several_cases(view: View) -> None:
    card, commits = view.card, view.choose_commits()
    if not (card.device.is_gpu and card.committed):
        st.info("Speedups need committed runs on a GPU, and there are none here.")
        return
    default = cases_worth_charting(card)[:4]
    chosen = view.filters.several("cases", "Cases", card.case_ids, default, len(SERIES_STYLES))
    runs = [run for run in card.committed if any(one in run.cases for one in chosen)]
    timeline = Timeline(runs, commits)
    samples = {
        case_id: [
            Sample(timeline.place(run.head.id), run, run.case(case_id))
            for run in runs
            if case_id in run.cases and timeline.shows(run)
        ]
        for case_id in chosen
    }
    peers = _peers_of(chain.from_iterable(samples.values()))
    if not peers:
        st.info("Choose a case that has a timed peer.")
        return
    with st.columns([1, 3])[0]:
        peer = _choose_peer(view, peers)
    points = {case_id: list(_speedups(samples[case_id], peer, card.device)) for case_id in chosen}
    show_chart(cases_chart(timeline, _title(peer), points))
    st.caption("Each point is the median of a commit's committed runs.")


def _peers_of(samples: Iterable[Sample]) -> list[str]:
    return in_peer_order(peer for sample in samples for peer in sample.result.peers)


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
                "Outcome": result.outcome,
                "Host µs" if device.is_host else "µs": figures.time_us,
                "Interpreter ms": figures.interpreter_ms,
                "IQR µs": result.time.iqr_us if result.time and figures.time_us else None,
                **{f"vs {peer}": _speedup(result, peer, device) for peer in peers},
                "Measured": run.measured,
                "Card": run.head.card_id,
                "Subject": run.subject,
            }
        )
    columns = {
        **dict.fromkeys(["Commit", "Run", "Outcome"], text()),
        **dict.fromkeys(["µs", "Host µs", "IQR µs"], number("%.3f")),
        "Interpreter ms": number("%.0f"),
        **{f"vs {peer}": number("%.2f×") for peer in peers},
        **dict.fromkeys(["Measured", "Card", "Subject"], text()),
    }
    tables.show_table("speed-runs", rows, columns)


def _speedups(samples: Sequence[Sample], peer: str, device: Device) -> Iterator[Point]:
    for sample in samples:
        result = sample.result
        if result.time and (speedup := _speedup(result, peer, device)):
            noise = sum(one.iqr_us / one.median_us for one in (result.time, result.peers[peer]))
            yield Point(sample, speedup, speedup * noise)


def _speedup(result: CaseResult, peer: str, device: Device) -> float | None:
    figures = figures_of(result, device)
    return figures.share_of_copy_speed if peer == COPY else figures.speedups.get(peer)


def _title(peer: str) -> str:
    return "Share of copy speed (×)" if peer == COPY else f"Speedup over {peer_name(peer)} (×)"


if __name__ == "__main__":
    show(View.current())
