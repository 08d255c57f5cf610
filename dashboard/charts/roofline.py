"""TFLOP/s against FLOPs per byte, under roofs that were measured beside the cases."""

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

_KERNEL, _MEMORY, _COMPUTE = "kernel", "the fastest copy's bandwidth", "the most TFLOP/s measured"
_STYLES = {
    _KERNEL: (styles.BLUE, "circle"),
    _MEMORY: styles.STYLES[styles.BASELINE],
    _COMPUTE: styles.STYLES[styles.THRESHOLD],
}


def roofline_chart(cases: Sequence[Headroom]) -> Spec:
    """Draw the cases that have FLOPs, of which there must be one, and every copy."""
    counted = [case for case in cases if case.flops]
    cold = [case for case in cases if not case.is_warm] or cases
    tb_per_s = max(case.copy_gb_per_s for case in cold) / 1e3
    most = max(max(one.flops / one.least_us / 1e6, one.matmul_tflop_per_s) for one in counted)
    ridge = most / tb_per_s
    intensities = [ridge, *(case.flops_per_byte for case in counted)]
    left, right = min(intensities) / 2, max(intensities) * 2
    roofs = [
        {"mark": mark, "intensity": intensity, "value": min(intensity * tb_per_s, most)}
        for mark, ends in ((_MEMORY, (left, ridge)), (_COMPUTE, (ridge, right)))
        for intensity in ends
    ]
    points = [
        {
            "case": case.case_id,
            "mark": _KERNEL,
            "intensity": case.flops_per_byte,
            "value": case.tflop_per_s,
            "text": f"{case.tflop_per_s:.4g} TFLOP/s at {case.flops_per_byte:.4g} FLOPs per byte, "
            f"in {describe_time(case.time_us)}",
        }
        for case in counted
    ]
    colour, shape = by_mark(_STYLES)
    logarithmic: Spec = {"scale": {"type": "log"}, "axis": {"format": "~r", "tickCount": 5}}
    x = quantity("intensity", "Intensity (FLOPs per byte, logarithmic)", **logarithmic)
    y = quantity("value", "Speed (TFLOP/s, logarithmic)", **logarithmic)
    line = {"type": "line", "strokeDash": {"expr": f"datum.mark == '{_COMPUTE}' ? [6, 4] : []"}}
    dot = {"type": "point", "filled": True, "size": 70, "opacity": 0.9}
    details = tooltip({"case": "Case", "text": "Kernel"})
    layers = [
        layer("roofs", roofs, line, x=x, y=y, color=colour),
        layer(POINTS, points, dot, x=x, y=y, color=colour, shape=shape, tooltip=details),
    ]
    return chart(layers, 360, is_picked_by=("text", "case"))
