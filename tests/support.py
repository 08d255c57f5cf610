"""Helpers that several test files share. The synthetic records here never leave the tests."""

import os
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from kernelgate.gate.reasons import Reason
from kernelgate.records.schema import (
    CaseResult,
    Clocks,
    Commit,
    CompiledKernel,
    Device,
    Launch,
    Precision,
    QuantisationError,
    Run,
    Selection,
    Timing,
)
from kernelgate.records.store import new_run_id
from tests import warm

ROOT = Path(__file__).resolve().parent.parent
H100 = Device(arch="sm_90", name="NVIDIA H100 80GB HBM3")
H200 = Device(arch="sm_90", name="NVIDIA H200")
INTERPRETER = Device(arch="cpu", name="interpreter")
START = datetime(2026, 1, 1, tzinfo=UTC)
AWKWARD_TEXT = "[red]a|b[/red] *c* <img src=x> `d` :smile: $e$"


def timing(us, iqr_us=0.01):
    return Timing(median_us=us, iqr_us=iqr_us, min_us=us, rounds=31)


def precision(error=1e-3, **changes):
    figures = Precision(
        dtype="bfloat16",
        elements=1_000_000,
        max_abs=8 * error,
        mean_abs=error,
        std_abs=error,
        p99_abs=4 * error,
        max_rel=4 * error,
        mean_rel=error,
        rel_l2=error,
        cosine=1 - error**2 / 2,
        eager_rel_l2=1e-3,
        rtol=1e-2,
        atol=5e-3,
        outside_tolerance=0,
        lost=0,
        flushed=0,
        digest=f"bits of {error} {changes}",
    )
    return replace(figures, **changes)


def whys(reasons):
    """Their kinds, with those of the reasons that they hold."""
    found = []
    for one in reasons:
        if isinstance(one, Reason):
            inner = [
                x for fact in one.facts.values() if isinstance(fact, list | tuple) for x in fact
            ]
            found += [one.why, *whys([*one.facts.values(), *inner])]
    return found


def quantisation_error(rel_l2=0.095):
    return QuantisationError(max_abs=0.5, mean_abs=0.07, rel_l2=rel_l2, cosine=0.9955)


def result(id="norm", us=20.0, copy_us=18.0, error=1e-3, **changes):
    case = CaseResult(
        id=id,
        file="cases/norm.py",
        outcome="ok",
        bytes_moved=50_000_000,
        input_digest="inputs",
        outputs={"out": precision(error)},
        time=timing(us),
        peers={"copy": timing(copy_us), "eager": timing(200.0), "compile": timing(40.0)},
    )
    return replace(case, **changes)


def launch(**changes):
    made = Launch(kernel="_norm", assembly_hash="code", registers=40, spill_bytes=0, shared_bytes=0)
    return replace(made, **changes)


def compiled_kernel(arch="sm_90", registers=40, spill_bytes=0, kernel="_norm"):
    sizes = {"shared_bytes": 64, "load_bytes": 16, "store_bytes": 16}
    names = {"case": "norm", "kernel": kernel, "assembly_hash": "code"}
    return CompiledKernel(arch=arch, registers=registers, spill_bytes=spill_bytes, **sizes, **names)


def clocks(sm_mhz=1980, throttle_reasons=0):
    return Clocks(sm_mhz=sm_mhz, memory_mhz=2619, throttle_reasons=throttle_reasons)


def commit(number=1, **changes):
    made = Commit(
        id=f"{number:07x}".ljust(40, "0"),
        subject=f"Change {number}",
        date=START + timedelta(days=number),
        depth=number,
        dirty=False,
    )
    return replace(made, **changes)


def run(*cases, **changes):
    measured_at = changes.get("measured_at", START)
    made = Run(
        id=new_run_id(measured_at, changes.get("commit")),
        measured_at=measured_at,
        commit=commit(),
        device=H100,
        versions={"triton": "3.6.0"},
        method="graph/1",
        selection=Selection(path="cases"),
        cases=list(cases),
    )
    return replace(made, **changes)


def only_baseline(store, device):
    """Of a card that has one toolchain, or `None`."""
    (baseline,) = store.read_baselines(device) or [None]
    return baseline


def first_baseline_path(store, device):
    return store.folder_of(device) / "baseline.json"


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    words = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(words, cwd=folder, text=True).strip()


def commit_everything(folder, subject="Start"):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", subject)


def bare_environment(**variables):
    """As in a user's shell, with this checkout importable."""
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return inherited | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])} | variables


def python(*arguments, cwd=ROOT, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=bare_environment(**variables),
        capture_output=True,
        text=True,
        timeout=600,
    )


def command(*arguments, cwd=ROOT, gpu=False, module="kernelgate", **variables):
    """`python -m kernelgate`. Unless it may use the GPU, it starts from a warm process."""
    if gpu:
        return python("-m", module, *arguments, cwd=cwd, **variables)
    environment = bare_environment(CUDA_VISIBLE_DEVICES="", **variables)
    return warm.run_module(module, arguments, cwd, environment, timeout=600)


def wait_for(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(300):
        with suppress(OSError), direct.open(url, timeout=5) as response:
            return response.read()
        time.sleep(0.2)
    return None
