"""The tests of a project that are cases: its benchmarks and, if asked for, its plain tests."""

from collections.abc import Callable
from pathlib import Path

import torch

from kernelgate.errors import CannotJudge
from kernelgate.measure.adapters.comparisons import Comparisons
from kernelgate.measure.adapters.pytest_session import PytestSession
from kernelgate.pytest_items import comparison_helpers, is_benchmark, takes_plain_tests
from kernelgate.records.messages import Entry


class ProjectTests:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._by_path: dict[Path, PytestSession] = {}
        self._by_id: dict[str, PytestSession] = {}
        self._comparisons: dict[PytestSession, Comparisons] = {}

    def entries_in(self, path: Path) -> list[Entry]:
        if path not in self._by_path:
            self._by_path[path] = PytestSession(path, self._device)
        session = self._by_path[path]
        items = {
            x: one for x, one in session.items.items() if takes_plain_tests() or is_benchmark(one)
        }
        if not items:
            wanted = "" if takes_plain_tests() else " that uses the `benchmark` fixture"
            advice = "" if takes_plain_tests() or not session.items else ". Try --plain-tests"
            raise CannotJudge(
                f"no cases in {path}: no file there has a list named CASES, and pytest found no "
                f"test{wanted}{advice}"
            )
        self._by_id = dict.fromkeys(items, session) | self._by_id
        files = {file: file.resolve() for file in {item.path for item in items.values()}}
        return [
            Entry(
                name,
                files[item.path],
                "",
                0,
                tuple(x.name for x in item.iter_markers()),
                interpretable=True,
                is_plain_test=not is_benchmark(item),
            )
            for name, item in items.items()
        ]

    def __contains__(self, test_id: str) -> bool:
        return test_id in self._by_id

    def functions(self) -> dict[str, Callable[..., object]]:
        return {name: session.items[name].function for name, session in self._by_id.items()}

    def session_of(self, test_id: str) -> PytestSession:
        return self._by_id[test_id]

    def comparisons_of(self, test_id: str) -> Comparisons:
        if (session := self._by_id[test_id]) not in self._comparisons:
            self._comparisons[session] = Comparisons(comparison_helpers())
        return self._comparisons[session]

    def close(self) -> None:
        for session in reversed(self._by_path.values()):
            session.close()
