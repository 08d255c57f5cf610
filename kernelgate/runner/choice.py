"""Which cases a command was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from kernelgate.errors import CannotJudge, NothingChosen
from kernelgate.project import stable_name
from kernelgate.records.messages import Entry
from kernelgate.records.schema import Selection
from kernelgate.runner.plugin import ChoosingPlugin
from kernelgate.runner.worker import Worker


def require_gpu(worker: Worker, why: str = "--require-gpu was given") -> None:
    """Without one, the interpreter's cases would run, and pass against their own baseline."""
    if not worker.rig.device.is_gpu:
        raise CannotJudge(f"{why}, and no GPU is in use")


@dataclass(frozen=True)
class Choice:
    path: Path  # absolute, and the work tree's
    keyword: str = ""
    group: str = "all"
    requires_gpu: bool = False

    @property
    def selection(self) -> Selection:
        return Selection(path=stable_name(self.path), keyword=self.keyword, group=self.group)

    def entries(self, worker: Worker) -> list[Entry]:
        entries = worker.list_cases(self.path)
        if self.requires_gpu:
            require_gpu(worker)
        groups = {"all"}.union(*(entry.groups for entry in entries))
        if self.group not in groups:
            raise NothingChosen(
                f"no group is named {self.group!r}. The groups: {', '.join(sorted(groups))}"
            )
        on_gpu = worker.rig.device.is_gpu
        entries = [
            entry
            for entry in entries
            if self.group in ("all", *entry.groups) and (entry.interpretable or on_gpu)
        ]
        if not entries:
            raise NothingChosen(
                f"every case in group {self.group!r} needs a GPU, and none is in use"
            )
        return self.by_keyword(entries) if self.keyword else entries

    def by_keyword(self, entries: Sequence[Entry]) -> list[Entry]:
        plugin = ChoosingPlugin(entries)
        code = plugin.run("--collect-only", "-p", "no:terminal", f"-k={self.keyword}")
        if code is pytest.ExitCode.NO_TESTS_COLLECTED:
            raise NothingChosen(f"no case that can run here matches -k {self.keyword!r}")
        if code is not pytest.ExitCode.OK:
            raise CannotJudge(f"pytest cannot read -k {self.keyword!r}; no run was stored")
        return plugin.chosen
