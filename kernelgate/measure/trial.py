"""Measuring one declared case: check it, and time it if it is right."""

import torch

from kernelgate.measure.cases.bytes_moved import bytes_moved_by
from kernelgate.measure.cases.calls import declared_as
from kernelgate.measure.cases.case import Case
from kernelgate.measure.correctness.checking import check_into
from kernelgate.measure.findings import Findings, attempt
from kernelgate.measure.identity.source_files import source_digest
from kernelgate.measure.timing.steps import time_into
from kernelgate.records.messages import Entry, Measurement
from kernelgate.records.requests import Request


def measure(case: Case, entry: Entry, device: torch.device, request: Request) -> Measurement:
    def steps(findings: Findings) -> None:
        findings.add(sweep=case.sweep, parameters=dict(case.parameters), flops=case.flops or 0)
        findings.add(source_digest=source_digest(declared_as(case.kernel)))
        if request.checks:
            check_into(findings, case, device)
        findings.add(bytes_moved=bytes_moved_by(case, device))
        if request.times:
            time_into(findings, case, device, request, entry.method)

    return attempt(entry, steps)
