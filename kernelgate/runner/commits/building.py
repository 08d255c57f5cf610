"""Running a project's `build_command`, and keeping the commits that it has built."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from kernelgate.console import print_line
from kernelgate.errors import CannotJudge

KEPT_BUILDS = 8
_SHOWN_LINES = 20
_DONE = "built"


def run_build_command(command: str, folder: Path, what: str, packages: Path | None = None) -> None:
    print_line(f"Building {what}")
    # So that its `python` is the one that will import the result.
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    modules = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        command,
        shell=True,  # it is the project's own command line
        cwd=folder,
        env=os.environ | {"PATH": search} | ({"PYTHONPATH": modules} if packages else {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        cause = f"{what} does not build: build_command exited with {done.returncode}"
        raise CannotJudge("\n".join([cause, *done.stdout.splitlines()[-_SHOWN_LINES:]]))


@contextmanager
def cached_build(inputs: object, build: Callable[[Path], None]) -> Iterator[Path]:
    """A folder that `build` has filled, now or earlier. It stays where it was built.

    The cache is outside the project, or a build would take the work tree's `.git` for its own.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kernelgate/builds")
    key = repr((inputs, sys.prefix, sys.version, version("torch")))
    folder = cache.resolve() / hashlib.sha256(key.encode()).hexdigest()[:16]
    cache.mkdir(parents=True, exist_ok=True)
    # Locks are files beside the folders, and stay. Shared, one keeps its folder from being dropped.
    with folder.with_suffix(".use").open("a") as use, folder.with_suffix(".make").open("a") as make:
        fcntl.flock(use, fcntl.LOCK_SH)
        fcntl.flock(make, fcntl.LOCK_EX)
        if not (folder / _DONE).exists():
            shutil.rmtree(folder, ignore_errors=True)  # what a kill left
            try:
                build(folder)
            except CannotJudge:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        (folder / _DONE).touch()
        fcntl.flock(make, fcntl.LOCK_UN)
        _drop_least_recently_used(cache)
        yield folder


def _drop_least_recently_used(cache: Path) -> None:
    with suppress(FileNotFoundError):  # another command is doing the same
        marks = sorted(cache.glob(f"*/{_DONE}"), key=lambda mark: mark.stat().st_mtime_ns)
        for mark in marks[:-KEPT_BUILDS]:
            with mark.parent.with_suffix(".use").open("a") as use, suppress(BlockingIOError):
                fcntl.flock(use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                mark.unlink()
                shutil.rmtree(mark.parent, ignore_errors=True)
