"""Running a plain test once, and keeping the error of each comparison that it makes."""

import functools
import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from kernelgate.measure import internals
from kernelgate.measure.adapters.comparisons import Comparisons
from kernelgate.measure.adapters.pytest_session import PytestSession
from kernelgate.measure.identity.autotuning import noting_configurations
from kernelgate.measure.identity.definitions import source_files_of
from kernelgate.measure.identity.own_source import own_source_digest, walk_from
from kernelgate.measure.identity.packages import packages_of
from kernelgate.measure.identity.source_files import source_digest
from kernelgate.records.messages import Entry, Measurement
from kernelgate.records.methods import UNTIMED


def measure_plain_test(
    entry: Entry, session: PytestSession, comparisons: Comparisons
) -> Measurement:
    configurations: dict[str, str] = {}
    with (
        _noting_kernels() as kernels,
        noting_configurations(configurations),
        comparisons.recorded() as outputs,
    ):
        ending = session.run(entry.id)
    failure = ending.failure(entry)
    if failure and failure.is_skipped:
        return failure
    if not kernels:
        early = f"before any launch of a Triton kernel, {ending.message}" if failure else ""
        return entry.skipped(early or "it launches no Triton kernel")
    if failure:
        print(ending.printed, end="", file=sys.stderr)
    test = session.items[entry.id].function
    # The kernels too, since a test may choose one by a parameter, or reach it through a registry.
    reached = functools.partial(test, *kernels)
    layouts = [(one.dtype, one.elements) for one in outputs.values()]
    result = replace(
        failure.result if failure else entry.result_so_far(),
        method=UNTIMED,
        outputs=outputs,
        unchecked=not outputs,
        input_digest=hashlib.sha256(repr(layouts).encode()).hexdigest()[:16],
        configurations=configurations,
        source_digest=source_digest(test),
        own_source_digest=own_source_digest(reached),
        source_files=source_files_of(reached),
        packages=packages_of(walk_from(reached).files),
    )
    return Measurement(result)


@contextmanager
def _noting_kernels() -> Iterator[dict[Any, None]]:
    """Note the function of each kernel whose launch is tried, since it may fail to compile."""
    kernels: dict[Any, None] = {}

    def noting(run: Any, kernel: Any, *arguments: Any, **options: Any) -> Any:
        kernels[kernel.fn] = None
        return run(kernel, *arguments, **options)

    with (
        internals.wrapping_launches(noting),
        internals.wrapping_interpreted_launches(noting),
        internals.with_a_launch_hook(),
    ):
        yield kernels
