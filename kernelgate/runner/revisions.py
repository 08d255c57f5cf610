"""Naming other commits, and copying their files out. The user's repository is only read."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.records.git import describe_commit, git, repository_of
from kernelgate.records.schema import Commit

MAX_RANGE_COMMITS = 1000


@dataclass(frozen=True)
class Checkout:
    commit: Commit
    repository: Path
    copy: Path

    def inside(self, path: Path) -> Path:
        """Where a path of the work tree is in the copy."""
        is_ours = path.is_relative_to(self.repository)
        return self.copy / path.relative_to(self.repository) if is_ours else path

    def outside(self, path: Path) -> Path:
        is_ours = path.is_relative_to(self.copy)
        return self.repository / path.relative_to(self.copy) if is_ours else path


def require_repository(path: Path) -> Path:
    if repository := repository_of(path):
        return repository
    raise CannotJudge(f"the cases at {path} are in no git repository")


def find_commit(repository: Path, revision: str) -> Commit:
    try:
        found = git(
            repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )
    except CannotJudge as error:
        if git(repository, "rev-parse", "--is-shallow-repository").strip() == "true":
            raise CannotJudge(
                f"this clone is shallow and lacks {revision} (try `git fetch --unshallow`)"
            ) from error
        raise CannotJudge(f"{revision!r} names no commit in {repository}") from error
    return describe_commit(repository, found.strip())


def is_ancestor(repository: Path, commit_id: str, tip: str) -> bool:
    return not git(repository, "rev-list", "-1", commit_id, f"^{tip}", "--")


def commits_in(repository: Path, revisions: str) -> list[Commit]:
    """Of a range such as `A..B`, oldest first. A lone revision is that commit alone."""
    ids = git(
        repository, "rev-list", "--no-walk", "--reverse", "--end-of-options", revisions, "--"
    ).split()
    if not 0 < len(ids) <= MAX_RANGE_COMMITS:
        raise CannotJudge(
            f"a range must have 1 to {MAX_RANGE_COMMITS} commits, and {revisions!r} has {len(ids)}"
        )
    return [describe_commit(repository, commit_id) for commit_id in ids]


@contextmanager
def checked_out(repository: Path, commit: Commit) -> Iterator[Checkout]:
    """Through an index of its own, where `git worktree` would leave a trace after a kill."""
    with tempfile.TemporaryDirectory(prefix="kernelgate-", ignore_cleanup_errors=True) as folder:
        # Under the repository's name, which -k can match.
        copy = Path(folder, "copy", repository.name).resolve()
        copy.mkdir(parents=True)
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        git(repository, "read-tree", commit.id, **index)
        git(repository, "checkout-index", "--all", f"--prefix={copy}/", **index)
        yield Checkout(commit, repository, copy)
