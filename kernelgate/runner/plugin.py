"""Cases as pytest items: pytest chooses among them, and pytest-benchmark shows their times."""

import functools
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import msgspec
import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from pytest_benchmark.plugin import pytest_benchmark_generate_machine_info

from kernelgate.errors import CannotJudge
from kernelgate.records.messages import Entry, Measurement

_OUTCOMES = pytest.fail.Exception, pytest.skip.Exception


class MeasuredClock:
    """pytest-benchmark takes no samples, only a timer. This one shows what was measured."""

    def __init__(self) -> None:
        self._now = 0.0

    def read(self) -> float:
        return self._now

    def play(self, benchmark: BenchmarkFixture, samples: Sequence[float]) -> None:
        remaining = iter(samples)

        def rewind() -> None:
            self._now = 0.0

        def advance() -> None:
            self._now = next(remaining)

        benchmark.pedantic(advance, setup=rewind, rounds=len(samples))


class _Item(pytest.Function):
    def reportinfo(self) -> tuple[Path, int, str]:
        """Leave its name out, since pytest would show each dot in it as `::`."""
        return self.path, 0, ""


class ChoosingPlugin:
    """Finds the cases that `-k` chooses."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.chosen: list[Entry] = []

    def make_item(self, module: pytest.Module, entry: Entry) -> pytest.Function:
        return _Item.from_parent(module, name=_item_name(entry), callobj=lambda: None)

    def pytest_collection(self, session: pytest.Session) -> bool:
        """Collect without paths on the command line, where brackets would mean parameters."""
        module_of = functools.cache(lambda path: pytest.Module.from_parent(session, path=path))
        items = [self.make_item(module_of(one.source), one) for one in self.entries]
        entry_of = dict(zip(map(id, items), self.entries, strict=True))
        hooks = session.config.hook
        hooks.pytest_collection_modifyitems(session=session, config=session.config, items=items)
        session.items, session.testscollected = list(items), len(items)
        self.chosen = [entry_of[id(item)] for item in items]
        return True

    def run(self, *options: str) -> pytest.ExitCode:
        root = os.path.commonpath([entry.source.parent for entry in self.entries])
        # No setting or plugin from outside may drop a case or change how it is timed, and nothing
        # may be written beside the cases, which can be in site-packages.
        isolation = [
            *("-c", os.devnull, f"--rootdir={root}", f"--confcutdir={root}", "--noconftest"),
            *("--disable-plugin-autoload", "-p", "no:cacheprovider", "--assert=plain"),
        ]
        kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        with patch.dict(os.environ, kept, clear=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Not saving anything")  # the report says why
            return pytest.ExitCode(pytest.main([*isolation, *options], [self]))


class BenchPlugin(ChoosingPlugin):
    def __init__(
        self, entries: Sequence[Entry], measurements: Iterator[Measurement], title: str
    ) -> None:
        super().__init__(entries)
        self.measured: list[Measurement] = []
        self.refusal: CannotJudge | None = None
        self._measurements = measurements  # of the entries, in order
        self._title = title
        self._clock = MeasuredClock()
        # Describing the CPU sleeps for a second, which need not come after the last case.
        thread = ThreadPoolExecutor(1)
        self._machine_info = thread.submit(pytest_benchmark_generate_machine_info)
        thread.shutdown(wait=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_benchmark_generate_machine_info(self) -> object:
        return self._machine_info.result()

    def make_item(self, module: pytest.Module, entry: Entry) -> pytest.Function:
        def test(benchmark: BenchmarkFixture) -> None:
            measurement = next(self._measurements)
            if measurement.result.outcome == "ok" and measurement.samples:
                self._clock.play(benchmark, measurement.samples)
                benchmark.extra_info["kernelgate"] = msgspec.to_builtins(measurement.result)
            self.measured.append(measurement)
            if measurement.is_skipped:
                pytest.skip(measurement.result.message)
            if measurement.result.outcome != "ok":
                pytest.fail(measurement.result.message, pytrace=False)

        item = _Item.from_parent(module, name=_item_name(entry), callobj=test)
        # The only such marker on the item: pytest-benchmark reads the closest and drops the rest.
        item.add_marker(pytest.mark.benchmark(timer=self._clock.read, group=self._title))
        return item

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        # No fault of the case: pytest-benchmark 5.2's fixture, for one, fails under pytest 9.2.
        if call.excinfo and not call.excinfo.errisinstance(_OUTCOMES):
            self.refusal = CannotJudge(f"measuring {item.name} failed: {call.excinfo.exconly()}")
            pytest.exit(str(self.refusal))


def _item_name(entry: Entry) -> str:
    """A test's id begins with its file, which pytest would repeat."""
    return entry.id.partition("::")[2].strip() or entry.id
