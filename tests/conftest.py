import pytest

from kernelgate.measure import TensorFactory
from kernelgate.measure.environment import choose_device

# Before any test module imports triton, which decides then whether it interprets.
DEVICE = choose_device()


def pytest_addoption(parser):
    parser.addoption("--memcheck", action="store_true", help="given by `nox -s memcheck`")


def pytest_configure(config):
    if not config.getoption("memcheck"):
        return
    if config.getoption("dist", "no") != "no":
        raise pytest.UsageError("memcheck watches one process, and would miss xdist's workers")
    if DEVICE.type != "cuda":
        raise pytest.UsageError("memcheck needs a GPU, and none is in use")


def pytest_report_header():
    return f"kernels run on: {DEVICE if DEVICE.type == 'cuda' else 'the CPU, interpreted'}"


def pytest_collection_modifyitems(config, items):
    if config.getoption("memcheck"):
        # The other folders test the machinery, and timing means nothing under a sanitizer.
        items[:] = [item for item in items if item.path.parent.name in ("kernels", "suite")]


def pytest_runtest_setup(item):
    for session in ("browser", "scale"):
        if item.get_closest_marker(session) and session not in item.config.getoption("markexpr"):
            pytest.skip(f"needs Chromium, and runs in `nox -s {session}`")
    if item.get_closest_marker("gpu") and DEVICE.type != "cuda":
        pytest.skip("needs a GPU")
    if item.get_closest_marker("caching_allocator") and item.config.getoption("memcheck"):
        pytest.skip("needs the caching allocator, which memcheck turns off")


@pytest.fixture(autouse=True)
def no_guard_bytes_under_memcheck(request, monkeypatch):
    """The sanitizer would take an access to a tensor's guard bytes for a valid one."""
    if request.config.getoption("memcheck"):
        monkeypatch.setitem(TensorFactory.__init__.__kwdefaults__, "guarded", False)


@pytest.fixture
def device():
    return DEVICE
