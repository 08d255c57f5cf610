"""One case's charts over commits, each with what a reader must know to read it rightly."""

import math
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
from kernelgate.gate.drift import find_drift
from kernelgate.gate.figures import speedups_of
from kernelgate.gate.metrics import Metric
from kernelgate.gate.speed import time_flaw
from kernelgate.records.schema import COPY, CaseResult, Device
from kernelgate.report.units import unit_for

EVENT_COLUMNS = {"Commit": text(), "Event": text(), "Details": text(), "Subject": text()}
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
    chart = history_chart(series, title, points, levels, events, unit=f" {unit.name}")
    judged = f"The baseline is the one that judges {series.toolchain.label}."
    whose = [judged] if series.labels and levels else []
    return Figure(chart, [*_notes_on_the_end(series.shown, points, "a valid time"), *whose])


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
    chart = history_chart(series, speedup_title(peer), points, levels, events, unit="×")
    return Figure(chart, notes)


def cost_figure(series: Series, metric: Metric, events: Sequence[Event]) -> Figure:
    values = ((sample, metric.value(sample.result)) for sample in series.shown)
    points = [Point(sample, value) for sample, value in values if value is not None]
    if not points:
        return Figure(None, [f"No run in these commits recorded this case's {metric.name}."])
    card, timeline, levels = series.card, series.timeline, []
    notes = _notes_on_the_end(series.shown, points, f"the {metric.name}")
    result = series.accepted
    if result and series.acceptances and (accepted := metric.value(result)) is not None:
        start = max(timeline.place_of(series.acceptances[-1]), timeline.shown.start)
        growth = accepted * card.settings.for_case(series.case_id, metric.setting)
        limit = accepted + max(growth, metric.least_growth)
        levels = _gate_levels(range(start, timeline.shown.stop), accepted, limit)
        if metric.yardstick(result):
            notes.append("On a slower host than the baseline's, the gate raises this threshold.")
    title = f"{metric.name.capitalize()} ({metric.unit}; lower is better)"
    chart = history_chart(series, title, points, levels, events, unit=f" {metric.unit}")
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
    notes = _notes_on_the_end(series.shown, points, "this figure")
    if with_tolerance:
        # A term of zero is no limit by itself: the other term, or the rounding, allows the error.
        levels += _levels(TOLERANCE, samples, lambda result: figure.tolerated(result, name) or None)
        if figure.tolerated(samples[-1].result, name) == 0:
            notes.append("This term of its tolerance is 0, so it has no line.")
    title = f"{figure.label} ({figure.unit})"
    chart = history_chart(series, title, points, levels, marks, is_error=True)
    return Figure(chart, notes)


def outputs_of(series: Series, figure: ErrorFigure) -> dict[str, tuple[str, list[Sample]]]:
    """List the outputs by name and dtype, each of which gets a chart. The worst comes first."""
    outputs: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample in series.shown:
        for name in figure.outputs(sample.result):
            checked = sample.result.outputs.get(name)
            outputs[name, checked.dtype if checked else "unchecked"].append(sample)
    ordered = sorted(outputs.items(), key=lambda one: -_growth(series, one[0][0], one[1]))
    return {f"{name} ({dtype})": (name, found) for (name, dtype), found in ordered}


def _growth(series: Series, name: str, samples: Sequence[Sample]) -> float:
    """Give the largest factor by which it has drifted from its baseline, or from its first run."""
    checked = [one for sample in samples if (one := sample.result.outputs.get(name))]
    if not checked:
        return 0
    before = series.accepted.outputs.get(name, checked[0]) if series.accepted else checked[0]
    threshold = series.card.settings.for_case(series.case_id, "error_threshold")
    if any(one.outside_tolerance for one in checked):
        return math.inf
    drifts = (find_drift(now, before, threshold) for now in checked)
    return max((drift.factor for drift in drifts if drift), default=1)


def why_no_errors(series: Series) -> str:
    if any(sample.result.unchecked for sample in series.shown):
        return "This case has no reference, so it is timed, but its precision is unchecked."
    return "No output of this case was checked in these commits."


def event_rows(series: Series, events: Iterable[Event]) -> list[Row]:
    """The newest first."""
    stops = series.timeline.stops
    return [
        {
            "Commit": event.span or stops[event.place].commit_label,
            "Event": event.kind.value,
            "Details": event.text,
            "Subject": "" if event.span else stops[event.place].subject,
        }
        for event in sorted(set(events), reverse=True)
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
    return speedups_of(result, device).get(peer)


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
