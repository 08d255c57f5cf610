"""`build` and `bench`: the commands that compile or measure the work tree."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelgate.commands.context import (
    build_work_tree,
    cases_path,
    project_settings,
)
from kernelgate.commands.measuring import measure_then_retry
from kernelgate.commands.options import Options
from kernelgate.commands.reports import (
    remove_report,
    replacing_reports,
    report_against_baseline,
    report_build,
)
from kernelgate.commands.wrong_project import (
    refuse_enclosed_project,
    refuse_overlooked_baseline,
    refuse_wrong_store,
)
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.builds import BuildJudgement, judge_build
from kernelgate.gate.judgement import Status, Step
from kernelgate.gate.verdicts import judge
from kernelgate.records.files import stored_form, write_atomically, write_report
from kernelgate.records.latest import bench_in_progress, keep_instead
from kernelgate.records.store import (
    Store,
    local_folder,
    prepare_local_folder,
    store_for_reading,
    store_for_writing,
)
from kernelgate.runner.choice import Choice
from kernelgate.runner.commits.checkout import Checkout
from kernelgate.runner.commits.compiling import build_of
from kernelgate.runner.worker.process import Worker

_BUILD_FILE = "build.json"


def build(options: Options) -> Status:
    remove_report(options.json or local_folder() / _BUILD_FILE)
    refuse_wrong_store(options.store)
    refuse_enclosed_project(options)
    build_work_tree()
    judgement = build_and_judge(options, options.archs, options.json, options.changed)
    if judgement.status is not Status.UNJUDGED:
        return judgement.status

    def accepted_in(store: Store) -> dict[str, str]:
        baseline = store.build_baseline_for(judgement.build.triton)
        return {kernel.case: kernel.file for kernel in baseline.kernels} if baseline else {}

    built = {kernel.case: kernel.file for kernel in judgement.build.kernels}
    refuse_overlooked_baseline(options, built, accepted_in)
    return judgement.status if _is_in_ci() else Status.PASSED  # it lacks only a baseline


def build_and_judge(
    options: Options, archs: Sequence[str], path: Path | None, only_changed: bool = False
) -> BuildJudgement:
    judgement, stored = judged_build(options, archs, path, only_changed)
    report_build(judgement, stored, options.store)
    return judgement


def judged_build(
    options: Options,
    archs: Sequence[str],
    path: Path | None,
    only_changed: bool,
    side: Checkout | None = None,
) -> tuple[BuildJudgement, Path]:
    """Build and judge the cases. Also give the file that holds the build.

    `side` is a copy of the work tree's commit, which is built instead if it has its own packages.
    """
    from kernelgate.measure.offline.build import build as compile_cases

    stored = path or prepare_local_folder() / _BUILD_FILE
    remove_report(stored)  # an earlier build must not stand in for one that fails
    store = store_for_reading(options.store)
    known = store.read_built_kernels() if only_changed else []
    build_cases = partial(build_of, side) if side and side.environment.folder else compile_cases
    result = build_cases(cases_path(options), archs, known, _chosen_ids(options))
    (write_report if path else write_atomically)(stored, stored_form(result, stored))
    print_line(f"Stored {stored}")
    return judge_build(result, store.build_baseline_for(result.triton)), stored


def _chosen_ids(options: Options) -> set[str] | None:
    if not options.keyword:
        return None
    choice = Choice(cases_path(options), options.keyword)
    with Worker(project_settings().case_timeout_s) as worker:
        return {entry.id for entry in choice.by_keyword(worker.list_cases(choice.path))}


def bench(options: Options) -> Status:
    with replacing_reports(options):
        return _bench(options)


def _bench(options: Options) -> Status:
    with bench_in_progress() as stored:
        settings = project_settings()
        refuse_wrong_store(options.store)
        refuse_enclosed_project(options)
        build_work_tree()
        # Chosen first: recording may create the project's store, which has no baseline yet.
        store, local = store_for_reading(options.store), Store(prepare_local_folder())
        with Worker(settings.case_timeout_s) as worker:
            for run in measure_then_retry(worker, options, store):
                is_retried = bool(stored)
                keep_instead(stored, local.add_run(run))
                lead = "With its retrials, it is now" if is_retried else "Stored"
                print_line(f"{lead} {stored[0]}")
    if options.record:
        print_line(f"Recorded {store_for_writing(options.store).add_run(run)}")
    judgement = judge(run, store.baseline_for(run), settings)

    def accepted_in(store: Store) -> dict[str, str]:
        baseline = store.baseline_for(run)
        return {case.id: case.file for case in baseline.cases} if baseline else {}

    if judgement.lacks_only_a_baseline:
        try:
            refuse_overlooked_baseline(options, {x.id: x.file for x in run.cases}, accepted_in)
        except CannotJudge as error:
            judgement = replace(
                judgement, steps=(Step("baseline", Status.UNJUDGED, (str(error),)),)
            )
    report_against_baseline(judgement, options)
    is_excused = judgement.lacks_only_a_baseline and not (options.require_gpu or _is_in_ci())
    return Status.PASSED if is_excused else judgement.status


def _is_in_ci() -> bool:
    """Nobody reads a green job, so there a case without a baseline is no pass."""
    return os.environ.get("CI", "").lower() not in ("", "0", "false")
