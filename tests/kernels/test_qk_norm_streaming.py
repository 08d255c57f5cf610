"""Large calls with padded heads keep more bytes in flight. Here a small one counts as large."""

import pytest
import torch

from kernelgate.kernels.common import prefetch
from kernelgate.kernels.qk_norm import backward_launch, forward_launch, packed
from kernelgate.kernels.runtime.hardware import INTERPRETED
from kernelgate.suite.qk_norm import Shape, backward_case, forward_case
from tests.kernels.support import arguments_of, assert_right

SHAPE = Shape(2, 23, 3, 1, 72, torch.bfloat16)
TOKENS_AHEAD = 5


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(packed, "_LEAST_STREAMED_BYTES", 0)
    monkeypatch.setattr(forward_launch, "_PREFETCH_BYTES", TOKENS_AHEAD * 5 * 72 * 2)
    # Only Hopper takes the larger tiles by itself.
    monkeypatch.setattr(
        backward_launch, "_SWEEP_TILE_BYTES", backward_launch._SWEEP_TILE_BYTES_IF_STARVED
    )


@pytest.mark.parametrize("case", [forward_case, backward_case])
def test_the_results_are_right(case, device):
    assert_right(case(SHAPE), device)


@pytest.mark.skipif(not INTERPRETED, reason="only the interpreter shows addresses")
def test_the_forward_pass_prefetches_the_later_rows_and_nothing_else(monkeypatch):
    addresses = set()
    monkeypatch.setattr(
        prefetch, "prefetch", lambda pointers: addresses.update(pointers.handle.data.flat)
    )
    case = forward_case(SHAPE)
    arguments = arguments_of(case, torch.device("cpu"))
    case.kernel(**arguments)
    heads = arguments["inp"].flatten(end_dim=1)[TOKENS_AHEAD:].view(-1, 72)
    assert addresses == {head[x].data_ptr() for head in heads for x in (0, 32, 64, 71)}
