"""Calling functions in Slurm jobs, of which any may die, be requeued, time out or never start."""

import signal
import time
from collections.abc import Callable, Generator, Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.runner.slurm_commands import (
    Address,
    accounted_state,
    cancel,
    clean_environment,
    queue_of,
)
from kernelgate.settings import SlurmCard
from kernelgate.signals import undisturbed

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 30  # between questions, which load a cluster's controller
_FILE_DELAY_S = 150  # NFS may hide a new file for 60 s
_AFTER_A_FAILURE_S = 10  # in which a cluster may requeue it
_SIGNAL_DELAY_S = 2  # between Slurm's signals to two processes of a job, on a very busy node
_SPARE_MINUTES = 10
_MOST_STARTS = 10

_Key = TypeVar("_Key", bound=Hashable)


class Task(NamedTuple):
    name: str
    card: SlurmCard
    function: Callable[[], Any]


class Lost(NamedTuple):
    why: str


class _Phase(Enum):
    UNHEARD_OF = auto()
    WAITING = auto()
    RUNNING = auto()
    ENDED = auto()  # but its result may still show, or Slurm may requeue it
    FAILED = auto()


_PHASES = {
    **dict.fromkeys(("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT"), _Phase.RUNNING),
    **dict.fromkeys(("COMPLETED", "PREEMPTED", "NODE_FAIL"), _Phase.ENDED),
    **dict.fromkeys(("FAILED", "CANCELLED", "TIMEOUT", "DEADLINE"), _Phase.FAILED),
    **dict.fromkeys(("OUT_OF_MEMORY", "BOOT_FAIL"), _Phase.FAILED),
}


@dataclass
class _Job:
    task: Task
    handle: Any  # submitit's
    address: Address
    state: str = ""  # the last that Slurm gave
    phase: _Phase = _Phase.UNHEARD_OF
    since: float = field(default_factory=time.monotonic)
    starts: int = 0

    def note(self, state: str) -> None:
        phase = _PHASES.get(state, _Phase.WAITING)
        if phase is not self.phase:
            self.phase, self.since = phase, time.monotonic()
            self.starts += phase is _Phase.RUNNING
        self.state = state


def run_jobs(tasks: Mapping[_Key, Task], folder: Path) -> Generator[tuple[_Key, Any]]:
    """Each function's result as it arrives, or `Lost`. Closing this cancels the jobs left over."""
    try:
        import submitit
    except ImportError as error:
        raise CannotJudge("--slurm needs the extra `slurm`: pip install submitit") from error
    jobs: dict[_Key, _Job] = {}
    try:
        for key, task in tasks.items():
            try:
                # A folder for each, since two clusters can give one number.
                with undisturbed(), clean_environment():
                    jobs[key] = _submit(submitit.SlurmExecutor(folder / task.name), task)
            except RuntimeError as error:  # submitit's own errors are these too
                yield key, Lost(f"{task.name} could not be submitted: {_last_line(error)}")
        pause = _FIRST_PAUSE_S
        while jobs:
            time.sleep(pause := min(1.2 * pause, _LONGEST_PAUSE_S))
            queues = {name: queue_of(name) for name in {x.address.cluster for x in jobs.values()}}
            for key, job in list(jobs.items()):
                if (outcome := _outcome(job, queues[job.address.cluster])) is not None:
                    if isinstance(outcome, Lost):
                        cancel(job.address)
                    del jobs[key]
                    yield key, outcome
    finally:
        with undisturbed():
            for job in jobs.values():
                cancel(job.address)


def _submit(executor: Any, task: Task) -> _Job:
    options = {x.replace("_", "-"): one for x, one in task.card.sbatch.items() if one is not False}
    name = str(options.pop("job-name", f"kernelgate-{task.name}"))
    executor.update_parameters(
        job_name=name,
        time=task.card.minutes,
        signal_delay_s=0,  # there is nothing to save, so no time is set aside for that
        stderr_to_stdout=True,
        additional_parameters=options,
    )
    handle = executor.submit(_call_until_terminated, task.function)
    print_line(f"{task.name} is job {handle.job_id}")
    return _Job(task, handle, Address(task.card.cluster, handle.job_id, name))


def _call_until_terminated(function: Callable[[], Any]) -> Any:
    # submitit ignores this signal. The job would outlive its workers, and call their cases crashed.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        return function()
    finally:
        # Slurm ends a job's processes one by one, children first. If the function came back only
        # because its workers were ended, this process is next, and must leave no result.
        time.sleep(_SIGNAL_DELAY_S)


def _outcome(job: _Job, queue: Mapping[str, str]) -> Any:
    """`None` while there is hope."""
    name = f"{job.task.name} (job {job.address.number})"
    log = f"See {job.task.name}/{job.handle.paths.stdout.name}"
    if job.handle.paths.result_pickle.exists():
        try:
            return job.handle.result()
        except RuntimeError as error:
            cause = "timed out" if "timed-out" in str(error) else "failed"
            return Lost(f"{name} {cause}. {log}")
    # Silence proves nothing: the controller may be down, or may hide the job.
    if state := queue.get(job.address.number) or accounted_state(job.address):
        job.note(state)
    why = _why_hopeless(job, is_heard=bool(state))
    return (
        Lost(f"{name} {why}" + (f". {log}" if job.phase is not _Phase.WAITING else ""))
        if why
        else None
    )


def _why_hopeless(job: _Job, is_heard: bool) -> str:
    card, seconds = job.task.card, time.monotonic() - job.since
    if job.starts > _MOST_STARTS:
        return f"was requeued {_MOST_STARTS} times"
    if job.phase in (_Phase.ENDED, _Phase.FAILED):
        patience = _FILE_DELAY_S if job.phase is _Phase.ENDED else _AFTER_A_FAILURE_S
        return f"ended as {job.state}, with no result" if seconds > patience else ""
    if job.phase is _Phase.WAITING and is_heard:
        verb = "go on" if job.starts else "start"
        return (
            f"did not {verb} in {card.queue_minutes:g} minutes"
            if seconds > 60 * card.queue_minutes
            else ""
        )
    # One that is out of sight may be waiting, or waiting again.
    most = card.minutes + _SPARE_MINUTES + card.queue_minutes * (not is_heard)
    return f"gave no result in {seconds / 60:.0f} minutes" if seconds > 60 * most else ""


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]
