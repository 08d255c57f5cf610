"""Cases as pytest items: pytest chooses among them, and pytest-benchmark shows their times."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import msgspec
import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from kernelgate.errors import CannotJudge
from kernelgate.records.schema import CaseResult
from kernelgate.runner.messages import Entry, Measurement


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


class _CaseModule(pytest.Module):
    def __init__(self, *, plugin: "ChoosingPlugin", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._plugin = plugin

    def collect(self) -> Iterator[pytest.Function]:
        for entry in self._plugin.entries.values():
            if entry.source == self.path:
                yield self._plugin.make_item(self, entry)


class ChoosingPlugin:
    """Finds the cases that `-k` chooses."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = {entry.id: entry for entry in entries}
        self.chosen: list[Entry] = []

    def make_item(self, module: pytest.Module, entry: Entry) -> pytest.Function:
        return pytest.Function.from_parent(module, name=entry.id, callobj=lambda: None)

    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> _CaseModule:
        return _CaseModule.from_parent(parent, path=module_path, plugin=self)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.chosen = [self.entries[item.name] for item in session.items]

    def run(self, *options: str) -> pytest.ExitCode:
        sources = list(dict.fromkeys(entry.source for entry in self.entries.values()))
        root = sources[0].parent
        # No setting or plugin from outside may drop a case or change how it is timed, and nothing
        # may be written beside the cases, which can be in site-packages.
        isolation = [
            *("-c", os.devnull, f"--rootdir={root}", f"--confcutdir={root}", "--noconftest"),
            *("--disable-plugin-autoload", "-p", "no:cacheprovider", "--assert=plain"),
        ]
        kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        with patch.dict(os.environ, kept, clear=True):
            return pytest.ExitCode(pytest.main([*isolation, *options, *map(str, sources)], [self]))


class BenchPlugin(ChoosingPlugin):
    def __init__(
        self, entries: Sequence[Entry], measure: Callable[[Entry], Measurement], title: str
    ) -> None:
        super().__init__(entries)
        self.results: list[CaseResult] = []
        self.refusal: CannotJudge | None = None
        self._measure = measure
        self._title = title
        self._clock = MeasuredClock()

    def make_item(self, module: pytest.Module, entry: Entry) -> pytest.Function:
        def test(benchmark: BenchmarkFixture) -> None:
            measurement = self._measure(entry)
            if measurement.result.outcome == "ok":
                self._clock.play(benchmark, measurement.samples)
                benchmark.extra_info["kernelgate"] = msgspec.to_builtins(measurement.result)
            self.results.append(measurement.result)
            if measurement.result.outcome != "ok":
                pytest.fail(measurement.result.message, pytrace=False)

        item = pytest.Function.from_parent(module, name=entry.id, callobj=test)
        # The only such marker on the item: pytest-benchmark reads the closest and drops the rest.
        item.add_marker(pytest.mark.benchmark(timer=self._clock.read, group=self._title))
        return item

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        # No fault of the case: pytest-benchmark 5.2's fixture, for one, fails under pytest 9.2.
        if call.excinfo and not call.excinfo.errisinstance(pytest.fail.Exception):
            self.refusal = CannotJudge(f"measuring {item.name} failed: {call.excinfo.exconly()}")
            pytest.exit(str(self.refusal))
