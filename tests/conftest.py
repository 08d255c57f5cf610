import pytest

from kernelgate.measure.environment import choose_device

# Before any test module imports triton, which decides then whether it interprets.
DEVICE = choose_device()


def pytest_report_header():
    return f"kernels run on: {DEVICE if DEVICE.type == 'cuda' else 'the CPU, interpreted'}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE.type != "cuda":
        pytest.skip("needs a GPU")


@pytest.fixture
def device():
    return DEVICE
