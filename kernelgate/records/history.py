"""All the runs of a project, in the order of their commits."""

from dataclasses import dataclass
from datetime import datetime

from kernelgate.errors import CannotJudge
from kernelgate.records.files import read_run
from kernelgate.records.schema import Run
from kernelgate.records.store import Store


@dataclass(frozen=True)
class History:
    runs: list[Run]
    local_ids: frozenset[str]  # of runs that are not in the committed store
    problems: list[str]  # one for each file that could not be read


def read_history(store: Store, *local: Store) -> History:
    problems: list[str] = []

    def runs_in(source: Store) -> dict[str, Run]:
        runs = {}
        for path in source.run_paths():
            try:
                run = read_run(path)
                runs[run.id] = run
            except CannotJudge as error:
                problems.append(str(error))
        return runs

    committed = runs_in(store)
    everyday = {run_id: run for source in local for run_id, run in runs_in(source).items()}
    runs = sorted((everyday | committed).values(), key=commit_order)
    return History(runs, frozenset(everyday.keys() - committed.keys()), problems)


def commit_order(run: Run) -> tuple[datetime, int, bool, datetime]:
    # By date before depth, because a shallow clone does not know its depth.
    if run.commit is None:
        return run.measured_at, 0, False, run.measured_at
    return run.commit.date, run.commit.depth, run.commit.dirty, run.measured_at
