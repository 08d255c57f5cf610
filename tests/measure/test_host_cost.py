"""What an eager call costs the host, beside `torch.add(out=)`."""

import functools

import pytest

from kernelgate import kernels
from kernelgate.measure.identity.launches import captured_work
from kernelgate.measure.timing.costs import host_cost
from tests.kernels.every_function import CASES, TRITON_KERNELS, outputs_given
from tests.kernels.support import arguments_of

pytestmark = [pytest.mark.gpu, pytest.mark.alone]
MOST_ADDS_PER_LAUNCH = 2.5


def with_its_grid_and_strides(name, arguments):
    """As a caller would launch it, without the case's own work of finding them."""
    x = next(iter(arguments.values()))
    strides = zip("zhnd", x.stride(), strict=True)
    named = {f"{prefix}stride_{axis}": size for axis, size in strides for prefix in ("", "fake_")}
    return getattr(kernels, name)[2, 2, 1], arguments | named


@pytest.mark.parametrize("name", [name for name in CASES if outputs_given(CASES[name], "cpu")])
def test_a_call_with_given_outputs(name, device):
    function, arguments = CASES[name].kernel, arguments_of(CASES[name], device)
    if name in TRITON_KERNELS:
        function, arguments = with_its_grid_and_strides(name, arguments)
    launches = captured_work(function, [arguments], calls=1).launches
    measure = functools.partial(host_cost, function, arguments, device)
    # Other work on the host can only add to a time.
    own, add = map(min, zip(*(measure() for _ in range(5)), strict=True))
    assert own <= MOST_ADDS_PER_LAUNCH * len(launches) * add
