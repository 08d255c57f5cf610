"""Fail if the source patches another library anywhere but in an `internals.py`."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The interpreter's repairs are patches from their first line to their last.
ALLOWED = "internals.py", "kernels/runtime/interpreter/*.py"
# A program's own settings, such as `sys.excepthook`, are meant to be assigned.
SETTINGS = {"sys", "os"}


def patches_in(source: str) -> Iterator[int]:
    """Give the line of each `patch`, and of each assignment to something that was imported."""
    nodes = list(ast.walk(ast.parse(source)))
    foreign = {
        (alias.asname or alias.name).partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level)
        for alias in node.names
        if not getattr(node, "module", alias.name).startswith("kernelgate")
    } - SETTINGS
    for node in nodes:
        match node:
            case ast.Attribute(ctx=ast.Store()) if _root_of(node) in foreign:
                yield node.lineno
            case ast.Call(ast.Name("setattr"), [owner, *_]) if _root_of(owner) in foreign:
                yield node.lineno
            case ast.Call(called) if _root_of(called) == "patch" and "patch" in foreign:
                if ast.unparse(called) != "patch.dict":
                    yield node.lineno


def _root_of(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


if __name__ == "__main__":
    found = [
        f"{path.relative_to(ROOT)}:{line}: move this patch to the package's internals.py"
        for package in ("kernelgate", "kernels", "refs", "dashboard")
        for path in sorted((ROOT / package).rglob("*.py"))
        if not any(map(path.match, ALLOWED))
        for line in patches_in(path.read_text(encoding="utf-8"))
    ]
    sys.exit("\n".join(found) or None)
