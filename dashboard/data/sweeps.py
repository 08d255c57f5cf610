"""The cases of a sweep, as lines of time against size."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernelgate.gate.speed import time_flaw
from kernelgate.records.schema import CaseResult, Device


class Line(NamedTuple):
    """Cases that differ only in one parameter."""

    size_title: str
    points: list[tuple[float, CaseResult]]  # by size


def sweeps_of(results: Iterable[CaseResult], device: Device) -> dict[str, list[CaseResult]]:
    """List the sweeps in which a parameter varies. Only right results with a valid time count."""
    sweeps = defaultdict(list)
    for result in results:
        if result.sweep and result.outcome == "ok" and not time_flaw(result, device):
            sweeps[result.sweep].append(result)
    return {name: cases for name, cases in sweeps.items() if varying_parameters(cases)}


def varying_parameters(cases: Sequence[CaseResult]) -> list[str]:
    """Numbers first, and of those the one with the most values."""
    values = defaultdict(set)
    for case in cases:
        for name, value in case.parameters.items():
            values[name].add(value)
    varying = [name for name, found in values.items() if len(found) > 1]
    return sorted(varying, key=lambda name: (not _are_sizes(values[name]), -len(values[name])))


def lines_along(parameter: str, cases: Sequence[CaseResult]) -> dict[str, Line]:
    """Make a line for each value of the other parameters. Bytes stand in for a non-number."""
    others = [name for name in varying_parameters(cases) if name != parameter]
    groups = defaultdict(list)
    for case in cases:
        if parameter in case.parameters:
            groups[", ".join(f"{x}={case.parameters.get(x)}" for x in others)].append(case)
    return {label: _line(parameter, group) for label, group in groups.items()}


def _line(parameter: str, cases: list[CaseResult]) -> Line:
    if _are_sizes(case.parameters[parameter] for case in cases):
        title, sizes = parameter, [float(case.parameters[parameter]) for case in cases]
    else:
        title, sizes = "MB moved", [case.bytes_moved / 1e6 for case in cases]
    return Line(title, sorted(zip(sizes, cases, strict=True), key=lambda point: point[0]))


def _are_sizes(values: Iterable[object]) -> bool:
    return all(type(value) in (int, float) for value in values)
