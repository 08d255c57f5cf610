"""An ordinary test, which knows nothing of kernelgate. Run it with `python -m pytest`."""

import torch
from swiglu import swiglu


def test_swiglu():
    gate, up = torch.randn(2, 8192, dtype=torch.float16, device="cuda")
    expected = torch.nn.functional.silu(gate.float()) * up.float()
    torch.testing.assert_close(swiglu(gate, up).float(), expected, rtol=1e-2, atol=1e-2)
