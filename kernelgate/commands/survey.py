"""What a repository already has that can be gated, found by reading its files and running none."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from kernelgate.commands.project_file import read_project_file
from kernelgate.records.git import git

_TRITON_KERNEL = re.compile(rb"^\s*@(triton\.)?jit\b", re.MULTILINE)
_BENCHMARK = re.compile(rb"def test\w*\([^)]*\bbenchmark\b")
_TIMING = re.compile(rb"\bdo_bench|\btorch\.utils(\.| import )benchmark\b")
# A guard, or a statement at the top level that runs a report or a timer.
_RUNS = re.compile(
    rb"^if __name__|^\w[\w.]*\.run\(|^(?!def |class |from |import )\w.*(do_bench|Timer\()|^for ",
    re.MULTILINE,
)
_NAMED_AS_A_BENCHMARK = re.compile(r"bench|perf", re.IGNORECASE)
_COMPARES = re.compile(r"(assert|check|verify)\w*(close|equal|near)|allclose")
_KNOWN_COMPARISON = re.compile(r"(testing\.assert_\w*close|\.allclose)$")


@dataclass(frozen=True)
class Survey:
    kernels: int
    tests_path: str  # "" if there are no tests
    test_files: int
    benchmark_files: int
    helpers: list[str]  # that compare tensors without a function that kernelgate knows
    scripts: list[str]  # that time kernels, and are named as benchmarks
    other_scripts: list[str]  # that do so too, but may also train a model or download data

    @property
    def has_plain_tests(self) -> bool:
        return bool(self.tests_path and self.kernels)

    @property
    def has_tests_to_gate(self) -> bool:
        return self.has_plain_tests or bool(self.benchmark_files)


def survey(root: Path) -> Survey:
    names = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.py")
    texts = {x: (root / x).read_bytes() for x in names.split("\0") if x and (root / x).is_file()}
    tests = [name for name in texts if _is_a_test(name)]
    path = _path_of(root, tests)
    tests = [name for name in tests if PurePosixPath(name).is_relative_to(path)]
    helpers = {name for text in texts.values() for name in _helpers_in(text)}
    scripts = list(_scripts_among(texts))
    used = b"".join(texts[name] for name in tests)
    return Survey(
        kernels=sum(len(_TRITON_KERNEL.findall(text)) for text in texts.values()),
        tests_path=path if tests else "",
        test_files=len(tests),
        benchmark_files=sum(bool(_BENCHMARK.search(texts[name])) for name in tests),
        helpers=sorted(name for name in helpers if f"{name}(".encode() in used),
        scripts=[name for name in scripts if _NAMED_AS_A_BENCHMARK.search(name)],
        other_scripts=[name for name in scripts if not _NAMED_AS_A_BENCHMARK.search(name)],
    )


def _scripts_among(texts: dict[str, bytes]) -> Iterator[str]:
    """Find the programs that use a timer, or import a module of the project that does."""
    timing = [PurePosixPath(name) for name, text in texts.items() if _TIMING.search(text)]
    for name, text in texts.items():
        if _RUNS.search(text) and not _is_a_test(name):
            path, imported = PurePosixPath(name), set(_imported_in(text))
            if any(one == path or _is_imported(one, imported, path) for one in timing):
                yield name


def _imported_in(text: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def _is_imported(module: PurePosixPath, imported: set[str], by: PurePosixPath) -> bool:
    """By a dotted name from any folder above it, or by its bare name from beside or below it."""
    parts = module.with_suffix("").parts
    dotted = {".".join(parts[start:]) for start in range(len(parts) - 1)}
    return bool(dotted & imported) or (module.stem in imported and module.parent in by.parents)


def _is_a_test(name: str) -> bool:
    return any(fnmatch(PurePosixPath(name).name, one) for one in ("test_*.py", "*_test.py"))


def _path_of(root: Path, tests: list[str]) -> str:
    """Give pytest's `testpaths` if that is one folder, or else the top one with the most tests."""
    settings = read_project_file(root).get("tool", {}).get("pytest", {})
    match settings.get("ini_options", settings).get("testpaths"):
        case [str(only)] | str(only) if (root / only).is_dir():
            return PurePosixPath(only).as_posix()
    tops = [name.partition("/")[0] if "/" in name else "." for name in tests]
    return max(sorted(set(tops)), key=tops.count, default=".")


def _helpers_in(text: bytes) -> Iterator[str]:
    if not re.search(rb"def _?(assert|check|verify|allclose)", text):
        return
    with suppress(SyntaxError, ValueError):
        for node in ast.parse(text).body:
            if (
                isinstance(node, ast.FunctionDef)
                and _COMPARES.search(node.name)
                and node.args.args[1:]
            ):
                calls = (ast.unparse(x.func) for x in ast.walk(node) if isinstance(x, ast.Call))
                if not (node.name.startswith("test") or any(map(_KNOWN_COMPARISON.search, calls))):
                    yield node.name
