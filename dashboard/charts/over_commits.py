"""A figure over commits, with its band, the levels that it is held against, and events."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import cycle
from typing import NamedTuple

from kernelgate.dashboard.charts.axes import commit_axis, error_axis, time_axis
from kernelgate.dashboard.charts.names import IN_A_CHART, short_names
from kernelgate.dashboard.charts.styles import (
    BASELINE,
    EAGER,
    LINE_STYLES,
    NOISE,
    POINTS,
    SERIES_STYLES,
    THRESHOLD,
    TOLERANCE,
    Row,
    Spec,
    by_mark,
    chart,
    layer,
    quantity,
    styles_of,
    tooltip,
)
from kernelgate.dashboard.data.series import Event, Sample, Series
from kernelgate.dashboard.data.timeline import Timeline
from kernelgate.gate.comparability import Conditions, comparable_series
from kernelgate.records.stored_run import Origin, StoredRun
from kernelgate.records.toolchains import toolchain_of

# A chart is some 1,000 pixels wide. Past this many commits, neighbours share a slot.
MAX_SLOTS = 200
_MAX_STEMS = 30  # more would hide the data
_LANE_PIXELS = 13
_PICKED_BY = "text", "commit"
_RUN_DETAILS = {"commit": "Commit", "origin": "Run", "measured": "Measured"}


class Point(NamedTuple):
    sample: Sample
    value: float
    noise: float = 0  # the width of its band


class Level(NamedTuple):
    mark: str
    places: range
    value: float


def history_chart(
    series: Series,
    title: str,
    points: Sequence[Point],
    levels: Sequence[Level],
    events: Sequence[Event],
    *,
    unit: str = "",
    is_error: bool = False,
) -> Spec:
    timeline, labels = series.timeline, series.labels
    slots = MAX_SLOTS // 2 if is_error else MAX_SLOTS  # errors' charts stand in pairs
    dots = _thinned([_dot(point, unit, labels) for point in points], timeline, slots)
    lines = series.error_lines if is_error else series.time_lines
    line = _thinned(_medians(points, lines, labels, Origin.COMMITTED), timeline, slots)
    has_noise = any(point.noise for point in points)
    band = [row | {"mark": NOISE} for row in line] if has_noise else []
    rules, flags = _rules(levels), _flags(events, timeline, slots // 3)
    own = dict(zip(sorted({*labels.values()}, key=_by_number), cycle(LINE_STYLES)))
    colour, shape = by_mark(own | styles_of([*dots, *band[:1], *rules, *flags]))
    x = commit_axis(timeline)
    y = (error_axis if is_error else time_axis)(title, [*dots, *band, *rules])
    stretch = {"field": "stretch", "type": "nominal"}
    dashes = {"condition": {"test": "datum.dashed", "value": [6, 4]}, "value": [1, 0]}
    lane = {"expr": f"-8 - {_LANE_PIXELS} * datum.lane"}
    above = {"type": "point", "filled": True, "size": 110, "opacity": 1, "y": lane}
    happened = tooltip({"commit": "Commit", "mark": "Event", "text": "Details"})
    layers = [
        layer(
            "band",
            band,
            {"type": "area", "opacity": 0.3},
            x=x,
            y=y | {"field": "low"},
            y2={"field": "high"},
            color=colour,
            detail=stretch,
        ),
        layer(
            "stems",
            flags if len(flags) <= _MAX_STEMS else [],
            {"type": "rule", "opacity": 0.4},
            x=x,
            color=colour,
        ),
        layer(
            "levels",
            rules,
            # A solid one is wide, or it would hide under a kernel that is exactly on it.
            {"type": "rule", "opacity": 0.75, "strokeWidth": {"expr": "datum.dashed ? 2 : 5"}},
            x=x,
            x2={"field": "end"},
            y=y,
            color=colour,
            strokeDash=dashes,
        ),
        layer("line", line, {"type": "line"}, x=x, y=y, color=colour, detail=stretch),
        _dots(dots, x, y, colour, shape, _RUN_DETAILS | {"text": "Value"}),
        layer("events", flags, above, x=x, color=colour, shape=shape, tooltip=happened),
    ]
    return chart(layers, 220, is_picked_by=_PICKED_BY if dots else ())


def cases_chart(timeline: Timeline, title: str, points: Mapping[str, Sequence[Point]]) -> Spec:
    """One line for each case, through the medians of its committed runs."""
    names, rows = short_names(points, IN_A_CHART), []
    for case_id, own in points.items():
        results = [(run.head, result) for (_, run, result), *_ in own]
        numbers = comparable_series(results, Conditions.of_time)
        lines = {run.id: number for (run, _), number in zip(results, numbers, strict=True)}
        for row in _thinned(_medians(own, lines, {}, names[case_id]), timeline, MAX_SLOTS // 4):
            commit = timeline.describe(row["place"])
            rows.append(row | {"case": case_id, "commit": commit, "text": f"{row['value']:.4g}"})
    colour, shape = by_mark(dict(zip(names.values(), SERIES_STYLES, strict=False)))
    x, y = commit_axis(timeline), quantity("value", title, scale={"zero": False})
    stretch = {"field": "stretch", "type": "nominal"}
    details = {"case": "Case", "commit": "Commit", "text": "Value"}
    line = layer("line", rows, {"type": "line"}, x=x, y=y, color=colour, detail=stretch)
    return chart([line, _dots(rows, x, y, colour, shape, details)], 420, is_picked_by=_PICKED_BY)


def _dots(
    rows: list[Row], x: Spec, y: Spec, colour: Spec, shape: Spec, details: dict[str, str]
) -> Spec:
    mark = {"type": "point", "filled": True, "opacity": 1, "size": 55 if len(rows) < 120 else 22}
    return layer(POINTS, rows, mark, x=x, y=y, color=colour, shape=shape, tooltip=tooltip(details))


def _dot(point: Point, unit: str, labels: Mapping[str, str]) -> Row:
    place, run, result = point.sample
    outcome = "" if result.outcome == "ok" else f" ({result.outcome})"
    return {
        "place": place,
        "value": point.value,
        "mark": labels.get(run.head.id, run.origin),
        "text": f"{point.value:.5g}{unit}{outcome}",
        **_about(run, result.card_id),
    }


@lru_cache(maxsize=4096)  # each chart of each case asks again
def _about(run: StoredRun, own_card: str) -> Row:
    card, toolchain = own_card or run.head.card_id, toolchain_of(run.head)
    origin = [run.origin, toolchain.label if toolchain.release else "", card and f"card {card}"]
    return {
        "commit": f"{run.commit_label} {run.subject}".strip(),
        "origin": ", ".join(filter(None, origin)),
        "measured": run.measured,
    }


def _medians(
    points: Sequence[Point], lines: Mapping[str, int], labels: Mapping[str, str], mark: str
) -> list[Row]:
    """Only comparable results share a stretch of line, or their step would read as the kernel's."""
    groups = defaultdict(list)
    for (place, run, _), value, noise in points:
        if (stretch := lines.get(run.head.id)) is not None:
            label = labels.get(run.head.id, mark)
            groups[place, stretch, label].append((value, value - noise / 2, value + noise / 2))
    rows = []
    for (place, stretch, label), group in groups.items():
        value, low, high = group[0]
        if group[1:]:
            values, lows, highs = zip(*group, strict=True)
            value, low, high = statistics.median(values), min(lows), max(highs)
        ends = {"low": max(low, 0), "high": high}
        rows.append({"place": place, "stretch": stretch, "mark": label, "value": value, **ends})
    return rows


def _by_number(label: str) -> tuple[int, str]:
    return len(label), label  # so that 3.10 follows 3.9


def _thinned(rows: list[Row], timeline: Timeline, slots: int) -> list[Row]:
    """Keep the lowest and the highest row of each slot, so that no spike is lost."""
    if len(rows) <= 2 * slots:
        return rows
    slot_of, groups = _slots(timeline, slots), defaultdict(list)
    for number, row in enumerate(rows):
        groups[slot_of(row["place"]), row["mark"], row.get("stretch")].append(
            (row["value"], number)
        )
    kept = {number for group in groups.values() for _, number in (min(group), max(group))}
    return [rows[number] for number in sorted(kept | {len(rows) - 1})]


def _slots(timeline: Timeline, slots: int) -> Callable[[int], int]:
    width = math.ceil(len(timeline.shown) / slots)
    return lambda place: (place - timeline.shown.start) // width


def _rules(levels: Sequence[Level]) -> list[Row]:
    order = [THRESHOLD, TOLERANCE, BASELINE, EAGER]
    return [
        {"mark": mark, "place": places.start - 0.5, "end": places.stop - 0.5, "value": value}
        | {"dashed": mark in (THRESHOLD, TOLERANCE)}
        for mark, places, value in sorted(levels, key=lambda level: order.index(level.mark))
    ]


def _flags(events: Sequence[Event], timeline: Timeline, slots: int) -> list[Row]:
    """Stacked above the plot where they are close. Only a crowd of one kind shares flags."""
    slot_of, counts = _slots(timeline, slots), Counter(event.kind for event in events)
    groups = defaultdict(list)
    for event in events:
        near = slot_of(event.place) if counts[event.kind] > slots else event.place
        groups[event.kind, near].append(event)
    lanes: dict[int, list[str]] = defaultdict(list)
    flags = []
    for first, *others in groups.values():
        kinds = lanes[slot_of(first.place)]
        kinds += [] if first.kind in kinds else [first.kind]
        flags.append(
            {
                # Between the two runs, if it is not known which commit made it.
                "place": (first.since + first.place) / 2 if first.span else first.place,
                "lane": kinds.index(first.kind),
                "mark": first.kind,
                "commit": f"one of {first.span}" if first.span else timeline.describe(first.place),
                "text": first.text + (f" (and {len(others)} more)" if others else ""),
            }
        )
    return flags
