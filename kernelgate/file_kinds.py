"""Whether a path holds declared cases, tests or a benchmark script, told without running it."""

import os
import re
from pathlib import Path

from kernelgate.pytest_items import TESTS_ONLY, takes_plain_tests

_TEST = re.compile(rb"(?m)^\s*((async )?def test|class Test)")
_DECLARING = re.compile(rb"\bCASES\b|import \*")
_DECLARING_BESIDE_TESTS = re.compile(rb"\bCase\b|kernelgate\.suite|import.*\bCASES\b")


def holds_tests(path: Path) -> bool:
    if not (path.is_dir() or _is_python(path)):
        return False
    texts = [source.read_bytes() for source in sources_in(path) if source.is_file()]
    may_test = path.is_dir() or any(map(_TEST.search, texts))
    # Tests often have parameters that they call CASES.
    declares = (
        (_DECLARING_BESIDE_TESTS if _TEST.search(text) else _DECLARING).search(text)
        for text in texts
        if b"kernelgate" in text or not takes_plain_tests()
    )
    return TESTS_ONLY in os.environ or (not any(declares) and may_test)


def is_script(path: Path) -> bool:
    return _is_python(path) and not (holds_tests(path) or _DECLARING.search(path.read_bytes()))


def sources_in(path: Path) -> list[Path]:
    return sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]


def _is_python(path: Path) -> bool:
    return path.is_file() and path.suffix == ".py"
