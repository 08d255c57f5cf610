"""`nox -s proof`. docs/proof.md has the method and what it found."""

import argparse
import sys
from pathlib import Path

from kernelgate.cli import exit_code_of
from kernelgate.commands.context import cases_path, project_settings
from kernelgate.commands.options import Options
from kernelgate.console import print_line, print_table
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.proof.branch_trials import branch_trials
from kernelgate.proof.planting import Finding
from kernelgate.proof.trials import CONTROLS, PRECISION_FAULTS, WRONG_RESULTS, Trials
from kernelgate.records import requests
from kernelgate.records.files import to_json, write_atomically
from kernelgate.records.store import prepare_local_folder, store_for_reading
from kernelgate.runner.worker.process import Worker

_GPU_PARTS = "time", "memory", "branch", "peers"
_PARTS = *_GPU_PARTS, "precision", "check", "set-up"
_CHECKED = {"precision": (*PRECISION_FAULTS, *CONTROLS), "check": WRONG_RESULTS}  # and not timed


def prove(options: argparse.Namespace) -> Status:
    settings = project_settings()
    if options.runs < 1:
        raise CannotJudge(f"--runs must be at least 1, and is {options.runs}")
    with Worker(settings.case_timeout_s) as worker:
        rig = worker.rig
    if not rig.device.is_gpu and set(_GPU_PARTS) & set(options.parts):
        raise CannotJudge(f"the parts {', '.join(_GPU_PARTS)} need a GPU, and none is in use")
    baseline = store_for_reading(None).baseline_for(rig)
    if baseline is None:
        raise CannotJudge(f"{rig.device.label} has no baseline. Run `bench` and `accept` first.")
    path_of_cases = cases_path(Options(name="proof", path=options.path))
    trials = Trials(path_of_cases, baseline, settings, ["--record"] if options.record else [])
    path = prepare_local_folder() / "proof.json"
    findings: list[Finding] = []

    def keep(*found: Finding) -> None:
        findings.extend(found)
        for one in found:
            if not one.holds:  # at once, since the rest takes many minutes
                print_line(f"Does not hold: {one.claim}. {one.measured}")
        write_atomically(path, to_json({"card": rig, "findings": findings}))

    # The quickest first. They also compile the kernels, which a time limit leaves out.
    runs = trials.checked([x for part in options.parts for x in _CHECKED.get(part, ())])
    if "precision" in options.parts:
        keep(*(trials.precision_fault(fault, runs) for fault in PRECISION_FAULTS))
    if "check" in options.parts:
        keep(*(trials.wrong_result(fault, runs[fault]) for fault in WRONG_RESULTS))
        if rig.device.is_gpu:
            idle = "idle when timed"
            keep(trials.wrong_result(idle, trials.run(idle, requests.WITHOUT_PEERS)))
    if "set-up" in options.parts:
        keep(trials.wrong_set_ups())
    if "memory" in options.parts:
        keep(trials.more_memory())
    if "time" in options.parts:
        if hot_runs := options.runs // 3:
            keep(trials.after_heavy_work(hot_runs))
        found, unchanged = trials.unchanged_code(options.runs - hot_runs)
        keep(*found)
        found, slowed = trials.slowdowns(unchanged)
        keep(*found)
        keep(trials.creep(unchanged, slowed))
    if "branch" in options.parts:
        keep(*branch_trials(trials))
    if "peers" in options.parts:
        keep(trials.with_peers())
    print_line(f"{rig.device.label} {rig.card_id}", "bold")
    rows = [[one.claim, "yes" if one.holds else "NO", one.measured] for one in findings]
    print_table(["Claim", "Holds", "Measured"], rows, left=3)
    print_line(f"Each trial is in {path}")
    return Status.PASSED if all(finding.holds for finding in findings) else Status.FAILED


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="nox -s proof --", allow_abbrev=False)
    parser.add_argument("path", nargs="?", type=Path, metavar="PATH", help="cases, as for bench")
    parser.add_argument("--runs", type=int, default=5, help="of unchanged code (default: 5)")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--record", action="store_true", help="add those runs to the history")
    sys.exit(exit_code_of(lambda: prove(parser.parse_args())))
