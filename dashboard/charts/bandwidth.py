"""Achieved bandwidth against bytes moved, beside that of a plain copy."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from kernelgate.dashboard.charts import styles
from kernelgate.dashboard.charts.styles import (
    POINTS,
    Spec,
    by_mark,
    chart,
    layer,
    quantity,
    tooltip,
)
from kernelgate.dashboard.data.headroom import Headroom
from kernelgate.report.units import describe_time

_COLD, _WARM, _COPY = "kernel", "kernel, warm in L2", "plain copy of the same bytes"
_STYLES = {
    _COLD: (styles.BLUE, "circle"),
    _WARM: (styles.ORANGE, "diamond"),
    _COPY: styles.STYLES[styles.BASELINE],
}


def bandwidth_chart(cases: Sequence[Headroom]) -> Spec:
    points = [
        {
            "case": case.case_id,
            "mb": case.megabytes,
            "value": case.gb_per_s,
            "mark": _WARM if case.is_warm else _COLD,
            "text": f"{case.megabytes:.4g} MB in {describe_time(case.time_us)}, "
            f"{case.gb_per_s:.0f} GB/s",
            "copy": f"{describe_time(case.copy_us)}, {case.copy_gb_per_s:.0f} GB/s",
        }
        for case in cases
    ]
    copies = defaultdict(list)
    for case in cases:
        copies[case.megabytes].append(case.copy_gb_per_s)
    curve = [
        {"mb": megabytes, "value": statistics.median(speeds), "mark": _COPY}
        for megabytes, speeds in sorted(copies.items())
    ]
    colour, shape = by_mark(_STYLES)
    x = quantity(
        "mb",
        "Bytes moved (MB, logarithmic)",
        scale={"type": "log"},
        axis={"format": "~r", "tickCount": 6},
    )
    y = quantity("value", "Bandwidth (GB/s)")
    dot = {"type": "point", "filled": True, "size": 70, "opacity": 0.9}
    details = tooltip({"case": "Case", "text": "Kernel", "copy": "Copy"})
    layers = [
        layer("copy", curve, {"type": "line"}, x=x, y=y, color=colour),
        layer(POINTS, points, dot, x=x, y=y, color=colour, shape=shape, tooltip=details),
    ]
    return chart(layers, 360, is_picked_by=("text", "case"))
