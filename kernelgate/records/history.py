"""All the runs of a project, in the order of their commits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from kernelgate.errors import CannotJudge
from kernelgate.project import project_root
from kernelgate.records.index import IndexFile
from kernelgate.records.runs_branch import RunsBranch
from kernelgate.records.schema import Run
from kernelgate.records.store import Store
from kernelgate.records.stored_run import Outline, Stamp, StoredRun, read_outline, stamp_of

CommitOrder = tuple[datetime, int, bool, datetime]
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True)
class History:
    runs: list[StoredRun]
    damaged: dict[Path, str]  # why, for each file that could not be read


@dataclass(frozen=True)
class RunFiles:
    committed: dict[str, Stamp]
    local: dict[str, Stamp]
    unlisted: dict[Path, str] = field(default_factory=dict)  # why, for the branch of runs

    @property
    def size(self) -> int:
        return sum(size for size, _ in (self.committed | self.local).values())


class HistoryReader:
    """Reads only the files that are new or have changed since the project's index was written."""

    def __init__(self, project: Path, store: Store, *local: Store) -> None:
        self._stores = [Store(one.root.absolute()) for one in (store, *local)]
        self._index = IndexFile(project, self._stores)
        self._outlines = self._index.read()
        self._branch = RunsBranch(project, store)

    def list_files(self) -> RunFiles:
        committed, *local = ({one: stamp_of(one) for one in x.run_files()} for x in self._stores)
        unlisted = {}
        try:
            committed |= {one: stamp_of(one) for one in self._branch.run_files()}
        except CannotJudge as error:  # as when git does not trust another user's repository
            unlisted[Path(self._branch.name)] = f"the branch {self._branch.name}: {error}"
        everyday = {one: stamp for store in local for one, stamp in store.items()}
        return RunFiles(committed, everyday, unlisted)

    def read(self, listing: RunFiles, each: Map = map) -> History:
        """`each` may share the files that must be read among processes."""
        # In this order, so that a committed copy of a run wins.
        stamps = dict([*sorted(listing.local.items()), *sorted(listing.committed.items())])
        known = {x: one for x, one in self._outlines.items() if stamps.get(x) == one.stamp}
        unread = [(file, stamp) for file, stamp in stamps.items() if file not in known]
        found = known | dict(each(_outline_or_damage, unread))
        outlines = {x: one for x in stamps if isinstance(one := found[x], Outline)}
        damaged = listing.unlisted | {Path(x): str(found[x]) for x in stamps if x not in outlines}
        if outlines != self._outlines:
            self._index.write(outlines)
            self._outlines = outlines
        runs: dict[str, StoredRun] = {}
        for file, outline in outlines.items():
            run = StoredRun(file, outline, is_local=file not in listing.committed)
            namesake = runs.get(run.head.id)
            if namesake and not namesake.is_local and namesake.whole() != run.whole():
                damaged[Path(file)] = f"{file} has the id of {namesake.file}, but other contents"
            else:
                runs[run.head.id] = run
        return History(sorted(runs.values(), key=lambda run: commit_order(run.head)), damaged)


def _outline_or_damage(listed: tuple[str, Stamp]) -> tuple[str, Outline | str]:
    file, stamp = listed
    try:
        return file, read_outline(Path(file), stamp)
    except CannotJudge as error:
        return file, str(error)


def read_history(store: Store, *local: Store, project: Path | None = None) -> History:
    """`project` keeps the index. By default it is the one that holds `store`."""
    reader = HistoryReader(project or project_root(store.root), store, *local)
    return reader.read(reader.list_files())


def commit_order(run: Run) -> CommitOrder:
    # By date before depth, because a shallow clone does not know its depth.
    if run.commit is None:
        return run.measured_at, 0, False, run.measured_at
    return run.commit.date, run.commit.depth, run.commit.dirty, run.measured_at
