"""What the pytest plugin shares with the worker that runs a project's tests. No torch."""

import pytest

MARKER = "kernelgate"
# Tells a worker that its path holds tests, even if there are declared cases beside them.
TESTS_ONLY = "KERNELGATE_TESTS_ONLY"


def declare_marker(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}(reference, rtol, atol): what kernelgate checks a benchmark against"
    )


def is_benchmark(item: pytest.Item) -> bool:
    return "benchmark" in getattr(item, "fixturenames", ())


def run_in_one_process(config: pytest.Config) -> None:
    """Whatever xdist was asked for."""
    vars(config.option).update(numprocesses=0, dist="no", tx=[])
