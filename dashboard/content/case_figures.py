"""One case's charts over commits, each with what a reader must know to read it rightly."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from kernelgate.dashboard.charts.over_commits import Level, Point, history_chart
from kernelgate.dashboard.charts.styles import BASELINE, EAGER, THRESHOLD, TOLERANCE, Spec
from kernelgate.dashboard.content.columns import Row, text
from kernelgate.dashboard.content.peers import in_peer_order, peer_name
from kernelgate.dashboard.data.error_figures import ErrorFigure
from kernelgate.dashboard.data.series import Event, Kind, Sample, Series
from kernelgate.gate.figures import figures_of
from kernelgate.gate.metrics import Metric
from kernelgate.gate.speed import time_flaw
from kernelgate.records.schema import COPY, CaseResult, Device
from kernelgate.report.units import unit_for

EVENT_COLUMNS = {"Commit": text(), "Event": text(), "Details": text(760), "Subject": text()}
ERROR_NOTE = (
    "Errors are against float64, and eager PyTorch's is recorded as relative L2 error. An element "
    "may be atol + rtol·|reference| from the rounding reference. The line is one of those two "
    "terms, so a correct kernel can lie above it."
)


class Figure(NamedTuple):
    chart: Spec | None
    notes: list[str]  # without a chart, why there is none


def time_figure(series: Series, events: Sequence[Event]) -> Figure:
    device = series.card.device
    timed = [
        (sample, sample.result.time)
        for sample in series.shown
        if sample.result.time and not time_flaw(sample.result, device)
    ]
    if not timed:
        return Figure(None, ["This case has no valid time in these commits."])
    unit = unit_for(statistics.median(time.median_us for _, time in timed))
    points = [Point(one, time.median_us / unit.us, time.iqr_us / unit.us) for one, time in timed]
    levels = []
    for places, result, threshold in series.reigns():
        assert result.time
        accepted = result.time.median_us / unit.us
        levels += _gate_levels(places, accepted, accepted * (1 + threshold))
    title = f"{'Host time' if device.is_host else 'Time'} ({unit.name}; lower is faster)"
    chart = history_chart(series.timeline, title, points, levels, events, unit=f" {unit.name}")
    return Figure(chart, _notes_on_the_end(series.shown, points, "a valid time"))


def speedup_figure(series: Series, peer: str, events: Sequence[Event]) -> Figure:
    device = series.card.device
    points = list(speedups(series.shown, peer, device))
    if not points:
        return Figure(None, ["This peer was not timed in these commits."])
    levels = []
    for places, result, threshold in series.reigns():
        if accepted := speedup_of(result, peer, device):
            levels += _gate_levels(places, accepted, accepted / (1 + threshold))
    notes = _notes_on_the_end(series.shown, points, "a time for both this peer and the kernel")
    if levels or any(event.kind is Kind.CHANGE_POINT for event in events):
        notes.append(
            "The gate judges the kernel's time, so change points and the threshold are those of "
            "the time. A speedup also moves when the peer does."
        )
    chart = history_chart(series.timeline, speedup_title(peer), points, levels, events, unit="×")
    return Figure(chart, notes)


def cost_figure(series: Series, metric: Metric, events: Sequence[Event]) -> Figure:
    values = ((sample, metric.value(sample.result)) for sample in series.shown)
    points = [Point(sample, value) for sample, value in values if value is not None]
    if not points:
        return Figure(None, [f"No run in these commits recorded this case's {metric.name}."])
    card, timeline, levels = series.card, series.timeline, []
    notes = _notes_on_the_end(series.shown, points, f"the {metric.name}")
    result = card.accepted.get(series.case_id)
    if result and series.acceptances and (accepted := metric.value(result)) is not None:
        start = max(timeline.place_of(series.acceptances[-1]), timeline.shown.start)
        growth = accepted * card.settings.for_case(series.case_id, metric.setting)
        limit = accepted + max(growth, metric.least_growth)
        levels = _gate_levels(range(start, timeline.shown.stop), accepted, limit)
        if metric.yardstick(result):
            notes.append("On a slower host than the baseline's, the gate raises this threshold.")
    title = f"{metric.name.capitalize()} ({metric.unit}; lower is better)"
    chart = history_chart(timeline, title, points, levels, events, unit=f" {metric.unit}")
    return Figure(chart, notes)


def error_figure(
    series: Series,
    output: tuple[str, Sequence[Sample]],
    figure: ErrorFigure,
    events: Sequence[Event],
    with_tolerance: bool = True,
) -> Figure:
    name, samples = output
    points, marks = [], [event for event in events if event.output in ("", name)]
    for sample in samples:
        if (value := figure.value(sample.result, name)) is None:
            marks.append(Event(sample.place, Kind.FAULT, "the error is not finite"))
        else:
            points.append(Point(sample, value))
    levels = list(_levels(EAGER, samples, lambda result: figure.eager(result, name)))
    if with_tolerance:
        levels += _levels(TOLERANCE, samples, lambda result: figure.tolerated(result, name))
    title = f"{figure.label} ({figure.unit})"
    chart = history_chart(series.timeline, title, points, levels, marks, is_error=True)
    return Figure(chart, _notes_on_the_end(series.shown, points, "this figure"))


def outputs_of(series: Series, figure: ErrorFigure) -> dict[str, tuple[str, list[Sample]]]:
    """List the outputs by name and dtype, since another dtype gets another chart."""
    outputs: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample in series.shown:
        for name in figure.outputs(sample.result):
            checked = sample.result.outputs.get(name)
            outputs[name, checked.dtype if checked else "unchecked"].append(sample)
    return {f"{name} ({dtype})": (name, found) for (name, dtype), found in outputs.items()}


def why_no_errors(series: Series) -> str:
    if any(sample.result.unchecked for sample in series.shown):
        return "This case has no reference, so it is timed, but its precision is unchecked."
    return "No output of this case was checked in these commits."


def event_rows(series: Series, events: Iterable[Event]) -> list[Row]:
    """The newest first."""
    stops = series.timeline.stops
    return [
        {"Commit": stops[place].commit_label, "Event": kind.value, "Details": details}
        | {"Subject": stops[place].subject}
        for place, kind, details, _ in sorted(set(events), reverse=True)
    ]


def peers_of(samples: Iterable[Sample]) -> list[str]:
    return in_peer_order(peer for sample in samples for peer in sample.result.peers)


def speedups(samples: Sequence[Sample], peer: str, device: Device) -> Iterator[Point]:
    for sample in samples:
        result = sample.result
        if result.time and (speedup := speedup_of(result, peer, device)):
            noise = sum(one.iqr_us / one.median_us for one in (result.time, result.peers[peer]))
            yield Point(sample, speedup, speedup * noise)


def speedup_of(result: CaseResult, peer: str, device: Device) -> float | None:
    figures = figures_of(result, device)
    return figures.share_of_copy_speed if peer == COPY else figures.speedups.get(peer)


def speedup_title(peer: str) -> str:
    return "Share of copy speed (×)" if peer == COPY else f"Speedup over {peer_name(peer)} (×)"


def _notes_on_the_end(samples: Sequence[Sample], points: Sequence[Point], what: str) -> list[str]:
    """A line that stops early must not pass for today's figure."""
    if not points:
        return []
    notes, last = [], points[-1].sample.run
    if later := len(list(takewhile(lambda one: one.run is not last, reversed(samples)))):
        notes.append(f"This ends at {last.commit_label}. Later runs that lack {what}: {later}.")
    loose = list(takewhile(lambda one: not one.sample.run.is_committed, reversed(points)))
    if loose:
        origins = " or ".join(sorted({f"a {one.sample.run.origin}" for one in loose}))
        which = "last point is" if len(loose) == 1 else f"last {len(loose)} points are each"
        notes.append(
            f"The {which} from {origins}. Only committed runs from clean trees give a line, "
            "a trend and change points."
        )
    return notes


def _gate_levels(places: range, accepted: float, limit: float) -> list[Level]:
    return [Level(BASELINE, places, accepted), Level(THRESHOLD, places, limit)]


def _levels(
    mark: str, samples: Sequence[Sample], value_of: Callable[[CaseResult], float | None]
) -> Iterator[Level]:
    for value, group in groupby(samples, lambda sample: value_of(sample.result)):
        places = [sample.place for sample in group]
        if value is not None:
            yield Level(mark, range(min(places), max(places) + 1), value)
