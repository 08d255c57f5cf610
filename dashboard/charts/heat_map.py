"""Cases by commits, shaded by precision."""

from collections.abc import Sequence

from kernelgate.dashboard.charts import styles
from kernelgate.dashboard.charts.axes import commit_axis
from kernelgate.dashboard.charts.styles import Row, Spec, by_mark, chart, layer, tooltip
from kernelgate.dashboard.data.drift_map import DriftRow, State
from kernelgate.dashboard.data.series import Kind
from kernelgate.dashboard.data.timeline import Timeline

_ROW_PIXELS = 17
_STYLES: dict[str, tuple[str, str]] = {
    State.SAME: (styles.GREY + "30", "square"),
    State.OTHER: (styles.GREY + "A0", "square"),
    State.LESS: (styles.BLUE, "square"),
    State.MORE: (styles.ORANGE, "square"),
    State.DOUBLED: (styles.VERMILION, "square"),
    State.WRONG: ("#A83A8A", "square"),
}


def heat_map(timeline: Timeline, rows: Sequence[DriftRow]) -> Spec:
    def cell(row: DriftRow, places: range, mark: str, text: str) -> Row:
        ends = dict.fromkeys(timeline.describe(place) for place in (places[0], places[-1]))
        about = {"case": row.case_id, "commit": " … ".join(ends), "mark": mark, "text": text or "–"}
        return about | {"place": places.start - 0.5, "end": places.stop - 0.5}

    cells = [
        cell(row, places, shade.state, shade.detail)
        for row in rows
        for places, shade in row.stretches
    ]
    changes = [
        cell(row, places, Kind.BITS, "against the run before")
        | {"middle": (places[0] + places[-1]) / 2}
        for row in rows
        for places in row.bit_changes
    ]
    colour, shape = by_mark(
        _STYLES | {Kind.BITS: ("currentColor", "diamond")}, orient="top", columns=4
    )
    x = commit_axis(timeline)
    x["axis"] |= {"orient": "top"}  # where the worst cases are
    y = {
        "field": "case",
        "type": "nominal",
        "title": None,
        "scale": {"domain": [row.case_id for row in rows], "paddingInner": 0.12},
        "axis": {"labelLimit": 460, "labelOverlap": False, "labelFontSize": 11},
    }
    details = tooltip({"case": "Case", "commit": "Commits", "mark": "State", "text": "Details"})
    dot = {"type": "point", "filled": True, "size": 40, "opacity": 1}
    middle = x | {"field": "middle"}
    layers = [
        layer(
            "cells",
            cells,
            {"type": "rect"},
            x=x,
            x2={"field": "end"},
            y=y,
            color=colour,
            tooltip=details,
        ),
        layer("bits", changes, dot, x=middle, y=y, color=colour, shape=shape, tooltip=details),
    ]
    return chart(layers, _ROW_PIXELS * len(rows))
