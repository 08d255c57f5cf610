"""One benchmark run of the work tree, through pytest-benchmark."""

import io
import sys
from contextlib import closing, redirect_stdout
from datetime import UTC, datetime

import pytest

from kernelgate.errors import CannotJudge
from kernelgate.records.git import commit_of
from kernelgate.records.requests import Request
from kernelgate.records.schema import Run
from kernelgate.records.store import prepare_local_folder
from kernelgate.runner.choice import Choice
from kernelgate.runner.measuring import measure_alone
from kernelgate.runner.plugin import BenchPlugin
from kernelgate.runner.worker.process import Worker

BENCHMARK_JSON = "pytest-benchmark.json"
ALL_CASES = slice(None)


def run_benchmarks(
    worker: Worker,
    choice: Choice,
    request: Request,
    shard: slice = ALL_CASES,
    *,
    verbose: bool = False,
) -> Run:
    """pytest's own lines and pytest-benchmark's table are shown only if `verbose`."""
    measured_at, commit = datetime.now(UTC), commit_of(choice.path)
    entries = choice.entries(worker)[shard]
    measurements = measure_alone(worker, entries, request, "Measuring")
    title = "device time" if worker.rig.device.is_gpu else "interpreter time, not a GPU's"
    plugin, local = BenchPlugin(entries, measurements, title), prepare_local_folder()
    times = local / BENCHMARK_JSON
    times.unlink(missing_ok=True)  # none is written if every case fails
    options = (
        *("-p", "pytest_benchmark.plugin", f"--benchmark-storage={local}"),
        f"--benchmark-json={times}",
        *([] if verbose else ["--benchmark-quiet"]),
        *("--benchmark-columns=median,iqr,min,rounds", "--benchmark-sort=name"),
        *("--verbose", "--capture=no", "--no-header", "--disable-warnings"),
        *("--tb=no", "-rN"),  # our own report gives each failure, once
    )
    with closing(measurements), redirect_stdout(sys.stdout if verbose else io.StringIO()):
        code = plugin.run(*options)
    if times.exists() and not times.stat().st_size:
        times.unlink()  # older releases of pytest-benchmark open it before they have any times
    finished = code in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    if not finished or len(plugin.measured) != len(entries):
        cause = plugin.refusal or f"pytest stopped early ({code.name})"
        raise CannotJudge(f"{cause}; no run was stored")
    return worker.rig.make_run(measured_at, commit, choice.selection, plugin.measured)
