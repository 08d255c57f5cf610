"""What the pytest plugin shares with the worker that runs a project's tests. No torch."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TypeVar
from unittest.mock import patch

import pytest

from kernelgate.privacy import publishing
from kernelgate.project import stable_name

MARKER = "kernelgate"
# Tells a worker that its path holds tests, even if there are declared cases beside them.
TESTS_ONLY = "KERNELGATE_TESTS_ONLY"
# Tells workers and builds to take plain tests too. It lists the helpers that compare tensors.
_PLAIN_TESTS = "KERNELGATE_PLAIN_TESTS"

_Item = TypeVar("_Item", bound=pytest.Item)


def take_plain_tests(helpers: Sequence[str]) -> AbstractContextManager[object]:
    return patch.dict(os.environ, {_PLAIN_TESTS: " ".join(helpers)})


def takes_plain_tests() -> bool:
    return _PLAIN_TESTS in os.environ


def comparison_helpers() -> list[str]:
    return os.environ.get(_PLAIN_TESTS, "").split()


def declare_marker(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}(reference, rtol, atol): what kernelgate checks a benchmark against"
    )


def is_benchmark(item: pytest.Item) -> bool:
    code = getattr(getattr(item, "function", None), "__code__", None)
    asks_for_it = code and "getfixturevalue" in code.co_names and "benchmark" in code.co_consts
    return "benchmark" in getattr(item, "fixturenames", ()) or bool(asks_for_it)


def run_in_one_process(config: pytest.Config) -> None:
    """Whatever xdist was asked for."""
    vars(config.option).update(numprocesses=0, dist="no", tx=[])


def by_id(items: Sequence[_Item]) -> dict[str, _Item]:
    """pytest's name for each, but from the project's root, whatever pytest's own root is."""
    files = {path: stable_name(path.resolve()) for path in {item.path for item in items}}
    clean = publishing()  # once, since parameters can multiply to half a million tests
    return {f"{files[x.path]}::{clean(x.nodeid.partition('::')[2])}": x for x in items}
