"""Finding cases: each Python file under a path may have a list named CASES."""

import importlib
import importlib.util
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pytest

import kernelgate.suite
from kernelgate.errors import CannotJudge
from kernelgate.measure.case import Case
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
    sources = sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]
    suite = Suite(path, {source: cases for source in sources if (cases := _cases_in(source))})
    if not suite.files:
        raise CannotJudge(f"no cases in {path}: no file there has a list named CASES")
    seen = set()
    for case in suite.cases:
        if case.id in seen:
            raise CannotJudge(f"two cases in {path} have the id {case.id!r}")
        seen.add(case.id)
    return suite


def _cases_in(source: Path) -> list[Case]:
    try:
        module = _import(source)
    except USER_CODE_FAILURES as error:
        details = "".join(traceback.format_exception(error, limit=-3))
        raise CannotJudge(f"cannot import {source}:\n{details}") from error
    cases = getattr(module, "CASES", [])
    if not isinstance(cases, list | tuple) or not all(isinstance(case, Case) for case in cases):
        raise CannotJudge(f"CASES in {source} must be a list of kernelgate.measure.Case")
    return list(cases)


def _import(source: Path) -> ModuleType:
    # Not BUILT_IN_SUITE, since the suite may be another commit's.
    if source.parent == Path(kernelgate.suite.__path__[0]).resolve():
        return importlib.import_module(f"kernelgate.suite.{source.stem}")
    # A user's file may import its neighbours and its project's packages.
    sys.path += [str(folder) for folder in (source.parent, project_root())]
    spec = importlib.util.spec_from_file_location(f"kernelgate_cases_{source.stem}", source)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
