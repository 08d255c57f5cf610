"""One case's page: its verdicts, and the app's charts of it."""

from collections.abc import Mapping, Sequence
from itertools import chain

from markupsafe import Markup

from kernelgate.dashboard.charts.styles import Spec
from kernelgate.dashboard.content import case_figures
from kernelgate.dashboard.content.case_figures import Figure
from kernelgate.dashboard.content.columns import as_html
from kernelgate.dashboard.content.html import render
from kernelgate.dashboard.content.status_lines import name_of
from kernelgate.dashboard.data.error_figures import ERROR_FIGURES
from kernelgate.dashboard.data.series import Event, Series
from kernelgate.dashboard.website.site_links import LINKS
from kernelgate.gate.judgement import CaseVerdict
from kernelgate.gate.metrics import COSTS, TIME, Metric
from kernelgate.history.standing import Standing
from kernelgate.report.wording import INTERPRETER_NOTE, explain

COMMITS = 365
_MAX_OUTPUTS, _MAX_EVENTS = 8, 100


def case_page(
    series: Series, verdicts: Sequence[tuple[Standing, CaseVerdict]], sweep: str | None
) -> tuple[Markup, list[Spec]]:
    events = {TIME: series.time_events()} | {one: series.cost_events(one) for one in COSTS}
    precision_events, device = series.precision_events(), series.card.device
    sections = {"Speed": _speed(series, events), "Precision": _precision(series, precision_events)}
    html = render(
        "case.html",
        case_id=series.case_id,
        device=device,
        verdicts=[(name_of(x), case, x.sources[case.id], explain(case)) for x, case in verdicts],
        sweep=sweep,
        sweep_link=sweep and LINKS.sweep(device, sweep),
        sections=sections,
        events=case_figures.event_rows(series, chain(precision_events, *events.values())),
        most_events=_MAX_EVENTS,
        table=lambda rows: as_html({"": rows}, case_figures.EVENT_COLUMNS),
    )
    return html, [x.chart for figures in sections.values() for _, x in figures if x.chart]


def _speed(series: Series, events: Mapping[Metric, list[Event]]) -> list[tuple[str, Figure]]:
    if series.card.device.is_interpreter:
        return [("", Figure(None, [INTERPRETER_NOTE]))]
    figures = [case_figures.time_figure(series, events[TIME])]
    for peer in case_figures.peers_of(series.shown)[:1]:
        figures.append(case_figures.speedup_figure(series, peer, events[TIME]))
    costs = (case_figures.cost_figure(series, metric, events[metric]) for metric in COSTS)
    return [("", figure) for figure in (*figures, *(cost for cost in costs if cost.chart))]


def _precision(series: Series, events: list[Event]) -> list[tuple[str, Figure]]:
    figure = ERROR_FIGURES["rel_l2"]
    outputs = list(case_figures.outputs_of(series, figure).items())
    notes = [case_figures.ERROR_NOTE if outputs else case_figures.why_no_errors(series)]
    if len(outputs) > _MAX_OUTPUTS:
        notes.append(f"These are the worst {_MAX_OUTPUTS} of {len(outputs)} outputs.")
    charts = [
        (title, case_figures.error_figure(series, output, figure, events))
        for title, output in outputs[:_MAX_OUTPUTS]
    ]
    return [*charts, ("", Figure(None, notes))]
