"""A user's file of cases: autotuned, with TMA, and one that reads a value on the host."""

import os

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kernelgate.measure import Case, Tolerance

BLOCKS = [int(size) for size in os.environ.get("BLOCKS", "512 1024").split()]


@triton.autotune([triton.Config({"BLOCK": one}) for one in BLOCKS], ["count"], cache_results=True)
@triton.jit
def _tuned(y, x, count, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK != 4096)
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    factor = 1.1 if BLOCK >= 512 else 1.1001
    tl.store(y + index, tl.load(x + index, index < count) * factor, index < count)


@triton.jit
def _tiled(y, x):
    y.store([0, 0], x.load([0, 0]) * 1.1)


def tuned(x):
    y = torch.empty_like(x)
    _tuned[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](y, x, x.numel())
    return y


def tiled(x):
    y = torch.empty_like(x)
    _tiled[(1,)](*(TensorDescriptor.from_tensor(one, [32, 64]) for one in (y, x)))
    return y


def reading(x):
    return tuned(x) if x.isfinite().all().item() else x


CASES = [
    Case(
        id=kernel.__name__,
        arguments=lambda make: (make.normal((32, 64), torch.float32),),
        kernel=kernel,
        reference=lambda x: x * 1.1,
        outputs=Tolerance(rtol=1e-3, atol=0),
        interpretable=True,
    )
    for kernel in (tuned, tiled, reading)
]
