"""Finding and running a project's own pytest-benchmark tests, with its settings and fixtures."""

import gc
import io
import os
import sys
import tempfile
from collections.abc import Callable, Generator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

import pytest
import torch

from kernelgate.errors import CannotJudge
from kernelgate.measure import internals
from kernelgate.measure.adapters.benchmarked import Benchmarked
from kernelgate.measure.cases.arguments import seed_generators
from kernelgate.measure.cases.case import Case
from kernelgate.privacy import publishable
from kernelgate.pytest_items import (
    MARKER,
    declare_marker,
    id_of_test,
    is_benchmark,
    run_in_one_process,
)
from kernelgate.records.messages import Entry, Measurement

# Nothing that the project's own options ask for may switch a benchmark off, or write a file.
_SWITCHED_OFF = (
    *("benchmark_skip", "benchmark_disable", "benchmark_warmup", "benchmark_cprofile"),
    *("benchmark_save", "benchmark_autosave", "benchmark_json", "benchmark_histogram"),
    *("benchmark_compare", "benchmark_compare_fail", "xmlpath", "usepdb", "kernelgate"),
)
_QUICKLY = "--benchmark-max-time=0.001", "--benchmark-min-rounds=1"
# With warnings as errors, pytest fails over a file that any library has left open.
_WITHOUT_LEAK_CHECK = "-p", "no:unraisableexception"
_SHOWN_CHARACTERS = 3000


class _Session:
    """A plugin for one call of pytest. It runs the test with the id `chosen`, or none."""

    def __init__(self, device: torch.device, chosen: str = "") -> None:
        self.items: dict[str, pytest.Function] = {}
        self.errors: list[BaseException] = []
        self.skip = ""
        self._device, self._chosen = device, chosen

    def run(self, path: Path, *more_options: str) -> str:
        """What it printed."""
        output = io.StringIO()
        os.environ.pop("PYTEST_XDIST_WORKER", None)  # inherited, it would disable `benchmark`
        with (
            tempfile.TemporaryDirectory(prefix="kernelgate-") as scratch,
            redirect_stdout(output),
            redirect_stderr(output),
        ):
            folders = f"--override-ini=cache_dir={scratch}", f"--benchmark-storage={scratch}"
            # Relative, since pytest would take brackets in the project's path for parameters.
            options = [*folders, *_QUICKLY, "--capture=no", "--tb=short", "--color=no", "-q"]
            try:
                code = pytest.main([*options, *more_options, "--", os.path.relpath(path)], [self])
            except* pytest.PytestWarning as late:  # raised as an error after the last report
                self.errors += late.exceptions
                code = pytest.ExitCode.TESTS_FAILED
        printed = publishable(output.getvalue())[-_SHOWN_CHARACTERS:]
        ran = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED
        if code not in ran or (code == pytest.ExitCode.TESTS_FAILED and not self._chosen):
            raise CannotJudge(f"pytest cannot run the tests in {path}:\n{printed}")
        return printed

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        run_in_one_process(config)
        del config.args[:-1]  # paths that came with the project's options
        vars(config.option).update(dict.fromkeys(_SWITCHED_OFF), benchmark_compare=[])
        return (yield)

    def pytest_configure(self, config: pytest.Config) -> None:
        declare_marker(config)

    def pytest_collectstart(self) -> None:
        seed_generators(self._device, 0)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, Any, Any]:
        result = yield
        self.items = {id_of_test(one.path, one.nodeid): one for one in items if is_benchmark(one)}
        items[:] = [item for name, item in self.items.items() if name == self._chosen]
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        seed_generators(self._device, 0)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if report.skipped:
            self.skip = call.excinfo.exconly().removeprefix("Skipped: ") if call.excinfo else ""
        elif report.failed:
            self.errors.append(call.excinfo.value if call.excinfo else Exception(report.longrepr))
        return report


def collect(path: Path, device: torch.device) -> dict[str, pytest.Function]:
    """Collect the benchmarks, by id."""
    session = _Session(device)
    session.run(path, *_WITHOUT_LEAK_CHECK)
    return session.items


def failure_of(entry: Entry, device: torch.device) -> Measurement | None:
    """Run the test as it is written, so that its assertions see what they would without us."""
    session = _Session(device, entry.id)
    gc.collect()  # what was left open earlier is not this test's fault
    return _failure(entry, session, session.run(entry.source))


def measure_inside(
    entry: Entry, device: torch.device, measure: Callable[[Benchmarked], Measurement]
) -> Measurement:
    """Run the test up to its call of `benchmark`. Its fixtures and `with` blocks then apply."""
    session = _Session(device, entry.id)
    measured: list[Measurement] = []

    def pedantic(
        fixture: object,
        target: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        setup: Any = None,
        teardown: Any = None,
        *counts: int,
        **named_counts: int,
    ) -> NoReturn:
        marker = session.items[entry.id].get_closest_marker(MARKER)
        call = Benchmarked(target, args, kwargs or {}, setup, teardown, marker)
        measured.append(measure(call))
        pytest.skip("measured")

    def call(fixture: object, function_to_benchmark: Any, *args: Any, **kwargs: Any) -> NoReturn:
        pedantic(fixture, function_to_benchmark, args, kwargs)

    with internals.replacing_the_benchmark_fixture(call, pedantic):
        printed = session.run(entry.source, *_WITHOUT_LEAK_CHECK)
    if measured and not session.errors:
        print(printed if measured[0].result.outcome == "crashed" else "", end="", file=sys.stderr)
        return measured[0]
    return _failure(entry, session, printed) or entry.skipped("it never calls `benchmark`")


def case_of_test(source: Path, test_id: str, device: torch.device) -> Case:
    """Run the test up to its call of `benchmark`, and keep that call. Its fixtures then end."""
    entry, cases = Entry(test_id, source, "", 0, (), interpretable=True), []

    def keep(call: Benchmarked) -> Measurement:
        cases.append(call.checked_case() or call.timed_case())
        return Measurement(entry.result_so_far())

    if (result := measure_inside(entry, device, keep).result).outcome != "ok":
        raise CannotJudge(f"{test_id}: {result.message}")
    return cases[0]


def _failure(entry: Entry, session: _Session, printed: str) -> Measurement | None:
    if entry.id not in session.items:
        return Measurement(entry.failed("crashed", "pytest no longer collects it"))
    if not session.errors:
        return entry.skipped(session.skip) if session.skip else None
    error = session.errors[0]
    if isinstance(error, CannotJudge):
        raise error
    print(printed, end="", file=sys.stderr)
    is_wrong = isinstance(error, AssertionError | pytest.fail.Exception)
    message = f"the test failed: {type(error).__name__}: {error}".partition("\n")[0]
    return Measurement(entry.failed("wrong" if is_wrong else "crashed", message))
