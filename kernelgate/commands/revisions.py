"""`compare`, `bisect` and `backfill`: the commands that measure other commits."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernelgate.commands.context import cases_path, choice_of, project_settings, request_of
from kernelgate.commands.options import Options
from kernelgate.commands.reports import replacing_reports, report
from kernelgate.commands.wrong_project import refuse_wrong_store
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.accept import as_baseline
from kernelgate.gate.code import has_same_source
from kernelgate.gate.judgement import CaseVerdict, Status, Verdict, status_of, worst
from kernelgate.gate.verdicts import judge, pair_up
from kernelgate.project import path_named, project_root
from kernelgate.records.git import commit_of
from kernelgate.records.history import read_history
from kernelgate.records.messages import Rig
from kernelgate.records.schema import Commit, Run
from kernelgate.records.store import (
    local_stores,
    revisions_store,
    store_for_reading,
    store_for_writing,
)
from kernelgate.report.next_steps import steps_between_commits
from kernelgate.report.sentences import words
from kernelgate.report.wording import STATUS_STYLES, explain
from kernelgate.runner.choice import require_gpu
from kernelgate.runner.commits import bisect as bisection
from kernelgate.runner.commits.backfill import measure_commit
from kernelgate.runner.commits.checkout import commits_in, find_commit, require_repository
from kernelgate.runner.commits.origin import commit_of_baseline
from kernelgate.runner.paired.compare import chosen_on_both
from kernelgate.runner.paired.sampling import Sampler
from kernelgate.runner.worker.process import Worker, worker_at


def compare(options: Options) -> Status:
    with replacing_reports(options):
        return _compare(options)


def _compare(options: Options) -> Status:
    settings, choice = project_settings(), choice_of(options)
    repository = require_repository(choice.path)
    first, second = (find_commit(repository, name) for name in (options.rev_a, options.rev_b))
    with (
        worker_at(repository, first, settings.case_timeout_s) as old,
        worker_at(repository, second, settings.case_timeout_s) as new,
    ):
        sampler = Sampler(settings)
        sides = chosen_on_both(old, new, choice, choice.path)
        before, now = sampler.compare(sides, choice.selection)
    for run in (before, now):
        print_line(f"Stored {revisions_store().add_run(run)}")
    # Both sides were asked for the same cases, so one that only the first has is missing.
    judgement = judge(
        now, as_baseline(before), settings, is_whole=True, intervals=sampler.intervals
    )
    notes = [
        f"Changes are against {first.label} {first.subject}",
        *_caveats(before, now, choice.path),
    ]
    judgement = replace(judgement, notes=(*judgement.notes, *notes))
    return report(options, [judgement], (), steps_between_commits(judgement, first, second))


def bisect(options: Options) -> Status:
    refuse_wrong_store(options.store)
    settings, path = project_settings(), cases_path(options)
    if options.require_gpu:
        _rig_for(path, requires_gpu=True)
    if not options.good:
        good, path = _baseline_of(options, path)
    else:
        good = find_commit(require_repository(path), options.good)
    repository = require_repository(path)
    bad = find_commit(repository, options.bad)
    culprit = bisection.bisect(options.case, path, repository, good, bad, settings, _tell_verdict)
    if culprit.case.status is Status.UNJUDGED:
        why = words(*culprit.case.reasons)
        raise CannotJudge(f"cannot compare {bad.label} with {good.label}: {why}")
    if culprit.case.status is Status.PASSED:
        print_line(f"{options.case} is no worse at {bad.label} than at {good.label}.", "bold green")
        return Status.PASSED
    print_line(f"{options.case}: {culprit.case.verdict}: {explain(culprit.case)}", "red")
    if culprit.unmeasured:
        print_line("Some commits could not be judged. The first bad one is among:", "bold red")
    else:
        print_line("The first bad commit:", "bold red")
    for commit in (culprit.commit, *culprit.unmeasured):
        print_line(f"{commit.id} {commit.subject}", "bold")
    return Status.FAILED


def backfill(options: Options) -> Status:
    settings, choice = project_settings(), choice_of(options)
    repository = require_repository(choice.path)
    commits = commits_in(repository, options.range)
    committed = store_for_writing(options.store)
    store = committed if options.record else revisions_store()
    local = () if options.record else local_stores()
    history = read_history(committed, *local, project=project_root()).runs
    statuses = []
    for commit in commits:
        try:
            run = measure_commit(
                repository, commit, choice, request_of(options), history, settings.case_timeout_s
            )
        except CannotJudge as error:
            statuses.append(_tell(commit, f"not measured: {error}", Status.UNJUDGED))
            continue
        if run is None:
            statuses.append(_tell(commit, "already measured", Status.PASSED))
            continue
        statuses.append(_tell(commit, f"stored {store.add_run(run)}", Status.PASSED))
        statuses += [
            _tell(
                commit,
                f"{case.id}: {case.outcome}: {case.message}",
                status_of(Verdict(case.outcome)),
            )
            for case in run.cases
            if case.outcome != "ok"
        ]
    return worst(statuses)


def _tell_verdict(commit: Commit, case: CaseVerdict) -> None:
    print_line(f"{commit.label} {commit.subject}: {case.verdict}. {explain(case)}".rstrip(". "))


def _tell(commit: Commit, text: str, status: Status) -> Status:
    print_line(f"{commit.label} {commit.subject}: {text}", STATUS_STYLES[status])
    return status


def _caveats(before: Run, now: Run, path: Path) -> list[str]:
    caveats = []
    pairs = pair_up(now, as_baseline(before)).values()
    is_alike = all(has_same_source(x.now, x.before) and not x.has_other_code for x in pairs)
    if is_alike and len(pairs) == len(now.cases) == len(before.cases):
        caveats.append("Both commits gave the same kernel source for these cases.")
    if (here := commit_of(path)) and here.dirty:
        caveats.append("The work tree has uncommitted changes, which were not measured.")
    return caveats


def _rig_for(path: Path, *, requires_gpu: bool = False) -> Rig:
    with Worker(project_settings().case_timeout_s) as worker:
        with suppress(CannotJudge):  # cases may choose their card, and the work tree's be broken
            worker.list_cases(path)
        if requires_gpu:
            require_gpu(worker)
        return worker.rig


def _baseline_of(options: Options, path: Path) -> tuple[Commit, Path]:
    """The commit of the case's baseline on this card, and where to look for the case."""
    rig = _rig_for(path)
    baseline = store_for_reading(options.store).baseline_for(rig)
    accepted = [case for case in baseline.cases if case.id == options.case] if baseline else []
    origin = baseline.acceptances_by_case().get(options.case) if baseline else None
    if not accepted or origin is None or origin.commit is None:
        raise CannotJudge(
            f"no baseline for {rig.device.label} names a commit for the case {options.case!r}. "
            "Give the case's whole id, and --good REV if it has no baseline."
        )
    file = path_named(accepted[0].file)
    path = path if options.path or file.is_relative_to(path) else file
    repository, seconds = require_repository(path), project_settings().case_timeout_s
    bad = find_commit(repository, options.bad)
    try:
        return commit_of_baseline(repository, origin, accepted, seconds, bad.id), path
    except CannotJudge as error:
        raise CannotJudge(f"{error}, or give --good REV.") from error
