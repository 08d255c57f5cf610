"""One case's page: its verdict, and the app's charts of it, packed into one file."""

import json
import zlib
from typing import Any

from kernelgate.dashboard.charts.styles import Spec
from kernelgate.dashboard.content import case_figures
from kernelgate.dashboard.content.case_figures import Figure
from kernelgate.dashboard.content.columns import as_html
from kernelgate.dashboard.content.html import render
from kernelgate.dashboard.data.error_figures import ERROR_FIGURES
from kernelgate.dashboard.data.series import Event, Series
from kernelgate.gate.judgement import CaseVerdict
from kernelgate.gate.metrics import COSTS
from kernelgate.history.card_history import CardHistory
from kernelgate.history.standing import standing_of
from kernelgate.report.wording import INTERPRETER_NOTE, explain

COMMITS = 365
_MAX_OUTPUTS, _MAX_EVENTS = 8, 100
_DIGITS = 6  # of a mark's position; its tooltip is text


def packed_case(card: CardHistory, case: CaseVerdict) -> bytes:
    """JSON, deflated here since not every file server compresses."""
    series = Series.of(card, case.id, card.committed, COMMITS)
    time_events, precision_events = series.time_events(), series.precision_events()
    sections = {
        "Speed": _speed(series, time_events),
        "Precision": _precision(series, precision_events),
    }
    html = render(
        "case.html",
        case=case,
        device=card.device,
        run=standing_of(card).sources[case.id],
        explanation=explain(case),
        sections=sections,
        events=case_figures.event_rows(series, [*time_events, *precision_events]),
        most_events=_MAX_EVENTS,
        table=lambda rows: as_html({"": rows}, case_figures.EVENT_COLUMNS),
    )
    charts = [_by_columns(x.chart) for figures in sections.values() for _, x in figures if x.chart]
    content = {"html": html, "charts": charts}
    return zlib.compress(json.dumps(content, separators=(",", ":"), allow_nan=False).encode())


def _speed(series: Series, events: list[Event]) -> list[tuple[str, Figure]]:
    if series.card.device.is_interpreter:
        return [("", Figure(None, [INTERPRETER_NOTE]))]
    figures = [case_figures.time_figure(series, events)]
    for peer in case_figures.peers_of(series.shown)[:1]:
        figures.append(case_figures.speedup_figure(series, peer, events))
    costs = (case_figures.cost_figure(series, metric, series.cost_events()) for metric in COSTS)
    return [("", figure) for figure in (*figures, *(cost for cost in costs if cost.chart))]


def _precision(series: Series, events: list[Event]) -> list[tuple[str, Figure]]:
    figure = ERROR_FIGURES["rel_l2"]
    outputs = list(case_figures.outputs_of(series, figure).items())
    notes = [case_figures.ERROR_NOTE if outputs else case_figures.why_no_errors(series)]
    if len(outputs) > _MAX_OUTPUTS:
        notes.append(f"These are {_MAX_OUTPUTS} of {len(outputs)} outputs.")
    charts = [
        (title, case_figures.error_figure(series, output, figure, events))
        for title, output in outputs[:_MAX_OUTPUTS]
    ]
    return [*charts, ("", Figure(None, notes))]


def _by_columns(chart: Spec) -> Spec:
    """Rows take several times the space that columns do, even deflated. site.js undoes this."""
    layers = []
    for layer in chart["layer"]:
        rows = layer["data"]["values"]
        layers.append(layer | {"data": {x: [_rounded(row[x]) for row in rows] for x in rows[0]}})
    return chart | {"layer": layers}


def _rounded(value: Any) -> Any:
    return float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value
