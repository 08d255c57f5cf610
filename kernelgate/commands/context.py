"""What several commands take from their options and from the project."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kernelgate.commands.options import Options
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.project import BUILT_IN_SUITE, project_root
from kernelgate.pytest_items import take_plain_tests, takes_plain_tests
from kernelgate.records import requests
from kernelgate.records.git import git, repository_of
from kernelgate.records.requests import Request
from kernelgate.records.store import store_for_reading
from kernelgate.runner.choice import Choice
from kernelgate.runner.commits.building import run_build_command
from kernelgate.settings import DEFAULTS, Settings, read_settings


def project_settings() -> Settings:
    return read_settings(project_root())


def configured_path(settings: Settings) -> Path | None:
    return (project_root() / settings.cases).resolve() if settings.cases else None


def cases_path(options: Options) -> Path:
    default = project_root() if takes_plain_tests() else BUILT_IN_SUITE
    return Path(options.path or configured_path(project_settings()) or default).resolve()


def with_plain_tests(command: Callable[[Options], Status]) -> Callable[[Options], Status]:
    """Make the command take plain tests, if its flag or the project's settings ask for that."""

    def run(options: Options) -> Status:
        settings = DEFAULTS
        with suppress(CannotJudge):  # the command says so itself, also in its reports
            settings = project_settings()
        if not (options.plain_tests or settings.plain_tests):
            return command(options)
        _refuse_unknown_helpers(settings.comparison_helpers)
        with take_plain_tests(settings.comparison_helpers):
            return command(options)

    return run


def _refuse_unknown_helpers(names: Sequence[str]) -> None:
    """A misspelt one would leave its tests unchecked, and passing."""
    for name in names if repository_of(project_root()) else ():
        search = "grep", "-q", "--untracked", "-wF", name.rpartition(".")[2], "--", "*.py"
        try:
            git(project_root(), *search)
        except CannotJudge:
            raise CannotJudge(f"comparison_helpers: no Python file here names {name}") from None


def choice_of(options: Options) -> Choice:
    return Choice(
        cases_path(options),
        options.keyword,
        options.group,
        options.require_gpu,
        options.ids,
        None if options.new_methods else store_for_reading(options.store),
        options.parts,
        configured_path(project_settings()),
    )


def request_of(options: Options) -> Request:
    return requests.WITHOUT_PEERS if options.no_peers else requests.WITH_PEERS


def build_work_tree() -> None:
    """An extension from before the last edit would be measured under this commit's name."""
    if command := project_settings().build_command:
        run_build_command(command, project_root(), "the work tree")
