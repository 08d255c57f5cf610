"""The whole check of a case: its first call, its later calls, and each of its configurations."""

import torch
from msgspec.structs import replace

from kernelgate.measure.cases.arguments import make_arguments
from kernelgate.measure.cases.calls import call_seeded
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.correctness.configurations import check_configurations
from kernelgate.measure.correctness.first_call import Check, check_case
from kernelgate.measure.correctness.flushing import flushed_outputs
from kernelgate.measure.correctness.later_calls import check_later_calls, spreads_of
from kernelgate.measure.findings import Findings, Wrong
from kernelgate.measure.identity.autotuning import noting_configurations
from kernelgate.measure.identity.naming import identify_into, noting_packages


def check_into(findings: Findings, case: Case, device: torch.device) -> None:
    findings.add(configurations={})
    with noting_configurations(findings.result.configurations):
        check = check_case(case, device)
    findings.add_later(input_digest=check.input_digest)
    findings.add(
        outputs=check.outputs,
        quantisation_errors=check.quantisation_errors,
        random=check.is_random,
        unchecked=case.reference is None,
    )
    identify_into(findings, case)
    if case.reference is None and not check.problems:
        with noting_packages(findings):
            call_seeded("kernel", case.kernel, make_arguments(case, TensorFactory(device)), device)
    elif problems := check.problems or _check_further(findings, check, device):
        raise Wrong(*problems)


def _check_further(findings: Findings, check: Check, device: torch.device) -> list[str]:
    """Give the problems of a case whose first call was right."""
    with noting_packages(findings):
        later = check_later_calls(check.case, device, check.outputs)
    spreads = spreads_of(check.case, device, later.varying)
    flushed = [] if later.problems else flushed_outputs(check.case, device, check.outputs)
    findings.add(
        outputs={
            name: replace(output, spread=spreads.get(name, 0.0), flushes=name in flushed)
            for name, output in check.outputs.items()
        }
    )
    # Another tiling may draw other random numbers.
    if later.problems or check.is_random or not findings.result.configurations:
        return later.problems
    return check_configurations(check.case, device, check.outputs)
