"""A digest of a kernel's own source, so that a report blames it only when it has changed.

That is the functions, classes and constants that the kernel reaches by name. Comments, layout, the
files that they stand in and their neighbours there do not count. This can miss what is reached in
other ways, so it only names a cause; `source_files.py` decides what must be measured again.
"""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from kernelgate.measure.identity.source_files import class_of, is_source
from kernelgate.ownership import is_launcher
from kernelgate.project import is_in_site_packages

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef

_Choice = Callable[[ModuleType], bool]


def own_source_digest(function: Callable[..., Any]) -> str:
    """Hash the function's own source, or give "" if that is unreadable or PyTorch's."""
    return walk_from(function).digest


def walk_from(function: Callable[..., Any], enters: _Choice = lambda module: False) -> "Walk":
    """Follow names through the project, the function's package, and what `enters` chooses."""
    walk = Walk(enters)
    walk.reach(function)
    return walk


class Walk:
    def __init__(self, enters: _Choice) -> None:
        self.nodes: dict[ast.AST, ModuleType] = {}
        self.bound: set[str] = set()  # the numbers and texts in closures and partial calls
        self.touched: set[ModuleType | None] = set()  # also the modules at which it stopped
        self._enters = enters
        self._values: dict[int, object] = {}
        self._names: set[tuple[ModuleType, str]] = set()
        self._package = ""  # the kernel's, which counts even if it is installed

    @property
    def files(self) -> set[str]:
        return {str(one.__file__) for one in self.touched if one and is_source(one)}

    @property
    def digest(self) -> str:
        outlines = "".join([*sorted(set(map(outline_of, self.nodes))), *sorted(self.bound)])
        return hashlib.sha256(outlines.encode()).hexdigest()[:16] if self.nodes else ""

    def reach(self, value: object) -> None:
        if id(value) in self._values or isinstance(value, ModuleType):
            return
        self._values[id(value)] = value
        if isinstance(value, type):
            self._follow(sys.modules.get(value.__module__), value.__qualname__.split(".")[:1])
        elif isinstance(value, FunctionType) and not hasattr(value, "__wrapped__"):
            self._visit_function(value)
        elif isinstance(value, BuiltinFunctionType):
            self.touched.add(sys.modules.get(value.__module__))
        for part in _parts_of(value):
            if isinstance(part, int | float | str):
                self.bound.add(repr(part))
            self.reach(part)

    def _visit_function(self, function: FunctionType) -> None:
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        self.touched.add(module)
        if module is None or not self._counts(module):
            return
        if not self._package:
            self._package = module.__name__.partition(".")[0]
            for statement in _loose_statements(_tree_of(module)):
                self._visit(module, statement)
        for node in nodes_of(function):
            self._visit(module, node)

    def _visit(self, module: ModuleType, node: ast.AST) -> None:
        if node in self.nodes:
            return
        self.nodes[node] = module
        for source, path in _names_used_by(node):
            self._follow(_imported_from(module, source) if source else module, path)

    def _follow(self, module: ModuleType | None, path: list[str]) -> None:
        """Visit what a name such as `helpers.double` means in a module."""
        if module is None or path[0] not in vars(module):
            return
        self.touched.add(module)
        name, value = path[0], vars(module)[path[0]]
        if isinstance(value, ModuleType):
            if path[1:]:
                self._follow(value, path[1:])
        elif (module, name) not in self._names and self._counts(module):
            self._names.add((module, name))
            for statement, original in _bindings_in(module).get(name, ()):
                if isinstance(statement, ast.ImportFrom):
                    self._follow(_imported_from(module, statement), [original])
                else:
                    self._visit(module, statement)
            self.reach(value)

    def _counts(self, module: ModuleType) -> bool:
        name = module.__name__
        return (
            is_source(module)
            and str(module.__file__).endswith(".py")
            and not is_launcher(name)
            and (
                self._package in ("", name.partition(".")[0])
                or not is_in_site_packages(Path(str(module.__file__)))
                or self._enters(module)
            )
        )


def nodes_of(function: FunctionType) -> list[ast.AST]:
    """Find its definition, or all those on its line if they cannot be told apart."""
    module, code = sys.modules.get(function.__globals__.get("__name__", "")), function.__code__
    if module is None or not (is_source(module) and str(module.__file__).endswith(".py")):
        return []
    on_its_line = _functions_by_line(module).get(code.co_firstlineno, [])
    if len(on_its_line) < 2:
        return on_its_line
    return [node for node in on_its_line if _holds(node, code)][-1:] or on_its_line


def _parts_of(value: object) -> Iterator[object]:
    """What calling it, or looking into it, can lead to."""
    if isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif owner := class_of(value):
        yield owner
    elif isinstance(value, dict | list | tuple):
        yield from filter(callable, value.values() if isinstance(value, dict) else value)
    elif isinstance(value, FunctionType) and hasattr(value, "__wrapped__"):
        yield value.__wrapped__
    elif isinstance(value, FunctionType):
        yield from filter(callable, value.__defaults__ or ())
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is empty
                yield cell.cell_contents
    elif type(value).__module__.startswith("triton.") and hasattr(value, "fn"):
        yield value.fn  # a kernel, perhaps inside an autotuner
    elif not isinstance(value, type):
        yield type(value)


@functools.cache
def _tree_of(module: ModuleType) -> ast.Module:
    return ast.parse(Path(str(module.__file__)).read_bytes())


@functools.cache
def _functions_by_line(module: ModuleType) -> dict[int, list[ast.AST]]:
    found: dict[int, list[ast.AST]] = {}
    for node in ast.walk(_tree_of(module)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", []), node][0]
            found.setdefault(first.lineno, []).append(node)
    return found


@functools.cache
def _bindings_in(module: ModuleType) -> dict[str, list[tuple[ast.stmt, str]]]:
    """The statements that bind each name, with the name that it has where it is imported from."""
    found: dict[str, list[tuple[ast.stmt, str]]] = {}
    for statement in _tree_of(module).body:
        if isinstance(statement, ast.ImportFrom):
            names = [(alias.asname or alias.name, alias.name) for alias in statement.names]
        else:
            names = [(name, name) for name in names_bound_by(statement)]
        for name, original in names:
            found.setdefault(name, []).append((statement, original))
    return found


def _holds(node: Any, code: CodeType) -> bool:
    """Tells apart lambdas on one line, such as a case's kernel and its reference."""
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return all(
        start <= (line, column) <= end
        for line, _, column, end_column in code.co_positions()
        if line and column and end_column
    )


@functools.cache
def _loose_statements(tree: ast.Module) -> list[ast.stmt]:
    """Settings that nothing in the kernel's file names, and so may act in some other way."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    used = {node.id for node in names if isinstance(node.ctx, ast.Load)} | {"CASES", "__all__"}
    settings = (one for one in tree.body if isinstance(one, ast.Assign | ast.AnnAssign))
    return [statement for statement in settings if used.isdisjoint(names_bound_by(statement))]


@functools.cache
def names_bound_by(node: ast.AST) -> frozenset[str]:
    if isinstance(node, _DEFINITIONS):
        return frozenset([node.name])
    if isinstance(node, ast.Name):
        return frozenset([node.id] if isinstance(node.ctx, ast.Store) else [])
    if isinstance(node, ast.comprehension):
        return frozenset()
    return frozenset().union(*map(names_bound_by, ast.iter_child_nodes(node)))


@functools.cache
def _names_used_by(node: ast.AST) -> list[tuple[ast.ImportFrom | None, list[str]]]:
    """Each with the statement that imports it, if that is inside the node."""
    used: list[tuple[ast.ImportFrom | None, list[str]]] = []
    for inner in ast.walk(node):
        if isinstance(inner, ast.ImportFrom):
            used += [(inner, [alias.name]) for alias in inner.names]
        elif path := _dotted_name(inner):
            used.append((None, path))
    return used


def _imported_from(module: ModuleType, statement: ast.ImportFrom) -> ModuleType | None:
    name = "." * statement.level + (statement.module or "")
    with suppress(ImportError):
        return sys.modules.get(importlib.util.resolve_name(name, module.__package__))
    return None


def _dotted_name(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute) and (start := _dotted_name(node.value)):
        return [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


@functools.cache
def outline_of(node: ast.AST) -> str:
    """Many cases share a kernel, and outlining it for each would add seconds to a run."""
    return _outline(node)


def _outline(node: object) -> str:
    """The same under every Python, which `ast.dump` is not. Docstrings are left out."""
    if isinstance(node, list):
        return "".join(map(_outline, node))
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    parts = ((name, _outline(value)) for name, value in ast.iter_fields(node) if value is not None)
    return f"{type(node).__name__}({''.join(f'{name}={part},' for name, part in parts if part)})"
