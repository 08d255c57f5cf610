"""Measuring one pytest-benchmark test: check and time the call that it benchmarks, then run it."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import pytest
import torch

from kernelgate.errors import CannotJudge
from kernelgate.measure import internals
from kernelgate.measure.adapters.benchmarked import Benchmarked
from kernelgate.measure.adapters.pytest_session import Ending, PytestSession
from kernelgate.measure.cases.bytes_moved import declared_bytes
from kernelgate.measure.cases.calls import call_seeded
from kernelgate.measure.cases.case import Case
from kernelgate.measure.correctness.checking import check_into
from kernelgate.measure.findings import Findings, attempt
from kernelgate.measure.identity.autotuning import noting_configurations
from kernelgate.measure.identity.naming import identify_into, noting_packages
from kernelgate.measure.identity.source_files import source_digest
from kernelgate.measure.timing.steps import time_into
from kernelgate.pytest_items import MARKER
from kernelgate.records.messages import Entry, Measurement
from kernelgate.records.methods import TRACED
from kernelgate.records.requests import Request


def measure_test(
    entry: Entry, session: PytestSession, device: torch.device, request: Request
) -> Measurement:
    digest = source_digest(session.items[entry.id].function)

    def steps(call: Benchmarked, findings: Findings) -> None:
        timed = call.timed_case()
        findings.add(
            source_digest=digest, bytes_moved=declared_bytes(timed), flops=timed.flops or 0
        )
        if request.checks:
            _check_into(findings, call, device)
        if request.times:
            time_into(findings, timed, device, request, TRACED)
        call.tear_down()

    def measure(call: Benchmarked) -> Measurement:
        with warnings.catch_warnings(action="ignore"):  # the project may have made them errors
            return attempt(entry, lambda findings: steps(call, findings))

    # Before the test runs as written, so that the check sees the kernel's very first call.
    measured = _measure_inside(entry, session, measure)
    if (
        request.checks
        and measured.result.outcome == "ok"
        and (failure := _failure(entry, session.run(entry.id)))
    ):
        return failure
    if device.type == "cuda" and measured.samples and not any(measured.samples):
        return entry.skipped("it gives the GPU no work")
    return measured


def case_of_test(source: Path, test_id: str, device: torch.device) -> Case:
    """Run the test up to its call of `benchmark`, and keep that call. Its own fixtures then end."""
    entry, cases = Entry(test_id, source, "", 0, (), interpretable=True), []
    session = PytestSession(source, device)
    if test_id not in session.items:
        raise CannotJudge(f"pytest finds no test {test_id}")

    def keep(call: Benchmarked) -> Measurement:
        cases.append(call.checked_case() or call.timed_case())
        return Measurement(entry.result_so_far())

    if (result := _measure_inside(entry, session, keep).result).outcome != "ok":
        raise CannotJudge(f"{test_id}: {result.message}")
    return cases[0]


def _measure_inside(
    entry: Entry, session: PytestSession, measure: Callable[[Benchmarked], Measurement]
) -> Measurement:
    """Run the test up to its call of `benchmark`. Its fixtures and `with` blocks then apply."""
    measured: list[Measurement] = []

    def pedantic(
        fixture: object,
        /,
        target: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        setup: Any = None,
        teardown: Any = None,
        *counts: int,
        **named_counts: int,
    ) -> NoReturn:
        marker = session.items[entry.id].get_closest_marker(MARKER)
        measured.append(measure(Benchmarked(target, args, kwargs or {}, setup, teardown, marker)))
        pytest.skip("measured")

    def call(fixture: object, /, function_to_benchmark: Any, *args: Any, **kwargs: Any) -> NoReturn:
        pedantic(fixture, function_to_benchmark, args, kwargs)

    with internals.replacing_the_benchmark_fixture(call, pedantic):
        ending = session.run(entry.id)
    if measured and not ending.errors:
        has_crashed = measured[0].result.outcome == "crashed"
        print(ending.printed if has_crashed else "", end="", file=sys.stderr)
        return measured[0]
    return _failure(entry, ending) or entry.skipped("it never calls `benchmark`")


def _failure(entry: Entry, ending: Ending) -> Measurement | None:
    print(ending.printed if ending.errors else "", end="", file=sys.stderr)
    return ending.failure(entry)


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
