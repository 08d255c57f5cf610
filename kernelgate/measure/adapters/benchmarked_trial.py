"""Checking and timing a call that a test or a script has given to its timer."""

import warnings

import torch

from kernelgate.measure.adapters.benchmarked import Benchmarked
from kernelgate.measure.cases.bytes_moved import declared_bytes
from kernelgate.measure.cases.calls import call_seeded
from kernelgate.measure.correctness.checking import check_into
from kernelgate.measure.findings import Findings, attempt
from kernelgate.measure.identity.autotuning import noting_configurations
from kernelgate.measure.identity.naming import identify_into, noting_packages
from kernelgate.measure.timing.steps import time_into
from kernelgate.records.messages import Entry, Measurement
from kernelgate.records.methods import TRACED
from kernelgate.records.requests import Request


def measure_benchmarked(
    entry: Entry, call: Benchmarked, source_digest: str, device: torch.device, request: Request
) -> Measurement:
    def steps(findings: Findings) -> None:
        timed = call.timed_case()
        findings.add(
            source_digest=source_digest, bytes_moved=declared_bytes(timed), flops=timed.flops or 0
        )
        if request.checks:
            _check_into(findings, call, device)
        if request.times:
            time_into(findings, timed, device, request, TRACED)
        call.tear_down()

    with warnings.catch_warnings(action="ignore"):  # the project may have made them errors
        measured = attempt(entry, steps)
    if measured.samples and not any(measured.samples):
        return entry.skipped("it gives the GPU no work")
    return measured


def _check_into(findings: Findings, call: Benchmarked, device: torch.device) -> None:
    if checked := call.checked_case():
        check_into(findings, checked, device)
        return
    findings.add(unchecked=True, input_digest=call.layout_digest(), configurations={})
    with noting_configurations(findings.result.configurations):
        call_seeded("benchmarked function", call.timed_case().kernel, {}, device)
    identify_into(findings, call.timed_case())
    with noting_packages(findings):
        call_seeded("benchmarked function", call.timed_case().kernel, {}, device)
