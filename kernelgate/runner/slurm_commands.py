"""Asking Slurm about one of our jobs, whatever the user's environment would have it say."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

_COMMAND_S = 60
# These are an outer job's or a profile's. They would override the card's table, or hide its jobs.
_PREFIXES = "SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SUBMITIT_"
_TO_REACH_SLURM = "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"


class Address(NamedTuple):
    """A number alone may be somebody else's job, on another cluster."""

    cluster: str  # empty for this machine's own
    number: str
    name: str


@contextmanager
def clean_environment() -> Iterator[None]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _TO_REACH_SLURM or not name.startswith(_PREFIXES)
    }
    with patch.dict(os.environ, kept, clear=True):
        yield


def queue_of(cluster: str) -> dict[str, str]:
    """Our jobs' states by number, for some minutes after they end. Empty if there is no answer."""
    options = "--me", "--all", "--states=all", "--noheader", "--format=%i %T"
    return _states(_ask(cluster, "squeue", *options))


def accounted_state(job: Address) -> str:
    """Give the job's recorded state, or "" if the cluster keeps no accounts."""
    options = "--allocations", "--noheader", "--format=JobIDRaw%20,State%30", f"--jobs={job.number}"
    return _states(_ask(job.cluster, "sacct", *options, f"--name={job.name}")).get(job.number, "")


def cancel(job: Address) -> None:
    _ask(job.cluster, "scancel", f"--name={job.name}", job.number)


def _states(listing: str) -> dict[str, str]:
    return {words[0]: words[1] for words in map(str.split, listing.splitlines()) if words[1:]}


def _ask(cluster: str, tool: str, *options: str) -> str:
    command = [tool, *([f"--clusters={cluster}"] if cluster else []), *options]
    try:
        with clean_environment():
            return subprocess.check_output(
                command, stderr=subprocess.DEVNULL, text=True, timeout=_COMMAND_S
            )
    except (OSError, subprocess.SubprocessError):
        return ""
