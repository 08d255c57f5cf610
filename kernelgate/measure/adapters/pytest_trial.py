"""Measuring one pytest-benchmark test: check and time the call that it benchmarks, then run it."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import pytest
import torch

from kernelgate.errors import CannotJudge
from kernelgate.measure import internals
from kernelgate.measure.adapters.benchmarked import Benchmarked
from kernelgate.measure.adapters.benchmarked_trial import measure_benchmarked
from kernelgate.measure.adapters.pytest_session import Ending, PytestSession
from kernelgate.measure.cases.case import Case
from kernelgate.measure.identity.source_files import source_digest
from kernelgate.pytest_items import MARKER
from kernelgate.records.messages import Entry, Measurement
from kernelgate.records.requests import Request


def measure_test(
    entry: Entry, session: PytestSession, device: torch.device, request: Request
) -> Measurement:
    digest = source_digest(session.items[entry.id].function)

    def measure(call: Benchmarked) -> Measurement:
        return measure_benchmarked(entry, call, digest, device, request)

    # Before the test runs as written, so that the check sees the kernel's very first call.
    measured = _measure_inside(entry, session, measure)
    if (
        request.checks
        and measured.result.outcome == "ok"
        and (failure := _failure(entry, session.run(entry.id)))
    ):
        return failure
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
