"""Refusing "no baseline yet" where there is one, and the command only looked in the wrong place."""

import itertools
from collections.abc import Callable, Mapping
from pathlib import Path

from kernelgate.commands.context import cases_path, project_settings
from kernelgate.commands.options import Options
from kernelgate.errors import CannotJudge
from kernelgate.project import BUILT_IN_SUITE, path_named, project_root
from kernelgate.records.git import repository_of
from kernelgate.records.store import BASELINE_NAMES, Store, store_for_writing
from kernelgate.settings import read_settings

_Files = Mapping[str, str]  # of cases, by their ids


def refuse_wrong_store(chosen: Path | None) -> None:
    if chosen is None:
        return
    if not chosen.is_dir():
        raise CannotJudge(
            f"--store {chosen} is not a folder. Create it, if it is to be a new store."
        )
    if not Store(chosen).baseline_paths():
        for depth, name in itertools.product(("", "*/", "*/*/*/"), BASELINE_NAMES):
            if found := next(chosen.glob(depth + name), None):
                raise CannotJudge(
                    f"--store {chosen} is no store. Give {found.resolve().parents[2]}"
                )


def refuse_enclosed_project(options: Options) -> None:
    """A folder with a `pyproject.toml` is a project, even inside the one that was meant."""
    if options.path or project_settings().names_cases:
        return
    for outer in _outer_projects(project_root()):
        if read_settings(outer).names_cases:
            raise CannotJudge(
                f"{project_root()} names no cases, but the project around it does. Run from "
                f"{outer}, or give PATH. The built-in suite is {BUILT_IN_SUITE}."
            )


def refuse_overlooked_baseline(
    options: Options, files: _Files, accepted_in: Callable[[Store], _Files]
) -> None:
    """Refuse new cases whose baseline lies elsewhere. `accepted_in` gives a store's cases."""
    own = store_for_writing(options.store)
    accepted = accepted_in(own)
    is_chosen = options.path or options.keyword or options.group != "all"
    if accepted and accepted.keys().isdisjoint(files) and not is_chosen:
        raise CannotJudge(
            f"none of the {len(accepted)} cases of the baseline in {own.root} was measured. Name "
            "them with `cases` under [tool.kernelgate] or with PATH, or accept the new ones."
        )
    if options.store:
        return
    theirs = project_root(cases_path(options))
    is_built_in = cases_path(options).is_relative_to(BUILT_IN_SUITE)
    for root in [*_outer_projects(project_root()), *([] if is_built_in else [theirs])]:
        other = Store(root / "baselines")
        if other != own and any(
            _may_be_one_file(path_named(file, root), path_named(files[case_id]))
            for case_id, file in accepted_in(other).items()
            if case_id in files and case_id not in accepted
        ):
            raise CannotJudge(f"these cases have a baseline in {other.root}. Run from {root}.")


def _may_be_one_file(accepted: Path, measured: Path) -> bool:
    """Two projects may each have a case of one name. A file that is gone may only have moved."""
    return accepted.resolve() == measured.resolve() or not accepted.is_file()


def _outer_projects(root: Path) -> list[Path]:
    """List the folders around the project, up to the top of the repository."""
    top = repository_of(root) or root
    return [folder for folder in root.parents if folder.is_relative_to(top)]
