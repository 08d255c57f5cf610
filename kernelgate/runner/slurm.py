"""Calling functions in Slurm jobs, of which any may die, time out or never start."""

import signal
import subprocess
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.settings import SlurmCard

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 30  # between questions, which load a cluster's controller
_FILE_DELAY_S = 10  # until a job's last file shows on a shared file system
_COMMAND_S = 60
_SPARE_MINUTES = 10

_Key = TypeVar("_Key", bound=Hashable)


class Task(NamedTuple):
    name: str
    card: SlurmCard
    function: Callable[[], Any]


class Lost(NamedTuple):
    why: str


@dataclass
class _Job:
    task: Task
    handle: Any  # submitit's
    submitted_at: float
    gone_at: float | None = None


def run_jobs(tasks: Mapping[_Key, Task], folder: Path) -> Iterator[tuple[_Key, Any]]:
    """Each function's result as it arrives, or `Lost`. Jobs that are left over are cancelled."""
    try:
        import submitit
    except ImportError as error:
        raise CannotJudge("--slurm needs the extra `slurm`: pip install submitit") from error
    jobs: dict[_Key, _Job] = {}
    try:
        for key, task in tasks.items():
            try:
                jobs[key] = _submit(submitit.SlurmExecutor(folder), task)
            except RuntimeError as error:  # submitit's own errors are these too
                yield key, Lost(f"{task.name} could not be submitted: {_last_line(error)}")
        pause = _FIRST_PAUSE_S
        while jobs:
            time.sleep(pause := min(1.2 * pause, _LONGEST_PAUSE_S))
            states = _states()
            for key, job in list(jobs.items()):
                if (outcome := _outcome(job, states)) is not None:
                    if isinstance(outcome, Lost):
                        _slurm("scancel", job.handle.job_id)
                    del jobs[key]
                    yield key, outcome
    finally:
        for job in jobs.values():
            _slurm("scancel", job.handle.job_id)


def _submit(executor: Any, task: Task) -> _Job:
    executor.update_parameters(
        job_name=f"kernelgate-{task.name}",
        time=task.card.minutes,
        signal_delay_s=0,  # there is nothing to save, so no time is set aside for that
        stderr_to_stdout=True,
        additional_parameters={x: one for x, one in task.card.sbatch.items() if one is not False},
    )
    handle = executor.submit(_call_until_terminated, task.function)
    print_line(f"{task.name} is job {handle.job_id}")
    return _Job(task, handle, time.monotonic())


def _call_until_terminated(function: Callable[[], Any]) -> Any:
    # submitit ignores this signal. The job would outlive its workers, and call their cases crashed.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return function()


def _states() -> dict[str, str] | None:
    """From the queue, since accounting is optional. `None` if the controller does not answer."""
    listing = _slurm("squeue", "--me", "--all", "--noheader", "--format=%i %T")
    return None if listing is None else dict(line.split() for line in listing.splitlines())


def _outcome(job: _Job, states: dict[str, str] | None) -> Any:
    """`None` while there is hope."""
    handle, card, now = job.handle, job.task.card, time.monotonic()
    name, log = f"{job.task.name} (job {handle.job_id})", f"See {handle.paths.stdout.name}"
    if handle.paths.result_pickle.exists():
        try:
            return handle.result()
        except RuntimeError as error:
            cause = "timed out" if "timed-out" in str(error) else "failed"
            return Lost(f"{name} {cause}. {log}")
    if states is not None and handle.job_id not in states:
        job.gone_at = job.gone_at or now
        return (
            Lost(f"{name} died or timed out. {log}") if now > job.gone_at + _FILE_DELAY_S else None
        )
    minutes = (now - job.submitted_at) / 60
    if states and states[handle.job_id] == "PENDING" and minutes > card.queue_minutes:
        return Lost(f"{name} did not start in {card.queue_minutes:g} minutes")
    if minutes > card.queue_minutes + card.minutes + _SPARE_MINUTES:
        return Lost(f"{name} gave no result in {minutes:.0f} minutes. {log}")
    return None


def _slurm(*command: str) -> str | None:
    try:
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=_COMMAND_S
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]
