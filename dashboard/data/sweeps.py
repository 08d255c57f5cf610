"""The cases of a sweep, as lines of time against size."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kernelgate.gate.speed import time_flaw
from kernelgate.records.schema import CaseResult, Device, Parameter

# Such cases form a sweep without being declared as one: matmul-4096, or test_matmul[4096].
_NAME_AND_NUMBER = re.compile(r"(?P<name>[^\[]+)[-\[](?P<number>\d{1,15})\]?")


class Line(NamedTuple):
    """Cases that differ only in one parameter."""

    size_title: str
    points: list[tuple[float, CaseResult]]  # by size


def sweeps_of(results: Iterable[CaseResult], device: Device) -> dict[str, list[CaseResult]]:
    """Only right results with a valid time count."""
    sweeps, namesakes = defaultdict(list), defaultdict(list)
    for result in results:
        if result.outcome != "ok" or time_flaw(result, device):
            continue
        if result.sweep and result.parameters:
            sweeps[result.sweep].append(result)
        elif named := _NAME_AND_NUMBER.fullmatch(result.id):
            parameters = {"the number in its name": int(named["number"])}
            namesakes[named["name"]].append(replace(result, parameters=parameters))
    return {name: cases for name, cases in namesakes.items() if cases[1:]} | sweeps


def axes_of(cases: Sequence[CaseResult]) -> list[str]:
    """List the parameters that vary, or all if none does. Numbers with many values come first."""
    values = _values_of(cases)
    names = [name for name, found in values.items() if len(found) > 1] or list(values)
    return sorted(names, key=lambda name: (not _are_sizes(values[name]), -len(values[name])))


def lines_along(parameter: str, cases: Sequence[CaseResult]) -> dict[str, Line]:
    """Make a line for each value of the other parameters. Bytes stand in for a non-number."""
    others = [x for x, found in _values_of(cases).items() if len(found) > 1 and x != parameter]
    groups = defaultdict(list)
    for case in cases:
        if parameter in case.parameters:
            groups[", ".join(f"{x}={case.parameters.get(x)}" for x in others)].append(case)
    return {label: _line(parameter, group) for label, group in groups.items()}


def _values_of(cases: Sequence[CaseResult]) -> dict[str, set[Parameter]]:
    values = defaultdict(set)
    for case in cases:
        for name, value in case.parameters.items():
            values[name].add(value)
    return values


def _line(parameter: str, cases: list[CaseResult]) -> Line:
    if _are_sizes(case.parameters[parameter] for case in cases):
        title, sizes = parameter, [float(case.parameters[parameter]) for case in cases]
    elif all(case.bytes_moved for case in cases):
        title, sizes = "MB moved", [case.bytes_moved / 1e6 for case in cases]
    else:  # a script does not say what its calls move
        title, sizes = f"{parameter}, by its row below", [*map(float, range(1, len(cases) + 1))]
    return Line(title, sorted(zip(sizes, cases, strict=True), key=lambda point: point[0]))


def _are_sizes(values: Iterable[object]) -> bool:
    return all(type(value) in (int, float) for value in values)
