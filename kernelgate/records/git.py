"""Which commit a measurement belongs to."""

import os
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.project import BUILT_IN_SUITE, IS_INSTALLED
from kernelgate.records.schema import Commit


def repository_of(path: Path) -> Path | None:
    """The top of the work tree that holds `path`, which need not be the current folder's."""
    # An installed package has none, even if its environment lies inside some repository.
    if not shutil.which("git") or (IS_INSTALLED and path.is_relative_to(BUILT_IN_SUITE)):
        return None
    return next((up for up in (path, *path.parents) if (up / ".git").exists()), None)


def commit_of(path: Path) -> Commit | None:
    """The commit checked out in the repository that holds `path`, if there is one."""
    repository = repository_of(path)
    if not repository or not git(repository, "rev-list", "-1", "--ignore-missing", "HEAD"):
        return None
    return describe_commit(repository, "HEAD", dirty=_is_dirty(repository))


def describe_commit(repository: Path, name: str, *, dirty: bool = False) -> Commit:
    summary = git(
        repository, "log", "-1", "--no-show-signature", "--format=%H%n%cI%n%s", name, "--"
    )
    commit_id, date, subject = summary.removesuffix("\n").split("\n", 2)
    return Commit(
        id=commit_id,
        subject=subject,
        date=datetime.fromisoformat(date),
        depth=int(git(repository, "rev-list", "--count", commit_id, "--")),
        dirty=dirty,
    )


def _is_dirty(repository: Path) -> bool:
    """Changed tracked files and new Python files count. Results and reports do not."""
    results = [
        f":(top,exclude,glob)**/{pattern}"
        for pattern in ("baseline.json", "runs/*.json", "builds/triton-*.json")
    ]
    changed = git(repository, "status", "--porcelain", "--untracked-files=no", "--", ":/", *results)
    new_code = git(repository, "ls-files", "--others", "--exclude-standard", "--", ":/*.py")
    return bool(changed or new_code)


def git(repository: Path, *arguments: str, **variables: str) -> str:
    done = subprocess.run(
        ["git", "-C", repository, *arguments],
        # Without optional locks, `git status` leaves the user's index alone.
        env=os.environ | {"GIT_OPTIONAL_LOCKS": "0"} | variables,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise CannotJudge(f"git {arguments[0]} failed in {repository}: {done.stderr.strip()}")
    return done.stdout
