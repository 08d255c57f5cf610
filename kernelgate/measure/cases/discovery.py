"""Finding cases: each Python file under a path may have a list named CASES."""

import importlib
import importlib.util
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from types import ModuleType

import pytest
import torch

from kernelgate.errors import CannotJudge
from kernelgate.measure.cases.arguments import seed_generators
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.modules import with_modules_as_arguments
from kernelgate.measure.cases.passes import each_pass
from kernelgate.measure.tracebacks import short_traceback
from kernelgate.project import BUILT_IN_SUITE, project_root
from kernelgate.pytest_items import TESTS_ONLY, takes_plain_tests

# However users' code gives up. Not all are Exceptions, and sys.exit() would end a command with 0.
USER_CODE_FAILURES = (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception)

_TEST = re.compile(rb"(?m)^\s*((async )?def test|class Test)")
_DECLARING = re.compile(rb"\bCASES\b|import \*")
_DECLARING_BESIDE_TESTS = re.compile(rb"\bCase\b|kernelgate\.suite|import.*\bCASES\b")


@dataclass(frozen=True)
class Suite:
    path: Path
    files: dict[Path, list[Case]]

    @property
    def cases(self) -> list[Case]:
        return [case for cases in self.files.values() for case in cases]


def holds_tests(path: Path) -> bool:
    """Rather than declared cases. By the text, since a test may be importable only by pytest."""
    if not (path.is_dir() or (path.is_file() and path.suffix == ".py")):
        return False
    texts = [source.read_bytes() for source in _sources(path) if source.is_file()]
    may_test = path.is_dir() or any(map(_TEST.search, texts))
    # Tests often have parameters that they call CASES.
    declares = (
        (_DECLARING_BESIDE_TESTS if _TEST.search(text) else _DECLARING).search(text)
        for text in texts
        if b"kernelgate" in text or not takes_plain_tests()
    )
    return TESTS_ONLY in os.environ or (not any(declares) and may_test)


def load_suite(path: Path | None = None) -> Suite:
    path = (path or BUILT_IN_SUITE).resolve()
    if not path.exists():
        raise CannotJudge(f"{path} does not exist")
    if path.is_file() and path.suffix != ".py":
        raise CannotJudge(f"{path} is not a Python file")
    suite = Suite(path, {one: cases for one in _sources(path) if (cases := _cases_in(one))})
    if not suite.files:
        raise CannotJudge(f"no cases in {path}: no file there has a list named CASES")
    seen = set()
    for case in suite.cases:
        if case.id in seen:
            raise CannotJudge(f"two cases in {path} have the id {case.id!r}")
        seen.add(case.id)
    return suite


def _sources(path: Path) -> list[Path]:
    return sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]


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
