"""The axes that several charts have."""

import json
import math
from collections.abc import Iterable
from functools import lru_cache

from kernelgate.dashboard.charts.styles import GREY, Row, Spec, quantity
from kernelgate.dashboard.data.timeline import Timeline

_MAX_LABELS = 24
_LINEAR_RANGE = 20
CASE_ROW_PIXELS = 31


@lru_cache(maxsize=8)  # so nobody may change what it gives
def commit_axis(timeline: Timeline) -> Spec:
    """Numeric, so that thousands of commits need neither a band nor a label each."""
    shown = timeline.shown
    ticks = shown[:: -math.ceil(len(shown) / _MAX_LABELS)][::-1]
    labels = json.dumps({place: timeline.stops[place].commit_label for place in ticks})
    axis = {
        "values": list(ticks),
        "labelExpr": f"{labels}[datum.value]",
        "labelAngle": -35,
        "labelOverlap": "parity",
        "labelPadding": 4,
        "grid": False,
        "ticks": True,
        "tickColor": GREY,
    }
    scale = {"domain": [shown.start - 0.5, shown.stop - 0.5], "nice": False, "zero": False}
    return quantity("place", "Commit (oldest to newest)", axis=axis, scale=scale)


def case_axis(names: Iterable[str]) -> Spec:
    """Each name stands above its row. Beside it, names would take all of a narrow chart."""
    axis = {
        "labelAlign": "left",
        "labelBaseline": "bottom",
        "labelOffset": -6,
        "labelPadding": 0,
        "labelLimit": 0,
        "labelOverlap": False,
        "labelFontSize": 12,
        "ticks": False,
        "domain": False,
        "zindex": 1,
    }
    scale = {"domain": list(names), "paddingInner": 0.64, "paddingOuter": 0.35, "align": 1}
    return {"field": "name", "type": "nominal", "title": None, "scale": scale, "axis": axis}


def time_axis(title: str, rows: list[Row]) -> Spec:
    """Span at least 1% either way, or the slightest noise would fill the chart."""
    values = [row[end] for row in rows for end in ("value", "low", "high") if end in row] or [1]
    middle = (min(values) + max(values)) / 2
    reach = max(1.15 * (max(values) - middle), middle / 100)
    scale = {"domain": [max(middle - reach, 0), middle + reach], "nice": False}
    return quantity("value", title, axis={"format": ",~r", "tickCount": 6}, scale=scale)


def error_axis(title: str, rows: list[Row]) -> Spec:
    """Start at zero, unless a distant tolerance would then press the errors flat."""
    values = [row["value"] for row in rows] or [0]
    axis: Spec = {"format": ".2~e" if max(values) else "d", "tickCount": 5}
    if min(values) > 0 and max(values) > _LINEAR_RANGE * min(values):
        powers = range(math.floor(math.log10(min(values))), 1 + math.ceil(math.log10(max(values))))
        axis |= {"values": [10.0**power for power in powers]}
        return quantity("value", [title, "logarithmic"], axis=axis, scale={"type": "log"})
    return quantity("value", title, axis=axis, scale={"domain": [0, 1.1 * max(values) or 1]})
