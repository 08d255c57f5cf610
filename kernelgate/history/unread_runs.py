"""What can still be told about a run whose file cannot be read, from its name alone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelgate.errors import CannotJudge
from kernelgate.records.git import describe_commit, repository_of
from kernelgate.records.schema import Commit, Run
from kernelgate.records.stored_run import StoredRun

_COMMIT_IN_NAME = re.compile(r"Z-([0-9a-f]{7})-")
_MOST_ASKED_OF_GIT = 20


class UnreadRun(NamedTuple):
    id: str  # begins with the time of measurement
    commit: Commit | None  # if it is known

    def may_be_newer_than(self, run: Run) -> bool:
        ours, theirs = self.commit, run.commit
        if ours and theirs:
            return (ours.date, ours.depth, self.id) > (theirs.date, theirs.depth, run.id)
        return self.id > run.id


def unread_runs(
    paths: Sequence[Path], runs: Sequence[StoredRun], root: Path
) -> dict[str, list[UnreadRun]]:
    """Group the runs by card. A commit is known from another run of it, or else from git."""
    names = {path: found[1] for path in paths if (found := _COMMIT_IN_NAME.search(path.name))}
    commits = {run.head.commit.id[:7]: run.head.commit for run in runs if run.head.commit}
    unknown = [name for name in dict.fromkeys(names.values()) if name not in commits]
    if unknown and (repository := repository_of(root)):
        for name in unknown[-_MOST_ASKED_OF_GIT:]:
            with suppress(CannotJudge):
                commits[name] = describe_commit(repository, name)
    by_card = defaultdict(list)
    for path in paths:
        folder = "/".join(path.parts[-4:-2])
        by_card[folder].append(UnreadRun(path.stem, commits.get(names.get(path, ""))))
    return by_card
