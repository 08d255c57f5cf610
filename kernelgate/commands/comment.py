"""`comment`: posting `check`'s reports, from a `workflow_run` job on GitHub Actions."""

import os
from argparse import Namespace
from pathlib import Path

import msgspec

from kernelgate.commands.context import project_settings
from kernelgate.commands.github import Repository
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.records.files import MAX_FILE_BYTES, read_text
from kernelgate.report.comment import MARK, comment_of, read_report

_MOST_REPORTS = 20  # one for each card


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


def comment(options: Namespace) -> Status:
    """The event names the pull request. The reports must not, since anybody can write them."""
    api, name = _variable("GITHUB_API_URL"), _variable("GITHUB_REPOSITORY")
    repository, run = Repository(f"{api}/repos/{name}", _variable("GITHUB_TOKEN")), _workflow_run()
    paths = sorted(options.folder.rglob("*.json"))
    if len(paths) > _MOST_REPORTS:
        raise CannotJudge(
            f"{options.folder} has {len(paths)} reports; the limit is {_MOST_REPORTS}"
        )
    reports, succeeded = [], run.conclusion == "success"
    for path in paths:
        try:
            reports.append(read_report(path))
        except CannotJudge as error:  # an earlier commit's pass must still be replaced
            print_line(f"Left out: {error}", "yellow")
            succeeded = False
    body = comment_of(reports, run.head_sha, succeeded, project_settings().site_url)
    pulls = repository.open_pulls_at(run.head_repository.owner.login, run.head_branch, run.head_sha)
    for pull in pulls:
        repository.keep_comment(pull, MARK, body)
        print_line(f"The comment on pull request {pull} is up to date.")
    if not pulls:
        print_line(f"No open pull request is at {run.head_sha[:7]} now, so nothing was posted.")
    return Status.PASSED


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
