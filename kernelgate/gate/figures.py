"""The figures that reports and the dashboard derive from a case's result."""

import math
from typing import Any

from msgspec import Struct

from kernelgate.gate.metrics import COSTS
from kernelgate.gate.speed import time_flaw
from kernelgate.records.methods import marks_of
from kernelgate.records.schema import COPY, CaseResult, Device, Precision, QuantisationError


class Figures(Struct, frozen=True, kw_only=True):
    """Only a GPU's time earns a bandwidth and speedups, and only if it can be true."""

    time_us: float | None = None
    time_marks: list[str] = []  # such as "paced", if it was not timed by the usual method
    gb_per_s: float | None = None
    tflop_per_s: float | None = None
    share_of_matmul_speed: float | None = None
    share_of_copy_speed: float | None = None
    speedups: dict[str, float] = {}
    host_us: float | None = None
    peak_mb: float | None = None
    interpreter_ms: float | None = None
    unchecked: bool = False
    rel_l2_error: float | None = None  # of the worst output
    eager_rel_l2_error: float | None = None  # of that same output
    quantisation_errors: dict[str, QuantisationError] = {}


def figures_of(result: CaseResult | None, device: Device) -> Figures:
    if result is None:
        return Figures()
    untimed: dict[str, Any] = {"quantisation_errors": result.quantisation_errors}
    untimed |= {metric.key: metric.value(result) for metric in COSTS} | {
        "unchecked": result.unchecked
    }
    if result.outputs:
        worst = max(result.outputs.values(), key=_rel_l2_or_infinity)
        untimed |= {"rel_l2_error": worst.rel_l2, "eager_rel_l2_error": worst.eager_rel_l2}
    if result.time is None or result.time.median_us == 0:
        return Figures(**untimed)
    time_us = result.time.median_us
    untimed["time_marks"] = marks_of(result.method) if device.is_gpu else []
    if time_flaw(result, device):
        return Figures(time_us=time_us, **untimed)
    if device.is_host:
        return Figures(time_us=time_us)
    if device.is_interpreter:
        return Figures(interpreter_ms=time_us / 1e3, **untimed)
    speedups = speedups_of(result, device)
    rate, matmul_rate = result.flops / time_us / 1e6, result.matmul_tflop_per_s
    return Figures(
        time_us=time_us,
        gb_per_s=result.bytes_moved / time_us / 1e3 or None,
        tflop_per_s=rate or None,
        share_of_matmul_speed=rate / matmul_rate if rate and matmul_rate else None,
        share_of_copy_speed=speedups.pop(COPY, None),
        speedups=speedups,
        **untimed,
    )


def speedups_of(result: CaseResult, device: Device) -> dict[str, float]:
    """Give each peer's time over the kernel's, the copy's included."""
    if not (device.is_gpu and result.time and result.time.median_us) or time_flaw(result, device):
        return {}
    return {name: peer.median_us / result.time.median_us for name, peer in result.peers.items()}


def _rel_l2_or_infinity(output: Precision) -> float:
    return math.inf if output.rel_l2 is None else output.rel_l2
