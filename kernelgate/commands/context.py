"""What several commands take from their options and from the project."""

from pathlib import Path

from kernelgate.commands.options import Options
from kernelgate.project import BUILT_IN_SUITE, project_root
from kernelgate.records import requests
from kernelgate.records.requests import Request
from kernelgate.records.store import store_for_reading
from kernelgate.runner.choice import Choice
from kernelgate.runner.commits.building import run_build_command
from kernelgate.settings import Settings, read_settings


def project_settings() -> Settings:
    return read_settings(project_root())


def configured_path(settings: Settings) -> Path | None:
    return (project_root() / settings.cases).resolve() if settings.cases else None


def cases_path(options: Options) -> Path:
    return Path(options.path or configured_path(project_settings()) or BUILT_IN_SUITE).resolve()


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
