"""Finding cases: each Python file under a path may have a list named CASES."""

import importlib
import importlib.util
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from types import ModuleType

import pytest
import torch

from kernelgate.errors import CannotJudge
from kernelgate.file_kinds import is_script, sources_in
from kernelgate.measure.cases.arguments import seed_generators
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.modules import with_modules_as_arguments
from kernelgate.measure.cases.passes import each_pass
from kernelgate.measure.tracebacks import short_traceback
from kernelgate.project import BUILT_IN_SUITE, project_root

# However users' code gives up. Not all are Exceptions, and sys.exit() would end a command with 0.
USER_CODE_FAILURES = (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception)


@dataclass(frozen=True)
class Suite:
    path: Path
    files: dict[Path, list[Case]]

    @property
    def cases(self) -> list[Case]:
        return [case for cases in self.files.values() for case in cases]


def load_suite(path: Path | None = None) -> Suite:
    path = (path or BUILT_IN_SUITE).resolve()
    if not path.exists():
        raise CannotJudge(f"{path} does not exist")
    if path.is_file() and path.suffix != ".py":
        raise CannotJudge(f"{path} is not a Python file")
    if is_script(path):  # which an import would run
        raise CannotJudge(
            f"no cases in {path}: it has no list named CASES. A benchmark script cannot be built"
        )
    suite = Suite(path, {one: cases for one in sources_in(path) if (cases := _cases_in(one))})
    if not suite.files:
        raise CannotJudge(f"no cases in {path}: no file there has a list named CASES")
    seen = set()
    for case in suite.cases:
        if case.id in seen:
            raise CannotJudge(f"two cases in {path} have the id {case.id!r}")
        seen.add(case.id)
    return suite


def _cases_in(source: Path) -> list[Case]:
    seed_generators(torch.device("cpu"), 0)  # for the weights of the modules that it makes
    try:
        module = _import(source)
    except USER_CODE_FAILURES as error:
        raise CannotJudge(f"cannot import {source}:\n{short_traceback(error)}") from error
    cases = getattr(module, "CASES", [])
    if not isinstance(cases, list | tuple) or not all(isinstance(case, Case) for case in cases):
        raise CannotJudge(f"CASES in {source} must be a list of kernelgate.measure.Case")
    try:
        return [one for case in cases for one in each_pass(with_modules_as_arguments(case))]
    except ValueError as error:
        raise CannotJudge(f"{source}: {error}") from error


def _import(source: Path) -> ModuleType:
    if name := _name_in_loaded_package(source):  # such as the built-in suite, of any commit
        return importlib.import_module(name)
    # A user's file may import its neighbours and its project's packages.
    sys.path += [str(folder) for folder in (source.parent, project_root())]
    spec = importlib.util.spec_from_file_location(f"kernelgate_cases_{source.stem}", source)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _name_in_loaded_package(source: Path) -> str:
    """Give the name under which an import finds this very file, or else ""."""
    packages = takewhile(lambda folder: (folder / "__init__.py").exists(), source.parents)
    parts = [*reversed([folder.name for folder in packages]), source.stem]
    if len(parts) == 1 or parts[0] not in sys.modules:
        return ""
    with suppress(ModuleNotFoundError):
        spec = importlib.util.find_spec(".".join(parts))
        if spec and spec.origin and Path(spec.origin).resolve() == source:
            return spec.name
    return ""
