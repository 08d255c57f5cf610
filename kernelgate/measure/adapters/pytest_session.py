"""A pytest session that stays open, so that a project's fixtures live as long as they always do."""

import io
import os
import tempfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
import torch

from kernelgate.errors import CannotJudge
from kernelgate.measure import internals
from kernelgate.measure.cases.arguments import seed_generators
from kernelgate.privacy import publishable
from kernelgate.pytest_items import by_id, declare_marker, run_in_one_process
from kernelgate.records.messages import Entry, Measurement

# Nothing that the project's own options ask for may switch a benchmark off, or write a file.
_SWITCHED_OFF = (
    *("benchmark_skip", "benchmark_disable", "benchmark_warmup", "benchmark_cprofile"),
    *("benchmark_save", "benchmark_autosave", "benchmark_json", "benchmark_histogram"),
    *("benchmark_compare_fail", "xmlpath", "usepdb", "kernelgate", "maxfail"),
)
_OPTIONS = (
    *("--benchmark-max-time=0.001", "--capture=no", "--tb=short", "--color=no", "-q"),
    *("-p", "no:unraisableexception"),  # it would blame a test for a file that we left open
)
_USUAL_ROUNDS = 5  # pytest-benchmark's default
_SHOWN_CHARACTERS = 3000


@dataclass
class Ending:
    """How one run of a test ended."""

    errors: list[BaseException] = field(default_factory=list)
    skip: str | None = None
    printed: str = ""

    def failure(self, entry: Entry) -> Measurement | None:
        if not self.errors:
            return None if self.skip is None else entry.skipped(self.skip)
        if isinstance(error := self.errors[0], CannotJudge):
            raise error
        # A project's helper may turn a comparison's error into another.
        kinds = AssertionError | pytest.fail.Exception
        is_wrong = isinstance(error, kinds) or _is_about_an_assertion(error)
        return Measurement(entry.failed("wrong" if is_wrong else "crashed", self.message))

    @property
    def message(self) -> str:
        error = self.errors[0]
        # A comparison's message often begins with a title, and gives its figures after that.
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        shown = lines[:4] if isinstance(error, AssertionError) else lines[:1]
        return f"the test failed: {type(error).__name__}: {' '.join(shown)}"


class PytestSession:
    """It is its own plugin. Generators are seeded before each file is imported, and each test."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self._device, self._output, self._ending = device, io.StringIO(), Ending()
        self._stack = ExitStack()
        os.environ.pop("PYTEST_XDIST_WORKER", None)  # inherited, it would disable `benchmark`
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelgate-"))
        folders = f"--override-ini=cache_dir={scratch}", f"--benchmark-storage={scratch}"
        # Relative, since pytest would take brackets in the project's path for parameters.
        arguments = [*folders, *_OPTIONS, "--", os.path.relpath(path)]
        try:
            with self._capturing():
                self._session = self._stack.enter_context(
                    internals.collected_session(arguments, self, self._adjust)
                )
        except (Exception, pytest.skip.Exception) as error:
            self._ending.errors.append(error)
            self._output.write(f"{error}\n")
        if self._ending.errors:
            printed = self._take_output()
            self.close()
            raise CannotJudge(f"pytest cannot run the tests in {path}:\n{printed}")
        self.items: dict[str, Any] = by_id(
            [one for one in self._session.items if isinstance(one, pytest.Function)]
        )

    def run(self, test_id: str) -> Ending:
        self._take_output()
        self._ending = ending = Ending()
        try:
            with self._capturing():
                internals.run_keeping_wider_fixtures(self.items[test_id])
        except (Exception, pytest.exit.Exception) as error:
            ending.errors.append(error)
        self._ending, ending.printed = Ending(), self._take_output()
        return ending

    def close(self) -> None:
        with self._capturing(), suppress(Exception):  # every verdict has been given by now
            self._stack.close()

    def _adjust(self, config: pytest.Config) -> None:
        run_in_one_process(config)
        del config.args[:-1]  # paths that came with the project's options
        vars(config.option).update(dict.fromkeys(_SWITCHED_OFF), benchmark_compare=[])
        # These rounds are never gated. Two have a deviation, for a test that reads its statistics.
        if config.option.benchmark_min_rounds == _USUAL_ROUNDS:
            config.option.benchmark_min_rounds = 2

    @contextmanager
    def _capturing(self) -> Iterator[None]:
        with redirect_stdout(self._output), redirect_stderr(self._output):
            yield

    def _take_output(self) -> str:
        printed = self._output.getvalue()
        self._output.seek(0)
        self._output.truncate()
        return publishable(printed)[-_SHOWN_CHARACTERS:]

    def pytest_configure(self, config: pytest.Config) -> None:
        declare_marker(config)

    def pytest_collectstart(self) -> None:
        seed_generators(self._device, 0)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._ending.errors.append(Exception(report.nodeid))
            self._output.write(f"{report.longreprtext}\n")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        seed_generators(self._device, 0)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        """A test must draw the same values, whether or not it is the one that sets a fixture up."""
        if fixturedef.scope == "function":
            return (yield)
        seed_generators(self._device, _seed_of(fixturedef.argname))
        try:
            return (yield)
        finally:
            seed_generators(self._device, 0)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if report.skipped:
            why = call.excinfo.exconly() if call.excinfo else ""
            self._ending.skip = why.removeprefix("Skipped: ")
        elif report.failed:
            self._ending.errors.append(
                call.excinfo.value if call.excinfo else Exception(report.longrepr)
            )
            self._output.write(f"\n{report.longreprtext}\n")
        return report


def _is_about_an_assertion(error: BaseException) -> bool:
    from triton import TritonError  # whose compiler asserts too

    return isinstance(error.__context__, AssertionError) and not isinstance(error, TritonError)


def _seed_of(name: str) -> int:
    return zlib.crc32(name.encode())
