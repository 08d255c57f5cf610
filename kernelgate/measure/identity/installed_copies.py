"""Refusing to measure a commit with the project's code from an install, or from a shared build.

Every side would load that one copy, and so the commits' differences would never run.
"""

import functools
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path, PurePosixPath

from kernelgate.distributions import source_folder
from kernelgate.errors import CannotJudge
from kernelgate.measure.identity.binaries import loaded_libraries, source_names_in
from kernelgate.project import is_in_site_packages
from kernelgate.records.git import git

# A change to any other file may change what a compiler makes.
_NOT_COMPILED = re.compile(
    r"(^|/)(baselines|\.github)/|(?<!setup)\.pyi?$|\.(md|rst|png|jpg|svg|ipynb)$|\.gitignore$"
)
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu|hip|rs|pyx)$")


class InstalledCopies:
    """Watches what a worker loads for a commit. Make it before the cases are imported."""

    def __init__(self, repository: Path, own: Path, commit_id: str) -> None:
        """`own` holds the commit's copy, and all that is built for it."""
        self._repository, self._own, self._commit_id = repository, own, commit_id
        self._sound_libraries = loaded_libraries()

    def refuse_loaded(self) -> None:
        for library in loaded_libraries() - self._sound_libraries:
            if changed := next(self._changed_sources_of(library), None):
                raise CannotJudge(
                    f"{self._commit_id[:7]} loaded {library}, which was not built from that "
                    f"commit, and {changed} differs there. Set `build_command` under "
                    "[tool.kernelgate] to build it inside the project, and load it from there."
                )
            self._sound_libraries.add(library)
        for module in list(sys.modules.values()) if self._changed_modules else ():
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file in self._changed_modules:
                raise CannotJudge(
                    f"{self._commit_id[:7]} imported the installed {file}, and "
                    f"{self._changed_modules[file]} differs there. Install the project with "
                    "`pip install -e`."
                )

    def _changed_sources_of(self, library: Path) -> Iterator[str]:
        """The files that differ from the work tree's, if it was built from this repository."""
        # Triton compiles its launchers from files with common names, such as main.c.
        if any(
            map(library.is_relative_to, (self._own, Path(os.environ["TRITON_CACHE_DIR"]).resolve()))
        ):
            return
        if library in self._installed:
            source = self._installed[library][0]
        elif not is_in_site_packages(library) and self._names_a_source(library):
            source = self._repository
        else:
            return
        yield from (name for name in self._changed_in(source) if not _NOT_COMPILED.search(name))

    def _names_a_source(self, library: Path) -> bool:
        return not self._compiled_stems.isdisjoint(source_names_in(library))

    def _changed_in(self, folder: Path) -> list[str]:
        return [name for name in self._changed if (self._repository / name).is_relative_to(folder)]

    @functools.cached_property
    def _changed(self) -> list[str]:
        diff = "diff", "--name-only", "--no-renames", "-z", self._commit_id, "--"
        return git(self._repository, *diff).split("\0")[:-1]

    @functools.cached_property
    def _compiled_stems(self) -> set[str]:
        tracked = git(self._repository, "ls-files", "-z", "--recurse-submodules").split("\0")
        return {Path(name).stem for name in (*tracked, *self._changed) if _COMPILED.search(name)}

    @functools.cached_property
    def _changed_modules(self) -> dict[str, str]:
        """Map installed copies to the Python files that differ from the work tree's."""
        return {
            str(file): name
            for file, (source, place) in self._installed.items()
            if place.suffix == ".py"
            for name in self._changed_in(source)
            if f"/{name}".endswith(f"/{place}")
        }

    @functools.cached_property
    def _installed(self) -> dict[Path, tuple[Path, PurePosixPath]]:
        """Each file that was installed from the repository: from where, and under which name."""
        return {
            Path(str(file.locate())).resolve(): (source, PurePosixPath(file))
            for distribution, source in self._distributions()
            if distribution.name != "kernelgate"  # the harness is always today's
            for file in distribution.files or ()
        }

    def _distributions(self) -> Iterator[tuple[metadata.Distribution, Path]]:
        for distribution in metadata.distributions():
            source = source_folder(distribution)
            if source and source.is_relative_to(self._repository):
                yield distribution, source
        # A wheel does not say where it was built. The worker's folder is the project's.
        with suppress(OSError, KeyError, ValueError, metadata.PackageNotFoundError):
            name = tomllib.loads(Path("pyproject.toml").read_text("utf-8-sig"))["project"]["name"]
            yield metadata.distribution(name), self._repository
