"""Which commit a measurement belongs to."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.project import BUILT_IN_SUITE, IS_INSTALLED
from kernelgate.records.schema import Commit
from kernelgate.records.store import BASELINE_PATTERNS

_MOST_NAMED_FILES = 10
_HOSTED = re.compile(
    r"((https?|ssh|git)://)?([^/]*@)?(?P<host>[\w-]+(\.[\w-]+)+)(?P<port>:\d+(?=/))?[:/]"
    r"(?P<path>\w[\w.~/-]*?)(\.git)?/?"
)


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
    return describe_commit(repository, "HEAD", dirty_files=_dirty_files(repository))


def describe_commit(repository: Path, name: str, *, dirty_files: Sequence[str] = ()) -> Commit:
    summary = git(
        repository, "log", "-1", "--no-show-signature", "--format=%H%n%cI%n%s", name, "--"
    )
    commit_id, date, subject = summary.removesuffix("\n").split("\n", 2)
    return Commit(
        id=commit_id,
        subject=subject,
        date=datetime.fromisoformat(date),
        depth=int(git(repository, "rev-list", "--count", commit_id, "--")),
        dirty=bool(dirty_files),
        dirty_files=tuple(dirty_files[:_MOST_NAMED_FILES]),
    )


def web_address_of(project: Path) -> str:
    """Give the address at which its `origin` shows commits, without any login, or else ""."""
    with suppress(CannotJudge):
        origin = git(project, "remote", "get-url", "origin") if repository_of(project) else ""
        if found := _HOSTED.fullmatch(origin.strip()):
            port = found["port"] if found["port"] and origin.startswith("http") else ""
            commits = "commits" if found["host"] == "bitbucket.org" else "commit"
            return f"https://{found['host']}{port}/{found['path']}/{commits}/"
    return ""


def _dirty_files(repository: Path) -> list[str]:
    """Changed tracked files and new Python files count. Results and reports do not."""
    results = [f":(top,exclude,glob)**/{one}" for one in (*BASELINE_PATTERNS, "runs/*.json")]
    status = "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no"
    changed = [line[3:] for line in git(repository, *status, "--", ":/", *results).split("\0")]
    new_code = git(repository, "ls-files", "-z", "--others", "--exclude-standard", "--", ":/*.py")
    return sorted(filter(None, [*changed, *new_code.split("\0")]))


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
