"""`nightly`: every step runs whatever the others find, and every night leaves its reports."""

from argparse import Namespace
from dataclasses import replace

import msgspec

from kernelgate.commands.cluster import night_on_slurm
from kernelgate.commands.context import build_work_tree, choice_of, project_settings, request_of
from kernelgate.commands.night_steps import run_steps, stored_step
from kernelgate.commands.reports import report, report_no_verdicts, report_path
from kernelgate.commands.wrong_project import refuse_enclosed_project
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status, Step
from kernelgate.gate.verdicts import judge
from kernelgate.records.latest import bench_in_progress
from kernelgate.records.schema import Run
from kernelgate.records.store import (
    Store,
    local_folder,
    prepare_local_folder,
    store_for_reading,
    store_for_writing,
)
from kernelgate.runner.bench import run_benchmarks
from kernelgate.runner.retrial import confirm
from kernelgate.runner.worker.process import Worker


def nightly(options: Namespace) -> Status:
    folder = options.reports or prepare_local_folder() / "reports"
    options.json, options.markdown, options.junit = (
        report_path(str(folder / name)) for name in ("report.json", "report.md", "junit.xml")
    )
    steps: list[Step] = []
    # So that after a kill, last night's reports do not pass for tonight's.
    report_no_verdicts("nightly", steps, "the night did not finish", options)
    for earlier in (folder / "tests.xml", *folder.glob("tests-on-*.xml")):
        earlier.unlink(missing_ok=True)
    store = store_for_reading(options.store)  # before recording creates the project's
    try:
        with bench_in_progress() as stored:
            refuse_enclosed_project(options)
            settings = project_settings()
            build_work_tree()
            if options.slurm:
                return night_on_slurm(options, store, folder, stored)
            steps = run_steps(options, folder / "tests.xml")
            run = _measure_and_record(options, store, steps)
            stored.append(Store(local_folder()).run_path(run))
        judgement = judge(run, store.baseline_for(run), settings)
    except CannotJudge as error:
        if report_no_verdicts("nightly", steps, str(error), options) is Status.FAILED:
            print_line(f"{error}", "red")
            return Status.FAILED
        raise
    judgement = replace(judgement, steps=tuple(steps))
    report(judgement, options)
    print_line(f"Reports are in {folder}")
    return judgement.status


def _measure_and_record(options: Namespace, store: Store, steps: list[Step]) -> Run:
    settings, choice, local = project_settings(), choice_of(options), Store(prepare_local_folder())
    history = store_for_writing(options.store)
    with Worker(settings.case_timeout_s) as worker:
        measured = run_benchmarks(worker, choice, request_of(options), verbose=options.verbose)
        first = run = msgspec.structs.replace(measured, steps=list(map(stored_step, steps)))
        if not run.device.is_gpu:
            raise CannotJudge("the GPU was lost during the night")
        draft = local.add_run(first)  # outlasts a kill during the confirmation
        try:
            run = confirm(first, store.baseline_for(first), worker, choice.path, settings)
        finally:
            print_line(f"Recorded {history.add_run(run)}")
    if run is not first:
        local.add_run(run)
        draft.unlink()
    return run
