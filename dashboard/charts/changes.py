"""The largest changes in time between two sides, as bars."""

import math
from collections.abc import Sequence

from kernelgate.dashboard.charts import styles
from kernelgate.dashboard.charts.styles import Spec, by_mark, chart, layer, quantity, tooltip
from kernelgate.dashboard.data.comparison import Difference

MAX_BARS = 15
_ROW_PIXELS = 20
_LONGER, _SHORTER = "B takes longer", "B takes less time"
# The least reach of the axis, in per cent. Without it, noise would look like a large change.
_LEAST_REACH = 5


def changes_chart(differences: Sequence[Difference]) -> Spec:
    timed = [(one, 100 * one.time_change) for one in differences if one.time_change is not None]
    rows = [
        {
            "case": one.case_id,
            "change": change,
            "mark": _LONGER if change > 0 else _SHORTER,
            "text": f"{one.a_us:.2f} → {one.b_us:.2f} µs ({change:+z.1f}%)",
            "changed": ", ".join(one.changed) or "nothing on record",
        }
        for one, change in sorted(timed, key=lambda pair: -abs(math.log1p(pair[1] / 100)))[
            :MAX_BARS
        ]
    ]
    ends = [-_LEAST_REACH, _LEAST_REACH, *(change for _, change in timed)]
    colour, _ = by_mark({_LONGER: (styles.ORANGE, "square"), _SHORTER: (styles.BLUE, "square")})
    bars = layer(
        "bars",
        rows,
        {"type": "bar"},
        x=quantity(
            "change",
            "Change in time from A to B (%)",
            scale={"domain": [min(ends), max(ends)], "nice": True},
            axis={"grid": True},
        ),
        y={
            "field": "case",
            "type": "nominal",
            "title": None,
            "sort": None,
            "axis": {"labelLimit": 460, "labelOverlap": False, "labelFlush": False},
        },
        color=colour,
        tooltip=tooltip({"case": "Case", "text": "Time", "changed": "Changed with it"}),
    )
    return chart([bars], _ROW_PIXELS * len(rows))
