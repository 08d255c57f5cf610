"""`nightly`: every step runs whatever the others find, and every night leaves its reports."""

import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import msgspec

from kernelgate.commands.context import build_work_tree, choice_of, depth_of, project_settings
from kernelgate.commands.reports import report, report_no_verdicts, report_path
from kernelgate.commands.right_place import refuse_enclosed_project
from kernelgate.commands.work_tree import build_and_judge
from kernelgate.console import print_line, printable
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status, Step
from kernelgate.gate.verdicts import judge
from kernelgate.project import project_root
from kernelgate.records.schema import Device, NightStep, Run
from kernelgate.records.store import (
    Store,
    bench_in_progress,
    prepare_local_folder,
    store_for_reading,
    store_for_writing,
)
from kernelgate.report.builds import build_as_step
from kernelgate.runner.bench import run_benchmarks
from kernelgate.runner.confirm import confirm
from kernelgate.runner.worker import Worker

# Of a step in the run, which is kept for good. The reports have it whole.
_MOST_DETAILS, _MOST_DETAIL_CHARACTERS = 10, 500


def nightly(options: Namespace) -> Status:
    folder = options.reports or prepare_local_folder() / "reports"
    options.json, options.markdown, options.junit = (
        report_path(str(folder / name)) for name in ("report.json", "report.md", "junit.xml")
    )
    steps: list[Step] = []
    # So that after a kill, last night's reports do not pass for tonight's.
    report_no_verdicts("nightly", steps, "the night did not finish", options)
    (folder / "tests.xml").unlink(missing_ok=True)
    store = store_for_reading(options.store)  # before recording creates the project's
    try:
        with bench_in_progress():
            refuse_enclosed_project(options)
            build_work_tree()
            settings, device = project_settings(), _require_gpu(options)
            if options.build:
                steps.append(_build(options, device))
            if options.test:
                steps.append(_test(folder / "tests.xml"))
            run = _measure_and_record(options, store, steps)
        judgement = judge(run, store.read_baseline(run.device), settings)
    except CannotJudge as error:
        if report_no_verdicts("nightly", steps, str(error), options) is Status.FAILED:
            print_line(f"{error}", "red")
            return Status.FAILED
        raise
    judgement = replace(judgement, steps=tuple(steps))
    report(judgement, options)
    print_line(f"Reports are in {folder}")
    return judgement.status


def _require_gpu(options: Namespace) -> Device:
    """Without one, the interpreter's cases would run, and pass against their own baseline."""
    with Worker(project_settings().case_timeout_s) as worker:
        worker.list_cases(choice_of(options).path)  # better to fail now than after the tests
        if not worker.rig.device.is_gpu:
            raise CannotJudge("nightly needs a GPU, and none is in use")
        return worker.rig.device


def _build(options: Namespace, device: Device) -> Step:
    from kernelgate.measure.stand_in import CARDS

    # Pull requests build for the other architectures.
    archs = [device.arch] if device.arch in CARDS else []
    try:
        return build_as_step(build_and_judge(options, archs, None))
    except Exception as error:  # a compiler that dies must not cost the night's measurements
        return Step("build", Status.UNJUDGED, (str(error),))


def _test(results: Path) -> Step:
    command = [sys.executable, "-m", "pytest", f"--junitxml={results.resolve()}"]
    # Through this process, so that a closed pipe cannot fail the tests.
    with subprocess.Popen(
        command,
        cwd=project_root(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as pytest:
        sys.stdout.writelines(pytest.stdout or ())
    code = pytest.returncode
    if code == 0:
        return Step("tests", Status.PASSED)
    # pytest's own codes above 1 say that it could not run them.
    status = Status.UNJUDGED if code > 1 else Status.FAILED
    return Step("tests", status, (f"pytest exited with {code}; see {results.name}",))


def _measure_and_record(options: Namespace, store: Store, steps: list[Step]) -> Run:
    settings, choice, local = project_settings(), choice_of(options), Store(prepare_local_folder())
    history = store_for_writing(options.store)
    with Worker(settings.case_timeout_s) as worker:
        measured = run_benchmarks(worker, choice, depth_of(options))
        first = run = msgspec.structs.replace(measured, steps=list(map(_stored, steps)))
        if not run.device.is_gpu:
            raise CannotJudge("the GPU was lost during the night")
        draft = local.add_run(first)  # outlasts a kill during the confirmation
        try:
            run = confirm(first, store.read_baseline(first.device), worker, choice.path, settings)
        finally:
            print_line(f"Recorded {history.add_run(run)}")
    if run is not first:
        local.add_run(run)
        draft.unlink()
    return run


def _stored(step: Step) -> NightStep:
    details = [printable(line[:_MOST_DETAIL_CHARACTERS]) for line in step.details[:_MOST_DETAILS]]
    if others := len(step.details) - len(details):
        details.append(f"and {others} more, in the night's reports")
    return NightStep(name=step.name, status=step.status.value, details=tuple(details))
