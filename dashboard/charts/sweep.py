"""A sweep's time against its size, beside its peers'."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from kernelgate.dashboard.charts.styles import (
    POINTS,
    SERIES_STYLES,
    Spec,
    by_mark,
    chart,
    layer,
    quantity,
    tooltip,
)
from kernelgate.dashboard.data.sweeps import Line
from kernelgate.report.units import describe_time, unit_for

_KERNEL = "the kernel"


def sweep_chart(line: Line, peers: Mapping[str, str]) -> Spec:
    """`peers` lead from their keys to their names."""
    timings = [
        (name, size, case.id, timing.median_us)
        for size, case in line.points
        for name, timing in [(_KERNEL, case.time), *((peers[x], case.peers.get(x)) for x in peers)]
        if timing and timing.median_us > 0
    ]
    unit = unit_for(min(time_us for *_, time_us in timings))
    rows = [
        {"mark": name, "size": size, "case": case_id, "value": time_us / unit.us}
        | {"text": describe_time(time_us)}
        for name, size, case_id, time_us in timings
    ]
    colour, shape = by_mark(dict(zip([_KERNEL, *peers.values()], cycle(SERIES_STYLES))))
    x = _size_axis(line.size_title, [size for size, _ in line.points])
    axis, scale = {"format": ",~r", "tickCount": 6}, {"type": "log", "nice": False, "padding": 24}
    y = quantity("value", f"Time ({unit.name}, logarithmic)", scale=scale, axis=axis)
    dot = {"type": "point", "filled": True, "size": 60, "opacity": 1}
    details = tooltip({"case": "Case", "mark": "Of", "text": "Time"})
    layers = [
        layer("line", rows, {"type": "line"}, x=x, y=y, color=colour),
        layer(POINTS, rows, dot, x=x, y=y, color=colour, shape=shape, tooltip=details),
    ]
    return chart(layers, 400, is_picked_by=("text", "mark", "case"))


def _size_axis(title: str, sizes: Sequence[float]) -> Spec:
    kind, word = ("log", "logarithmic") if min(sizes) > 0 else ("linear", "linear")
    axis = {"values": list(sizes), "format": ",~r", "labelOverlap": "greedy"}
    scale = {"type": kind, "nice": False, "padding": 16}
    return quantity("size", f"{title} ({word})", scale=scale, axis=axis)
