"""One call of a case at some commit, under Nsight Compute."""

import csv
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.records import requests
from kernelgate.records.messages import Profile
from kernelgate.runner.choice import case_named, require_gpu
from kernelgate.runner.commits.checkout import Checkout
from kernelgate.runner.worker.process import Worker

# By metric, a title and what to divide by. The values come in base units.
_FIGURES = {
    "gpu__time_duration.sum": ("µs under the profiler", 1e3),
    "dram__bytes_read.sum": ("MB read from memory", 1e6),
    "dram__bytes_write.sum": ("MB written to memory", 1e6),
    "dram__bytes_op_read.sum": ("MB read from memory", 1e6),  # Blackwell's names
    "dram__bytes_op_write.sum": ("MB written to memory", 1e6),
    "lts__t_bytes.sum": ("MB through L2", 1e6),
    "sm__warps_active.avg.pct_of_peak_sustained_active": ("occupancy, %", 1),
    "launch__waves_per_multiprocessor": ("waves", 1),
    "launch__block_size": ("threads per block", 1),
    "launch__registers_per_thread": ("registers per thread", 1),
    "smsp__inst_executed.sum": ("thousand warp instructions run", 1e3),
}
_STALL = r"smsp__average_warps_issue_stalled_(.*)_per_issue_active.ratio"
# A pattern finds whichever of the names a card has.
_METRICS = (
    *(name for name in _FIGURES if not name.startswith("dram__")),
    *("regex:dram__bytes_.*read.sum", "regex:dram__bytes_.*write.sum"),
    "regex:smsp__average_warps_issue_stalled_.*_per_issue_active.ratio",
)
_MOST_LAUNCHES = 16
_OPTIONS = (
    *("--csv", "--page=raw", "--print-units=base", "--print-kernel-base=function"),
    *("--profile-from-start=off", f"--launch-count={_MOST_LAUNCHES}"),
    "--target-processes=application-only",
    "--clock-control=none",  # its default would change the card's clocks
    f"--metrics={','.join(_METRICS)}",
)
_NO_PERMISSION = "ERR_NVGPUCTRPERM"


def profiles_at(checkout: Checkout, path: Path, case_id: str, case_seconds: float) -> list[Profile]:
    """One for each launch."""
    if not (ncu := shutil.which("ncu")):
        raise CannotJudge("`ncu` is not on the PATH. It comes with the CUDA toolkit.")
    with tempfile.NamedTemporaryFile("r") as log:
        launcher = [ncu, *_OPTIONS, f"--log-file={log.name}"]
        try:
            with Worker(case_seconds, checkout, launcher=launcher) as worker:
                require_gpu(worker, "it needs a GPU")
                result = worker.measure(case_named(worker, path, case_id), requests.PROFILE).result
        finally:
            text = Path(log.name).read_text(errors="replace")
            _refuse_errors(text)  # they explain a worker that died
    if result.outcome != "ok":
        raise CannotJudge(f"at {checkout.label} the case is {result.outcome}: {result.message}")
    if not (profiles := read_profiles(text)):
        raise CannotJudge(f"at {checkout.label} it saw no launch")
    return profiles


def read_profiles(log: str) -> list[Profile]:
    rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    profiles = []
    for row in (row for row in rows if row["ID"]):  # one without it holds the units
        values = {}
        for metric, text in row.items():
            with suppress(ValueError):  # "n/a", on a card that lacks the counter
                values[metric] = float(text.replace(",", ""))
        figures = {name: values[x] / unit for x, (name, unit) in _FIGURES.items() if x in values}
        stalls = {
            found[1].replace("_", " "): value
            for metric, value in values.items()
            if (found := re.fullmatch(_STALL, metric)) and found[1] != "selected"
        }
        profiles.append(Profile(row["Kernel Name"], figures, stalls))
    return profiles


def _refuse_errors(log: str) -> None:
    if _NO_PERMISSION in log:
        raise CannotJudge(
            f"this user may not read the GPU's counters ({_NO_PERMISSION}). Run as root, or load "
            "the driver with NVreg_RestrictProfilingToAdminUsers=0."
        )
    if error := re.search(r"^==ERROR== (.*)", log, re.MULTILINE):
        raise CannotJudge(f"`ncu` said: {error[1]}")
