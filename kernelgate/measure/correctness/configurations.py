"""Is an autotuned kernel right with each of its configurations? Some card will choose any."""

import itertools
from collections.abc import Mapping

import torch

from kernelgate.measure.cases.arguments import make_arguments
from kernelgate.measure.cases.calls import call_seeded
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.outputs import name_outputs
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.correctness.comparison import Comparison
from kernelgate.measure.correctness.elements import count_numbers, count_outside
from kernelgate.measure.correctness.later_calls import expected_outputs
from kernelgate.measure.correctness.misses import worst_outside
from kernelgate.measure.identity.autotuning import forcing_configuration
from kernelgate.records.schema import Precision


def check_configurations(
    case: Case, device: torch.device, first: Mapping[str, Precision]
) -> list[str]:
    """The problems of the first that has any, on the inputs of the first call."""
    expected = expected_outputs(case, make_arguments(case, TensorFactory(device)), device, calls=1)
    for number in itertools.count():
        factory = TensorFactory(device)
        arguments = make_arguments(case, factory)
        with forcing_configuration(number) as forced:
            result = call_seeded("kernel", case.kernel, arguments, device).result
        actual = name_outputs(case, result, arguments)
        problems = [
            _problem(Comparison(case, name, actual[name], x), first[name])
            for name, x in expected.items()
        ]
        if not factory._guards_intact():
            problems.append("memory beside a tensor was overwritten")
        if any(problems) or not forced.has_more:
            break
    used = " and ".join(forced.used)
    return [f"with {used}, which a card may choose, {problem}" for problem in problems if problem]


def _problem(found: Comparison, first: Precision) -> str:
    if found.mismatch:
        return found.mismatch
    limits = first.rtol, first.applied_atol
    if count := count_outside(found.ours, found.theirs, *limits):
        return (
            f"{found.name}: {count} of {count_numbers(found.ours)} elements are outside tolerance; "
            f"{worst_outside(found.ours, found.theirs, *limits)}"
        )
    return ""
