"""Which run `gate` and `accept` mean if none is named. It must never be somebody else's."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from kernelgate.errors import CannotJudge
from kernelgate.records.files import write_atomically
from kernelgate.records.store import Store, local_folder, prepare_local_folder

_UNFINISHED_MARK, _SEVERAL_MARK, _LOCK = "bench-unfinished", "several-benches", "bench-lock"


@contextmanager
def bench_in_progress() -> Iterator[list[Path]]:
    """Gives a list for the runs that it stores. Its marks outlast an error or a kill."""
    folder, job_file = prepare_local_folder(), _job_file()
    for mark in filter(None, (folder / _UNFINISHED_MARK, job_file)):
        write_atomically(mark, "")
    stored: list[Path] = []
    with (folder / _LOCK).open("a+") as lock:
        if _share(lock):
            (folder / _SEVERAL_MARK).touch()
        else:
            (folder / _SEVERAL_MARK).unlink(missing_ok=True)
        yield stored
    if len(stored) > 1:
        (folder / _SEVERAL_MARK).touch()
    if job_file and len(stored) == 1:
        write_atomically(job_file, stored[0].relative_to(folder).as_posix())
    if stored:
        (folder / _UNFINISHED_MARK).unlink(missing_ok=True)


def keep_instead(stored: list[Path], path: Path) -> None:
    """Let a run with its retrials take the place of the draft that was stored before them."""
    for draft in stored:
        draft.unlink()
    stored[:] = [path]


def latest_local_run() -> Path:
    # Never a committed run: judging an old one in its place would be a silent pass.
    folder, job_file = local_folder(), _job_file()
    paths = Store(folder).run_paths()
    if not paths:
        raise CannotJudge(f"no run in {folder}. Run `kernelgate bench`, or name a run file.")
    own = job_file.read_text(encoding="utf-8") if job_file and job_file.exists() else None
    if own:
        return folder / own
    if (folder / _SEVERAL_MARK).exists():
        raise CannotJudge(
            "several jobs measured here at the same time, so name the run that you mean. The last "
            f"ones: {', '.join(map(str, paths[-2:]))}"
        )
    if own == "" or (folder / _UNFINISHED_MARK).exists():
        raise CannotJudge(
            "the last `kernelgate bench` here stored no run, or is still going. Run it again, or "
            f"name the earlier run if you mean that one: {paths[-1]}"
        )
    return paths[-1]


def _job_file() -> Path | None:
    """Inside a Slurm job, it names the run that this job stored last."""
    job = os.environ.get("SLURM_JOB_ID", "")
    return local_folder() / "jobs" / job if job.isdecimal() else None


def _share(lock: IO[str]) -> bool:
    """Whether another process holds it too. Some clusters' file systems have no locks."""
    is_held = False
    with suppress(OSError):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_held = True
        fcntl.flock(lock, fcntl.LOCK_SH)
    return is_held
