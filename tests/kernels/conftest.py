import math

import pytest
import torch

from kernelgate.kernels.runtime.replay.entry import forget_replays


@pytest.fixture(autouse=True)
def allocated_outputs_start_as_nan(monkeypatch):
    """Otherwise an element left unwritten could hold the right value from an earlier test."""

    def poisoning(allocate):
        def poisoned(*arguments, **options):
            tensor = allocate(*arguments, **options)
            return tensor.fill_(math.nan) if tensor.is_floating_point() else tensor

        return poisoned

    for method in ("new_empty", "new_empty_strided"):
        monkeypatch.setattr(torch.Tensor, method, poisoning(getattr(torch.Tensor, method)))
    monkeypatch.setattr(torch, "empty_like", poisoning(torch.empty_like))


@pytest.fixture(autouse=True)
def no_replays_from_other_tests():
    """Some tests change a launch rule."""
    forget_replays()
    yield
    forget_replays()


@pytest.fixture
def much_memory():
    if torch.cuda.mem_get_info()[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB of free GPU memory")
    yield
    torch.cuda.empty_cache()
