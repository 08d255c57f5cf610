"""Which cases a command was asked for."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from kernelgate.errors import CannotJudge, NothingChosen
from kernelgate.project import stable_name
from kernelgate.records.messages import Entry
from kernelgate.records.methods import TRACED
from kernelgate.records.schema import Selection
from kernelgate.records.scripts import file_of, is_whole_script, script_of
from kernelgate.records.store import Store
from kernelgate.runner.plugin import ChoosingPlugin
from kernelgate.runner.scripts import cases_of_script
from kernelgate.runner.worker.process import Worker


def require_gpu(worker: Worker, why: str = "--require-gpu was given") -> None:
    """Refuse the interpreter, whose cases would pass against their own baseline."""
    if not worker.rig.device.is_gpu:
        raise CannotJudge(f"{why}, and no GPU is in use")


def traced_last(entries: Iterable[Entry]) -> list[Entry]:
    """Each other case after a traced one needs a fresh process."""
    return sorted(entries, key=lambda entry: entry.method == TRACED)


def case_named(
    worker: Worker, path: Path, case_id: str, *, even_if_it_needs_a_gpu: bool = False
) -> Entry:
    assert worker.checkout
    if is_whole_script(case_id):
        raise CannotJudge(f"that is no call. To see why it fails: python {script_of(case_id)}")
    for entry in [Entry.of_a_script(case_id)] if script_of(case_id) else worker.list_cases(path):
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
    scripts: tuple[str, ...] = ()
    has_every_script: bool = False
    project_scripts: tuple[str, ...] = ()  # the setting `scripts`

    @property
    def selection(self) -> Selection:
        return Selection(
            path=stable_name(self.path),
            keyword=self.keyword if self.ids is None or self.parts else "chosen by pytest",
            group=self.group,
            parts=tuple(map(stable_name, self.parts)),
            project_path=stable_name(self.project_path) if self.project_path else "",
            scripts=self.scripts,
            has_every_script=self.has_every_script,
            project_scripts=self.project_scripts,
        )

    def list_path(self, worker: Worker) -> list[Entry]:
        """Give the cases that can be found without running a script."""
        return [] if self.path in map(file_of, self.scripts) else worker.list_cases(self.path)

    def entries(self, worker: Worker, *, even_if_it_needs_a_gpu: bool = False) -> list[Entry]:
        entries = self.list_path(worker)
        if self.requires_gpu:
            require_gpu(worker)
        if not (entries or worker.rig.device.is_gpu):
            raise NothingChosen(
                f"no cases in {self.path} can run here: it has no list named CASES, so it is taken "
                "for a benchmark script, which needs a GPU"
            )
        as_accepted = self._as_accepted(worker)
        entries = [*map(as_accepted, entries), *self._run_scripts(worker, as_accepted)]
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
        chosen = {x.id: x for x in (self.by_keyword(entries) if self.keyword else entries)}
        # Choosing among a script's cases must not hide that it failed before it came to them.
        return traced_last((chosen | {x.id: x for x in entries if is_whole_script(x.id)}).values())

    def _run_scripts(self, worker: Worker, as_accepted: Callable[[Entry], Entry]) -> list[Entry]:
        checkout = worker.checkout
        return [
            entry
            for script in self.scripts
            if worker.rig.device.is_gpu
            if not checkout or checkout.inside(file_of(script)).exists()
            for entry in cases_of_script(worker, script, as_accepted)
        ]

    def _as_accepted(self, worker: Worker) -> Callable[[Entry], Entry]:
        with suppress(CannotJudge):  # a damaged baseline is reported once the run is safe
            if self.store and (baseline := self.store.baseline_for(worker.rig)):
                cases = {case.id: case for case in baseline.cases}
                return lambda x: x.like(cases[x.id], baseline) if x.id in cases else x
        return lambda entry: entry

    def by_keyword(self, entries: Sequence[Entry]) -> list[Entry]:
        plugin = ChoosingPlugin(entries)
        code = plugin.run("--collect-only", "-p", "no:terminal", f"-k={self.keyword}")
        if code is pytest.ExitCode.NO_TESTS_COLLECTED:
            raise NothingChosen(f"no case that can run here matches -k {self.keyword!r}")
        if code is not pytest.ExitCode.OK:
            raise CannotJudge(f"pytest cannot read -k {self.keyword!r}; no run was stored")
        return plugin.chosen
