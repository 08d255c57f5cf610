"""How each kind of mark looks. No two differ by colour alone, and all show on both themes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kernelgate.dashboard.data.series import Kind
from kernelgate.records.stored_run import Origin

Spec = dict[str, Any]
Row = dict[str, Any]

# Okabe and Ito's colours, which colour-blind readers can tell apart. Grey stands in for black.
BLUE, ORANGE, GREEN, VERMILION = "#1479B8", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, GREY = "#56B4E9", "#CC79A7", "#8C8C8C"

_LINE = "M-1.6,-0.25H1.6V0.25H-1.6Z"
_DASHES = "M-1.6,-0.25H-0.3V0.25H-1.6ZM0.3,-0.25H1.6V0.25H0.3Z"
_CROSS = "M-1,-0.6L-0.6,-1L0,-0.4L0.6,-1L1,-0.6L0.4,0L1,0.6L0.6,1L0,0.4L-0.6,1L-1,0.6L-0.4,0Z"
_HOURGLASS = "M-0.8,-0.9H0.8L-0.8,0.9H0.8Z"

NOISE, BASELINE, THRESHOLD = "noise band", "baseline", "threshold"
EAGER, TOLERANCE = "eager PyTorch", "tolerance"

STYLES: dict[str, tuple[str, str]] = {
    Origin.COMMITTED: (BLUE, "circle"),
    Origin.LOCAL: (ORANGE, "diamond"),
    Origin.DIRTY: (PURPLE, "cross"),
    NOISE: (SKY, "square"),
    BASELINE: (GREEN, _LINE),
    THRESHOLD: (VERMILION, _DASHES),
    EAGER: (GREEN, _LINE),
    TOLERANCE: (VERMILION, _DASHES),
    Kind.CHANGE_POINT: (VERMILION, "triangle-down"),
    Kind.CARD_STEP: (GREY, _HOURGLASS),
    Kind.ACCEPTED: (GREEN, "triangle-right"),
    Kind.TOOLCHAIN: (GREY, "square"),
    Kind.BREAK: (GREY, "triangle-up"),
    Kind.BITS: (ORANGE, "triangle-left"),
    Kind.FAULT: (VERMILION, _CROSS),
}
SERIES_STYLES = [
    (BLUE, "circle"),
    (ORANGE, "square"),
    (GREEN, "triangle-up"),
    (VERMILION, "diamond"),
    (SKY, "triangle-down"),
    (PURPLE, "cross"),
    (GREY, "triangle-right"),
]  # Of toolchains, which share a chart with the marks above.
LINE_STYLES = [
    (BLUE, "circle"),
    (ORANGE, "square"),
    (PURPLE, "triangle-up"),
    (SKY, "diamond"),
    (GREY, "circle"),
]
POINTS, BARS = "points", "bars"  # the names of the layers that a pointer picks from

_SYMBOL_PIXELS, _CHARACTER_PIXELS = 34, 6  # of an entry in a legend
_LEGEND = {
    "orient": "bottom",
    "offset": 6,
    "labelLimit": 0,
    "labelFontSize": 13,
    "labelOffset": 6,
    "symbolOpacity": 1,
    "symbolSize": 90,
    "symbolStrokeWidth": 0,
}


def styles_of(rows: Iterable[Row]) -> dict[str, tuple[str, str]]:
    present = {row["mark"] for row in rows}
    return {name: style for name, style in STYLES.items() if name in present}


def by_mark(styles: Mapping[str, tuple[str, str]], **legend: Any) -> tuple[Spec, Spec]:
    """The colour and the shape of each row's `mark`, which share one legend."""
    entry = _SYMBOL_PIXELS + _CHARACTER_PIXELS * max(map(len, styles), default=0)
    legend = _LEGEND | {"columns": {"expr": f"max(1, floor(width / {entry}))"}} | legend
    common = {"field": "mark", "type": "nominal", "title": None, "legend": legend}
    colours, shapes = ([style[part] for style in styles.values()] for part in (0, 1))
    return (
        common | {"scale": {"domain": list(styles), "range": colours}},
        common | {"scale": {"domain": list(styles), "range": shapes}},
    )


def quantity(field: str, title: str | list[str], **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": title} | more


def tooltip(fields: Mapping[str, str]) -> list[Spec]:
    """Show each field under its title. Fields hold text, so that no format rounds them again."""
    return [{"field": name, "type": "nominal", "title": title} for name, title in fields.items()]


def layer(name: str, rows: list[Row], mark: Spec, **encoding: Any) -> Spec:
    # Describing each mark for screen readers is slow, and the tables serve them better.
    mark = mark | {"aria": False}
    return {"name": name, "data": {"values": rows}, "mark": mark, "encoding": encoding}


def chart(layers: list[Spec], height: int, is_picked_by: Sequence[str] = ()) -> Spec:
    """`height` is that of the plot, whatever the axes and legends need.

    A finger opens no tooltip. So the fields `is_picked_by` of the mark that was last pointed at
    stand above the chart.
    """
    drawn = [one for one in layers if one["data"]["values"]]
    spec = {"layer": drawn, "height": height, "autosize": {"type": "fit-x", "contains": "padding"}}
    picked = next((one for one in drawn if one["name"] in (POINTS, BARS)), None)
    if not (picked and is_picked_by):
        return spec
    select: Spec = {"type": "point", "on": "pointerover, pointerdown", "fields": list(is_picked_by)}
    select |= {"nearest": picked["name"] == POINTS, "clear": False, "toggle": False}
    picked["params"] = [{"name": "picked", "select": select}]
    readout = " + ' · ' + ".join(f"picked.{field}[0]" for field in is_picked_by)
    text = {"expr": f"picked.{is_picked_by[0]} ? {readout} : ' '"}
    look = {
        "anchor": "start",
        "frame": "group",
        "fontSize": 13,
        "fontWeight": "normal",
        "offset": 0,
    }
    return spec | {"title": {"text": text, "limit": {"expr": "width"}} | look}
