"""`backfill`: measuring past commits, so that the history has no gap there."""

from kernelgate.commands.context import choice_of, project_settings, request_of
from kernelgate.commands.options import Options
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status, Verdict, status_of, worst
from kernelgate.project import project_root
from kernelgate.records.history import read_history
from kernelgate.records.schema import Commit
from kernelgate.records.store import (
    local_stores,
    revisions_store,
    store_for_writing,
)
from kernelgate.report.wording import STATUS_STYLES
from kernelgate.runner.commits.backfill import measure_commit
from kernelgate.runner.commits.checkout import commits_in, require_repository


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


def _tell(commit: Commit, text: str, status: Status) -> Status:
    print_line(f"{commit.label} {commit.subject}: {text}", STATUS_STYLES[status])
    return status
