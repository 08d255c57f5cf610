"""What several commands take from their options and from the project."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kernelgate.commands.options import Options
from kernelgate.errors import CannotJudge
from kernelgate.file_kinds import is_script
from kernelgate.gate.judgement import Status
from kernelgate.project import BUILT_IN_SUITE, project_root
from kernelgate.pytest_items import take_plain_tests, takes_plain_tests
from kernelgate.records import requests
from kernelgate.records.git import git, repository_of
from kernelgate.records.requests import Request
from kernelgate.records.scripts import file_of, script_named, script_of
from kernelgate.records.store import store_for_reading
from kernelgate.runner.choice import Choice
from kernelgate.runner.commits.building import run_build_command
from kernelgate.settings import DEFAULTS, Settings, read_settings


def project_settings() -> Settings:
    return read_settings(project_root())


def configured_path(settings: Settings) -> Path | None:
    return (project_root() / settings.cases).resolve() if settings.cases else None


def configured_scripts(settings: Settings) -> tuple[str, ...]:
    try:
        commands = [shlex.split(script) for script in settings.scripts]
        return tuple(script_named((project_root() / x[0]).resolve(), x[1:]) for x in commands)
    except (ValueError, IndexError):
        raise CannotJudge(
            'scripts: each must be a file and its arguments, as in "bench.py --rows 8", with '
            "every quote closed"
        ) from None


def cases_path(options: Options) -> Path:
    """A project that has only scripts is represented by the first."""
    if script := script_of(options.case):
        return file_of(script)
    if options.path:
        return options.path.resolve()
    settings = project_settings()
    default = project_root() if takes_plain_tests() else BUILT_IN_SUITE
    first_script = [] if takes_plain_tests() else map(file_of, configured_scripts(settings))
    return configured_path(settings) or next(iter(first_script), default)


def _chosen_scripts(options: Options, path: Path, configured: Sequence[str]) -> Sequence[str]:
    own = [script for script in configured if file_of(script) == path]
    if options.script_arguments is not None:
        return [script_named(path, options.script_arguments)]
    if options.path:
        return own or ([script_named(path, ())] if is_script(path) else [])
    # A script's cases are found only by running it, which a choice among the others should spare.
    is_filtered = options.keyword or options.group != "all" or options.ids is not None
    return [] if is_filtered and not own else configured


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
    path, settings = cases_path(options), project_settings()
    scripts = _chosen_scripts(options, path, configured := configured_scripts(settings))
    for file in map(file_of, scripts):
        if not (file.is_file() and file.suffix == ".py"):
            raise CannotJudge(f"the script {file} is not a Python file")
    return Choice(
        path,
        options.keyword,
        options.group,
        options.require_gpu,
        options.ids,
        None if options.new_methods else store_for_reading(options.store),
        options.parts,
        configured_path(settings),
        scripts=tuple(dict.fromkeys(scripts)),
        has_every_script=not options.path,
        project_scripts=configured,
    )


def request_of(options: Options) -> Request:
    return requests.WITHOUT_PEERS if options.no_peers else requests.WITH_PEERS


def build_work_tree() -> None:
    """An extension from before the last edit would be measured under this commit's name."""
    if command := project_settings().build_command:
        run_build_command(command, project_root(), "the work tree")
