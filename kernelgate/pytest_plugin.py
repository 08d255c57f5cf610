"""`pytest --kernelgate`. Every pytest loads this, so without the flag it must cost nothing."""

import os
import shlex
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from kernelgate.pytest_items import (
    TESTS_ONLY,
    by_id,
    declare_marker,
    is_benchmark,
    run_in_one_process,
)

_FLAG = "--kernelgate"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kernelgate").addoption(
        _FLAG,
        action="store_true",
        help="time the pytest-benchmark tests on the device, store the run, and judge it",
    )


def pytest_configure(config: pytest.Config) -> None:
    declare_marker(config)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    """Other tests run as usual. Then `bench` gets the benchmarks, and the card to itself."""
    if not config.option.kernelgate or config.option.collectonly:
        return (yield)
    run_in_one_process(config)
    benchmarks = _Benchmarks()
    config.pluginmanager.register(benchmarks)
    code = yield
    ran = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED
    if code not in ran or benchmarks.chosen is None:
        return code
    gated = _bench(config, benchmarks)
    return code if code == pytest.ExitCode.TESTS_FAILED else gated


class _Benchmarks:
    """Takes them out of the session."""

    def __init__(self) -> None:
        self.chosen: list[str] | None = None  # until there is a session, as with --help
        self.are_all = True

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self.are_all &= not any(map(is_benchmark, items))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        result = yield
        self.chosen = list(by_id([one for one in items if is_benchmark(one)]))
        items[:] = [item for item in items if not is_benchmark(item)]
        return result


def _bench(config: pytest.Config, benchmarks: _Benchmarks) -> int:
    from unittest.mock import patch

    from kernelgate.cli import exit_code_of, parse

    here = config.invocation_params.dir
    paths = [(here / name.partition("::")[0]).resolve() for name in config.args]
    bench, options = parse(["bench", "--", str(Path(os.path.commonpath(paths)))])
    options.verbose = config.get_verbosity() > 0
    narrowed = config.option.ignore or config.option.ignore_glob or config.getoption("lf", False)
    if narrowed or not benchmarks.are_all or any("::" in name for name in config.args):
        options.ids = frozenset(benchmarks.chosen or ())
    elif len(paths) > 1:
        options.ids, options.parts = frozenset(benchmarks.chosen or ()), tuple(paths)
    # The project's own options, such as one that sets a size, must reach the worker's pytest.
    given = [one for one in config.invocation_params.args if one not in (_FLAG, "--")]
    forwarded = f"{os.environ.get('PYTEST_ADDOPTS', '')} {shlex.join(map(str, given))}"
    with patch.dict(os.environ, {TESTS_ONLY: "1", "PYTEST_ADDOPTS": forwarded}):
        return exit_code_of(lambda: bench(options))
