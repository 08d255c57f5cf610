"""Which cases a command was asked for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from kernelgate.errors import CannotJudge, NothingChosen
from kernelgate.project import stable_name
from kernelgate.records.messages import Entry
from kernelgate.records.methods import TRACED, method_of
from kernelgate.records.schema import Selection
from kernelgate.records.store import Store
from kernelgate.runner.plugin import ChoosingPlugin
from kernelgate.runner.worker.process import Worker


def require_gpu(worker: Worker, why: str = "--require-gpu was given") -> None:
    """Refuse the interpreter, whose cases would pass against their own baseline."""
    if not worker.rig.device.is_gpu:
        raise CannotJudge(f"{why}, and no GPU is in use")


def with_methods(entries: Sequence[Entry], methods: Mapping[str, str]) -> list[Entry]:
    """Traced ones come last, since each other case after them needs a fresh process."""
    held = [replace(entry, method=methods.get(entry.id, "")) for entry in entries]
    return sorted(held, key=lambda entry: entry.method == TRACED)


def case_named(
    worker: Worker, path: Path, case_id: str, *, even_if_it_needs_a_gpu: bool = False
) -> Entry:
    assert worker.checkout
    for entry in worker.list_cases(path):
        if entry.id == case_id:
            if not (even_if_it_needs_a_gpu or entry.interpretable or worker.rig.device.is_gpu):
                raise CannotJudge(f"{case_id} needs a GPU, and none is in use")
            return entry
    raise CannotJudge(f"{worker.checkout.label} has no case with the id {case_id!r}")


@dataclass(frozen=True)
class Choice:
    path: Path  # absolute, and the work tree's
    keyword: str = ""
    group: str = "all"
    requires_gpu: bool = False
    ids: frozenset[str] | None = None  # if pytest has chosen among tests
    store: Store | None = None  # whose baseline says how each case is timed
    parts: tuple[Path, ...] = ()  # if `ids` are all the tests in several paths
    project_path: Path | None = None  # the setting `cases`

    @property
    def selection(self) -> Selection:
        return Selection(
            path=stable_name(self.path),
            keyword=self.keyword if self.ids is None or self.parts else "chosen by pytest",
            group=self.group,
            parts=tuple(map(stable_name, self.parts)),
            project_path=stable_name(self.project_path) if self.project_path else "",
        )

    def entries(self, worker: Worker, *, even_if_it_needs_a_gpu: bool = False) -> list[Entry]:
        entries = worker.list_cases(self.path)
        if self.requires_gpu:
            require_gpu(worker)
        groups = {"all"}.union(*(entry.groups for entry in entries))
        if self.group not in groups:
            raise NothingChosen(
                f"no group is named {self.group!r}. The groups: {', '.join(sorted(groups))}"
            )
        on_gpu = even_if_it_needs_a_gpu or worker.rig.device.is_gpu
        entries = [
            entry
            for entry in entries
            if self.group in ("all", *entry.groups) and (entry.interpretable or on_gpu)
        ]
        if not entries:
            raise NothingChosen(
                f"every case in group {self.group!r} needs a GPU, and none is in use"
            )
        if self.ids is not None and not (entries := [x for x in entries if x.id in self.ids]):
            raise NothingChosen("pytest chose no test that uses the `benchmark` fixture")
        chosen = self.by_keyword(entries) if self.keyword else entries
        return with_methods(chosen, self._accepted_methods(worker))

    def _accepted_methods(self, worker: Worker) -> dict[str, str]:
        with suppress(CannotJudge):  # a damaged baseline is reported once the run is safe
            if self.store and (baseline := self.store.baseline_for(worker.rig)):
                return {case.id: method_of(case, baseline) for case in baseline.cases}
        return {}

    def by_keyword(self, entries: Sequence[Entry]) -> list[Entry]:
        plugin = ChoosingPlugin(entries)
        code = plugin.run("--collect-only", "-p", "no:terminal", f"-k={self.keyword}")
        if code is pytest.ExitCode.NO_TESTS_COLLECTED:
            raise NothingChosen(f"no case that can run here matches -k {self.keyword!r}")
        if code is not pytest.ExitCode.OK:
            raise CannotJudge(f"pytest cannot read -k {self.keyword!r}; no run was stored")
        return plugin.chosen
