"""Your kernel. This one is Triton; any callable that a CUDA graph can capture will do."""

import torch
import triton
import triton.language as tl


@triton.jit
def swiglu_kernel(out, gate, up, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + index, index < count).to(tl.float32)
    u = tl.load(up + index, index < count).to(tl.float32)
    tl.store(out + index, g * tl.sigmoid(g) * u, index < count)


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(gate)
    swiglu_kernel[(triton.cdiv(out.numel(), 1024),)](out, gate, up, out.numel(), BLOCK=1024)
    return out
