"""`nightly`: every step runs whatever the others find, and every night leaves its reports."""

from dataclasses import replace
from pathlib import Path

from kernelgate.commands.cluster import night_on_slurm
from kernelgate.commands.context import build_work_tree, project_settings
from kernelgate.commands.night_steps import measure_night, run_steps
from kernelgate.commands.options import Options
from kernelgate.commands.reports import report_against_baseline, report_no_verdicts, report_path
from kernelgate.commands.wrong_project import refuse_enclosed_project
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status, Step
from kernelgate.gate.verdicts import judge
from kernelgate.records.latest import bench_in_progress, keep_instead
from kernelgate.records.schema import Run
from kernelgate.records.store import (
    Store,
    prepare_local_folder,
    store_for_reading,
    store_for_writing,
)
from kernelgate.runner.worker.process import Worker


def nightly(options: Options) -> Status:
    folder = options.reports or prepare_local_folder() / "reports"
    options.json, options.markdown, options.junit = (
        report_path(str(folder / name)) for name in ("report.json", "report.md", "junit.xml")
    )
    steps: list[Step] = []
    # So that after a kill, last night's reports do not pass for tonight's.
    report_no_verdicts(steps, "the night did not finish", options)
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
            run = _measure_and_record(options, store, steps, stored)
        judgement = judge(run, store.baseline_for(run), settings)
    except CannotJudge as error:
        if report_no_verdicts(steps, str(error), options) is Status.FAILED:
            print_line(f"{error}", "red")
            return Status.FAILED
        raise
    judgement = replace(judgement, steps=tuple(steps))
    report_against_baseline(judgement, options)
    print_line(f"Reports are in {folder}")
    return judgement.status


def _measure_and_record(
    options: Options, store: Store, steps: list[Step], stored: list[Path]
) -> Run:
    local, runs = Store(prepare_local_folder()), []
    with Worker(project_settings().case_timeout_s) as worker:
        try:
            for run in measure_night(worker, options, store, steps):
                runs.append(run)
                keep_instead(stored, local.add_run(run))  # it outlasts a kill during the retrials
        finally:
            if runs:
                print_line(f"Recorded {store_for_writing(options.store).add_run(runs[-1])}")
    return runs[-1]
