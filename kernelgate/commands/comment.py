"""`comment`: posting `check`'s reports, from a `workflow_run` job on GitHub Actions."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from kernelgate.commands.context import project_settings
from kernelgate.commands.github import Refused, Repository
from kernelgate.commands.options import Options
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.records.files import MAX_FILE_BYTES, read_text
from kernelgate.report.comment import MARK, Uploaded, comment_of, heading_of, read_report

_MOST_REPORTS = 300  # one for each card, and a matrix has at most 256 jobs


class _Owner(msgspec.Struct):
    login: str


class _Source(msgspec.Struct):
    owner: _Owner


class _WorkflowRun(msgspec.Struct):
    head_sha: str
    head_branch: str
    head_repository: _Source
    conclusion: str | None


class _Event(msgspec.Struct):
    workflow_run: _WorkflowRun


def comment(options: Options) -> Status:
    """The event names the pull request. The reports must not, since anybody can write them."""
    repository = Repository(
        *map(_variable, ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN"))
    )
    run = _workflow_run()
    # Whatever goes wrong from here on, an earlier comment's pass must still be replaced.
    reports, are_all = _reports_in(options.folder)
    site_url = ""
    with suppress(CannotJudge):
        site_url = project_settings().site_url
    body = comment_of(reports, run.head_sha, are_all and run.conclusion == "success", site_url)
    pulls = repository.open_pulls_at(run.head_repository.owner.login, run.head_branch, run.head_sha)
    for pull in pulls:
        try:
            repository.keep_comment(pull, MARK, body)
        except Refused:  # GitHub may object to something in the reports' text
            repository.keep_comment(pull, MARK, heading_of(body))
        print_line(f"The comment on pull request {pull} is up to date.")
    if not pulls:
        print_line(f"No open pull request is at {run.head_sha[:7]} now, so nothing was posted.")
    return Status.PASSED


def _reports_in(folder: Path) -> tuple[list[Uploaded], bool]:
    """Give the reports that can be read, and whether that is all of them."""
    paths, reports = sorted(folder.rglob("*.json")), []
    if len(paths) > _MOST_REPORTS:
        print_line(f"{folder} has {len(paths)} reports; the limit is {_MOST_REPORTS}", "yellow")
    for path in paths[:_MOST_REPORTS]:
        try:
            reports.append(read_report(path))
        except CannotJudge as error:
            print_line(f"Left out: {error}", "yellow")
    return reports, len(reports) == len(paths)


def _workflow_run() -> _WorkflowRun:
    text = read_text(Path(_variable("GITHUB_EVENT_PATH")), MAX_FILE_BYTES)
    try:
        return msgspec.json.decode(text, type=_Event).workflow_run
    except msgspec.DecodeError as error:
        raise CannotJudge(f"comment needs a `workflow_run` event: {error}") from error


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise CannotJudge(f"{name} is not set. This command is for a job on GitHub Actions.")
    return os.environ[name]
