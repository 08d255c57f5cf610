"""Which commit a measurement belongs to."""

import shutil
import subprocess
from datetime import datetime
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.records.schema import Commit


def commit_of(folder: Path) -> Commit | None:
    """The commit checked out in the repository that holds `folder`, if there is one."""
    if not shutil.which("git") or not any(
        (up / ".git").exists() for up in (folder, *folder.parents)
    ):
        return None
    if not _git(folder, "rev-list", "--max-count=1", "--ignore-missing", "HEAD"):
        return None  # no commit yet
    summary = _git(folder, "log", "-1", "--no-show-signature", "--format=%H%n%cI%n%s", "HEAD", "--")
    commit_id, date, subject = summary.removesuffix("\n").split("\n", 2)
    return Commit(
        id=commit_id,
        subject=subject,
        date=datetime.fromisoformat(date),
        depth=int(_git(folder, "rev-list", "--count", "HEAD", "--")),
        dirty=_is_dirty(folder),
    )


def _is_dirty(folder: Path) -> bool:
    """Changed tracked files and new Python files count. Results and reports do not."""
    results = [":(top,exclude,glob)**/baseline.json", ":(top,exclude,glob)**/runs/*.json"]
    changed = _git(folder, "status", "--porcelain", "--untracked-files=no", "--", ":/", *results)
    new_code = _git(folder, "ls-files", "--others", "--exclude-standard", "--", ":/*.py")
    return bool(changed or new_code)


def _git(folder: Path, *arguments: str) -> str:
    done = subprocess.run(
        ["git", "-C", folder, *arguments], capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise CannotJudge(f"git {arguments[0]} failed in {folder}: {done.stderr.strip()}")
    return done.stdout
