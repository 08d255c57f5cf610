"""One benchmark run, from the choice of cases to the run record."""

import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import torch

from kernelgate.errors import CannotJudge
from kernelgate.measure import environment
from kernelgate.measure.case import Case
from kernelgate.measure.discovery import Suite, load_suite, stable_name
from kernelgate.measure.timing import DEVICE_METHOD, INTERPRETER_METHOD
from kernelgate.records.schema import Run, Selection
from kernelgate.records.store import new_run_id, prepare_local_folder

BENCHMARK_JSON = "pytest-benchmark.json"


def run_benchmarks(path: Path | None, *, keyword: str, group: str, peers: bool) -> Run:
    device = environment.choose_device()
    # Only now, since it defines a Triton kernel and the interpreter must be chosen before that.
    from kernelgate.measure.plugin import BenchPlugin

    suite = load_suite(path)
    plugin = BenchPlugin(_select(suite, group, device), device, peers)
    measured_at, commit = datetime.now(UTC), suite.commit()
    card, card_id = environment.describe_device(device), environment.card_id(device)
    versions = environment.software_versions(device)

    _run_pytest(plugin, list(plugin.files), keyword)
    return Run(
        id=new_run_id(measured_at, commit),
        measured_at=measured_at,
        commit=commit,
        device=card,
        card_id=card_id,
        versions=versions,
        method=DEVICE_METHOD if card.is_gpu else INTERPRETER_METHOD,
        selection=Selection(path=stable_name(suite.path), keyword=keyword, group=group),
        cases=list(plugin.results.values()),
    )


def _select(suite: Suite, group: str, device: torch.device) -> dict[Path, list[Case]]:
    groups = {"all"}.union(*(case.groups for case in suite.cases))
    if group not in groups:
        raise CannotJudge(f"no group is named {group!r}. The groups: {', '.join(sorted(groups))}")

    def wanted(case: Case) -> bool:
        return group in ("all", *case.groups) and (case.interpretable or device.type == "cuda")

    files = {path: list(filter(wanted, cases)) for path, cases in suite.files.items()}
    if not any(files.values()):
        raise CannotJudge(f"every case in group {group!r} needs a GPU, and none is in use")
    return {path: cases for path, cases in files.items() if cases}


def _run_pytest(plugin: object, files: list[Path], keyword: str) -> None:
    # No setting or plugin from outside may drop a case or change how it is timed, and nothing may
    # be written beside the cases, which can be in site-packages.
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    sys.dont_write_bytecode = True
    root, local = files[0].parent, prepare_local_folder()
    isolation = [
        *("-c", os.devnull, f"--rootdir={root}", f"--confcutdir={root}", "--noconftest"),
        *("--disable-plugin-autoload", "-p", "no:cacheprovider", "--assert=plain"),
    ]
    benchmark = [
        *("-p", "pytest_benchmark.plugin", f"--benchmark-storage={local}"),
        f"--benchmark-json={local / BENCHMARK_JSON}",
        *("--benchmark-columns=median,iqr,min,rounds", "--benchmark-sort=name"),
    ]
    display = ["--verbose", "--no-header", "--tb=short", "-Wignore::DeprecationWarning"]
    code = pytest.main(
        [*isolation, *benchmark, *display, f"-k={keyword}", *map(str, files)], plugins=[plugin]
    )
    if code == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise CannotJudge(f"no case that can run here matches -k {keyword!r}")
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise CannotJudge(f"pytest stopped early ({pytest.ExitCode(code).name}); no run was stored")
