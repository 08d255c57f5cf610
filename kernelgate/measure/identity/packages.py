"""The installed packages whose code a case uses, besides those whose versions every run has."""

import cProfile
import functools
import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from types import CodeType

from kernelgate.distributions import contents_digest, name_of, owner_of
from kernelgate.ownership import FRAMEWORKS
from kernelgate.project import PACKAGE, is_in_site_packages, project_root
from kernelgate.records.schema import Package


@contextmanager
def noting_files(files: set[str]) -> Iterator[None]:
    """Add the file of each Python function that runs, however it was reached."""
    with _without_collections(), cProfile.Profile(subcalls=False, builtins=False) as profile:
        yield
    codes = (entry.code for entry in profile.getstats())
    files.update(code.co_filename for code in codes if isinstance(code, CodeType))


@contextmanager
def _without_collections() -> Iterator[None]:
    """The collector starts at any moment, and runs any package's callbacks and finalisers."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def packages_of(files: Iterable[str]) -> dict[str, Package]:
    return dict(sorted(dict(filter(None, map(package_of, files))).items()))


@functools.cache
def package_of(file: str) -> tuple[str, Package] | None:
    """The project's own files have none, even if it is installed: their commit names them."""
    path = Path(file).resolve()
    is_the_projects = path.is_relative_to(project_root()) and not is_in_site_packages(path)
    if is_the_projects or any(map(path.is_relative_to, _folders_of_every_run())):
        return None
    owner = owner_of(path) if path.is_file() else None
    return _described(owner) if owner and name_of(owner) != "kernelgate" else None


@functools.cache
def _described(distribution: metadata.Distribution) -> tuple[str, Package]:
    return name_of(distribution), Package(distribution.version, contents_digest(distribution))


def _folders_of_every_run() -> list[Path]:
    loaded = (sys.modules[name].__path__[0] for name in FRAMEWORKS if name in sys.modules)
    return [PACKAGE, *(Path(folder).resolve() for folder in loaded)]
