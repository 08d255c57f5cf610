"""The largest changes in time between two sides, as bars."""

import math
from collections.abc import Sequence

from kernelgate.dashboard.charts import styles
from kernelgate.dashboard.charts.axes import CASE_ROW_PIXELS, case_axis
from kernelgate.dashboard.charts.names import IN_A_CHART, short_names
from kernelgate.dashboard.charts.styles import Spec, by_mark, chart, layer, quantity, tooltip
from kernelgate.dashboard.data.comparison import Difference
from kernelgate.report.units import describe_step

MAX_BARS = 15
_LONGER, _SHORTER = "B takes longer", "B takes less time"
# The least reach of the axis, in per cent. Without it, noise would look like a large change.
_LEAST_REACH = 5


def changes_chart(differences: Sequence[Difference]) -> Spec:
    timed = [(one, 100 * one.time_change) for one in differences if one.time_change is not None]
    largest = sorted(timed, key=lambda pair: -abs(math.log1p(pair[1] / 100)))[:MAX_BARS]
    names = short_names((one.case_id for one, _ in largest), IN_A_CHART)
    rows = [
        {
            "case": one.case_id,
            "name": names[one.case_id],
            "change": change,
            "mark": _LONGER if change > 0 else _SHORTER,
            "text": f"{describe_step(one.a_us or 0, one.b_us or 0)} ({change:+z.1f}%)",
            "changed": ", ".join(one.changed) or "nothing on record",
        }
        for one, change in largest
    ]
    ends = [-_LEAST_REACH, _LEAST_REACH, *(change for _, change in timed)]
    colour, _ = by_mark({_LONGER: (styles.ORANGE, "square"), _SHORTER: (styles.BLUE, "square")})
    bars = layer(
        styles.BARS,
        rows,
        {"type": "bar"},
        x=quantity(
            "change",
            "Change in time from A to B (%)",
            scale={"domain": [min(ends), max(ends)], "nice": True},
            axis={"grid": True},
        ),
        y=case_axis(names.values()),
        color=colour,
        tooltip=tooltip({"case": "Case", "text": "Time", "changed": "Changed with it"}),
    )
    # A short bar lies far from its name, and its track leads the eye there.
    track = {"type": "rect", "color": styles.GREY, "opacity": 0.12}
    tracks = layer("tracks", rows, track, y=case_axis(names.values()))
    return chart([tracks, bars], CASE_ROW_PIXELS * len(rows), is_picked_by=("text", "case"))
