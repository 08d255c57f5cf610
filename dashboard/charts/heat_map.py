"""Cases by commits, shaded by precision."""

from collections.abc import Callable, Sequence

from kernelgate.dashboard.charts import styles
from kernelgate.dashboard.charts.axes import CASE_ROW_PIXELS, case_axis, commit_axis
from kernelgate.dashboard.charts.names import IN_A_CHART, short_names
from kernelgate.dashboard.charts.styles import Row, Spec, by_mark, chart, layer, tooltip
from kernelgate.dashboard.data.drift_map import DriftRow, State, Stretch
from kernelgate.dashboard.data.series import Kind
from kernelgate.dashboard.data.timeline import Timeline

_STYLES: dict[str, tuple[str, str]] = {
    State.SAME: (styles.GREY + "30", "square"),
    State.OTHER: (styles.GREY + "A0", "square"),
    State.LESS: (styles.BLUE, "square"),
    State.MORE: (styles.ORANGE, "square"),
    State.DOUBLED: (styles.VERMILION, "square"),
    State.WRONG: ("#A83A8A", "square"),
}


def heat_map(timeline: Timeline, rows: Sequence[DriftRow], link_to: Callable[[str], str]) -> Spec:
    """`link_to` gives the address that a click on a case's cell opens."""
    names = short_names((row.case_id for row in rows), IN_A_CHART)
    links = {case_id: link_to(case_id) for case_id in names}

    def cell(row: DriftRow, stretch: Stretch) -> Row:
        places, shade = stretch
        ends = dict.fromkeys(timeline.describe(place) for place in (places[0], places[-1]))
        return {
            "case": row.case_id,
            "name": names[row.case_id],
            "link": links[row.case_id],
            "commit": " … ".join(ends),
            "mark": shade.state,
            "state": shade.state,
            "text": shade.detail or "–",
            "place": places.start - 0.5,
            "end": places.stop - 0.5,
        }

    cells = [cell(row, stretch) for row in rows for stretch in row.stretches]
    changes = [
        cell(row, stretch)
        | {"mark": Kind.BITS, "middle": (stretch.places[0] + stretch.places[-1]) / 2}
        | {"state": f"{stretch.shade.state}; the bits changed here"}
        for row in rows
        for stretch in row.bit_changes
    ]
    colour, shape = by_mark(_STYLES | {Kind.BITS: ("currentColor", "diamond")}, orient="top")
    x = commit_axis(timeline)
    x = x | {"axis": x["axis"] | {"orient": "top"}}  # where the worst cases are
    common = {
        "y": case_axis(names.values()),
        "color": colour,
        "href": {"field": "link", "type": "nominal"},
        "tooltip": tooltip(
            {"case": "Case", "commit": "Commits", "state": "State", "text": "Details"}
        ),
    }
    dot = {"type": "point", "filled": True, "size": 40, "opacity": 1}
    layers = [
        layer("cells", cells, {"type": "rect"}, x=x, x2={"field": "end"}, **common),
        layer("bits", changes, dot, x=x | {"field": "middle"}, shape=shape, **common),
    ]
    return chart(layers, CASE_ROW_PIXELS * len(rows))
