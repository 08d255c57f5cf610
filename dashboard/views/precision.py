"""A case's error over commits, and a map of all cases."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from kernelgate.dashboard.charts.heat_map import heat_map
from kernelgate.dashboard.content.case_figures import (
    ERROR_NOTE,
    error_figure,
    outputs_of,
    why_no_errors,
)
from kernelgate.dashboard.content.columns import number, text
from kernelgate.dashboard.content.search import is_found
from kernelgate.dashboard.data.drift_map import drift_map
from kernelgate.dashboard.data.error_figures import ERROR_FIGURES, ErrorFigure
from kernelgate.dashboard.data.series import Event, Series
from kernelgate.dashboard.parts import about_case, show_chart, show_events, show_figure
from kernelgate.dashboard.tables import show_table
from kernelgate.dashboard.view import View, Visit
from kernelgate.report.markdown import markdown_text
from kernelgate.report.wording import QUANTISATION_TITLE

_MAX_MAP_ROWS = 120
_MAX_OUTPUTS = 4
_ALL = "all"


def show(visit: Visit) -> None:
    view = visit.open("Precision drift", with_commits=True)
    tab = view.choose_tab({"one": "One case", "map": "Heat map of all cases"})
    if view.card.device.is_host or not view.card.case_ids:
        st.info("These runs hold no precision figures. pytest-benchmark's files have only times.")
    elif tab == "one":
        _show_one_case(view)
    else:
        _show_map(view)


def _show_one_case(view: View) -> None:
    case_column, *controls = st.columns([4, 2.4, 2, 1.4], vertical_alignment="bottom")
    with case_column:
        case_id = view.choose_case()
    series = view.series_of(case_id)
    figures = {
        key: figure.label
        for key, figure in ERROR_FIGURES.items()
        if any(figure.outputs(sample.result) for sample in series.shown)
    }
    events = series.precision_events()
    figure = _show_outputs(view, controls, series, figures, events) if figures else None
    if not figure:
        st.info(why_no_errors(series))
    show_events("precision-events", series, events)
    if figure:
        _show_runs(series, figure)


def _show_outputs(
    view: View,
    controls: Sequence[DeltaGenerator],
    series: Series,
    figures: dict[str, str],
    events: Sequence[Event],
) -> ErrorFigure:
    left, middle, right = controls
    with left:
        figure = ERROR_FIGURES[view.filters.one("figure", "Error figure", figures)]
    outputs = outputs_of(series, figure)
    with middle:
        names = {_ALL: "All"} | {key: key for key in outputs}
        chosen = view.filters.one("output", "Output", names)
    with right:
        with_tolerance = bool(figure.tolerance) and view.filters.switch("tolerance", "Tolerance")
    shown = list(outputs)[:_MAX_OUTPUTS] if chosen == _ALL else [chosen]
    for start in range(0, len(shown), 2):
        for column, key in zip(st.columns(min(len(shown), 2)), shown[start:], strict=False):
            with column:
                st.markdown(markdown_text(key))
                show_figure(error_figure(series, outputs[key], figure, events, with_tolerance))
    if chosen == _ALL and len(outputs) > len(shown):
        st.info(
            f"These are the worst {len(shown)} of {len(outputs)} outputs. Choose any other above."
        )
    st.caption(f"{QUANTISATION_TITLE}." if figure.is_quantisation else ERROR_NOTE)
    return figure


def _show_map(view: View) -> None:
    timeline, rows = drift_map(view.card, view.toolchain, view.commits)
    if not rows:
        st.info("No committed run in these commits has a checked output.")
        return
    with st.columns([1, 2])[0]:
        part = view.filters.text("containing", "Cases whose name contains")
    rows = [row for row in rows if is_found(part, row.case_id)]
    if not rows:
        st.info("No case's name contains that.")
        return
    st.caption(
        "Committed runs against today's baseline, by the gate's rule, and the worst case first. "
        "A case that the baseline lacks is held against its first run here. A click on a "
        "cell opens its case."
        + (f" These are {_MAX_MAP_ROWS} of {len(rows)} cases." if len(rows) > _MAX_MAP_ROWS else "")
    )

    def link_to(case_id: str) -> str:
        return view.visit.links.case(view.card.device, view.toolchain, case_id, "precision")

    show_chart(heat_map(timeline, rows[:_MAX_MAP_ROWS], link_to))


def _show_runs(series: Series, figure: ErrorFigure) -> None:
    st.subheader("Runs", anchor=False)
    rows = [
        {
            "Commit": run.commit_label,
            "Run": run.origin.value,
            "Output": name,
            "dtype": checked.dtype,
            figure.label: figure.value(result, name),
            "Eager's error": figure.eager(result, name),
            "rtol": checked.rtol,
            "atol": checked.atol,
            "Bits": checked.digest,
            "Measured": run.measured,
            "Subject": run.subject,
        }
        for _, run, result in reversed(series.shown)
        for name in figure.outputs(result)
        if (checked := result.outputs.get(name))
    ]
    columns = {
        **dict.fromkeys(["Commit", "Run", "Output", "dtype"], text()),
        **dict.fromkeys([figure.label, "Eager's error"], number("%.4e")),
        **dict.fromkeys(["rtol", "atol"], number("%.2e")),
        **dict.fromkeys(["Bits", "Measured", "Subject"], text()),
    }
    show_table("precision-runs", rows, columns, about_case(series))


if __name__ == "__main__":
    show(Visit.current())
