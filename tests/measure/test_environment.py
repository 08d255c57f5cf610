"""Where timing cannot work."""

import pytest
import torch
from torch.torch_version import TorchVersion

from kernelgate.errors import CannotJudge
from kernelgate.measure.environment import require_timing


def test_rocm_needs_a_torch_that_records_events_in_graphs(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.13.0a0+rocm7.0"))
    require_timing(torch.device("cuda"))
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.12.1+rocm7.0"))
    with pytest.raises(CannotJudge, match=r"Install torch 2\.13"):
        require_timing(torch.device("cuda"))
