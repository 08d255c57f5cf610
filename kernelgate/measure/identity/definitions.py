"""The definitions that a kernel reaches, by name, so that a report can say which ones changed."""

import ast
import functools
import hashlib
import linecache
from collections import defaultdict
from collections.abc import Callable, Container
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelgate.measure.identity.own_source import Walk, names_bound_by, outline_of, walk_from
from kernelgate.measure.identity.packages import package_of
from kernelgate.project import is_in_site_packages, project_root
from kernelgate.records.messages import Definition
from kernelgate.records.schema import SourceFile

_MOST_STORED = 1000  # definitions of a case; a model's class can reach a whole library


def definitions_of(
    function: Callable[..., Any], in_packages: Container[str] = ()
) -> list[Definition]:
    """List them by file and line. Besides the function's own package, enter those named."""

    def enters(module: ModuleType) -> bool:
        return _package_name(module) in in_packages

    return _definitions_in(walk_from(function, enters))


def source_files_of(walk: Walk) -> dict[str, SourceFile]:
    """Give the digests of the definitions that it reached, as a record holds them."""
    definitions = _definitions_in(walk)
    by_file: dict[tuple[str, str], set[str]] = defaultdict(set)
    for one in definitions if len(definitions) <= _MOST_STORED else ():
        by_file[one.file, one.package].add(f"{one.name}:{one.digest}")
    return {
        file: SourceFile(" ".join(sorted(digests)), package)
        for (file, package), digests in by_file.items()
    }


def _definitions_in(walk: Walk) -> list[Definition]:
    top = project_root()
    found = [_definition(node, module, top) for node, module in walk.nodes.items()]
    return sorted(found, key=lambda one: (one.file, one.line))


@functools.cache  # many cases share a kernel, and each answer asks the file system
def _definition(node: Any, module: ModuleType, top: Path) -> Definition:
    first = [*getattr(node, "decorator_list", []), node][0].lineno
    lines = linecache.getlines(str(module.__file__))[first - 1 : node.end_lineno]
    return Definition(
        name="lambda" if isinstance(node, ast.Lambda) else "+".join(sorted(names_bound_by(node))),
        file=_file_name(module, top),
        line=first,
        package=_package_name(module),
        digest=hashlib.sha256(outline_of(node).encode()).hexdigest()[:6],
        lines=[line.rstrip() for line in lines],
    )


def _package_name(module: ModuleType) -> str:
    package = package_of(str(module.__file__))
    return package[0] if package else ""


def _file_name(module: ModuleType, top: Path) -> str:
    """Name it from the project's top, or else from its package's, as on every machine."""
    file = Path(str(module.__file__)).resolve()
    if file.is_relative_to(top) and not is_in_site_packages(file):
        return file.relative_to(top).as_posix()
    depth = module.__name__.count(".") + 1 + (file.stem == "__init__")
    return "/".join(file.parts[-depth:])
