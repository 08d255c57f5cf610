"""Making a worker import the code under test from a copy of another commit."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.ownership import UNDER_TEST, is_harness
from kernelgate.project import IS_INSTALLED, is_in_site_packages
from kernelgate.runner.worker.own_packages import OwnPackages


class Redirect:
    def __init__(self, repository: Path, copy: Path, packages: Path | None = None) -> None:
        self._repository, self._copy = repository, copy
        # Those found to be no leak. Thousands are loaded, and every request looks for leaks.
        self._sound_files: set[str] = set()
        # An editable install, or PYTHONPATH, would otherwise lead back to the work tree.
        sys.path[:] = [str(self._moved(Path(entry).resolve())) for entry in sys.path]
        sys.meta_path.insert(0, self)
        self._packages = OwnPackages(packages) if packages else None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in UNDER_TEST and not IS_INSTALLED:
            return PathFinder.find_spec(name, [str(self._moved(UNDER_TEST[name]))])
        return None

    def refuse_leaks(self) -> None:
        """Measuring the work tree's code under another commit's name would be a silent pass."""
        if self._packages:
            self._packages.refuse_leaks()
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or file in self._sound_files:
                continue
            if is_harness(name) or name in ("__main__", "__mp_main__"):
                continue
            if self._moved(Path(file)) != Path(file):
                raise CannotJudge(
                    f"{name} was imported from the work tree, {file}, and not from that commit. "
                    "Is it untracked, or built in place?"
                )
            self._sound_files.add(file)

    def _moved(self, path: Path) -> Path:
        is_environment = is_in_site_packages(path) or any(
            path.is_relative_to(prefix) and not self._repository.is_relative_to(prefix)
            for prefix in (sys.prefix, sys.base_prefix, self._copy)
        )
        if is_environment or not path.is_relative_to(self._repository):
            return path
        return self._copy / path.relative_to(self._repository)
