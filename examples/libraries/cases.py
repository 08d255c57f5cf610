"""The cases on which the gate is proved for other people's kernels. They all need a GPU.

Needs `pip install liger-kernel fla-core`.
"""

import runpy
from pathlib import Path

import torch
import torch.nn.functional as F
from fla.ops.utils import chunk_local_cumsum

from kernelgate.measure import Case, Tolerance

BF16 = torch.bfloat16
LIGER = runpy.run_path(str(Path(__file__).parents[1] / "liger/cases.py"))["CASES"]

CASES = [
    *(case for case in LIGER if not case.interpretable),
    *(
        Case(
            id=f"cublas_matmul-{n}",
            arguments=lambda make, n=n: [make.normal((n, n), BF16) for _ in range(2)],
            kernel=torch.matmul,
            flops=2 * n**3,
        )
        for n in (2048, 4096, 8192)
    ),
    Case(
        id="causal_sdpa-2x16x4096x128",
        arguments=lambda make: [make.normal((2, 16, 4096, 128), BF16) for _ in range(3)],
        kernel=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        flops=2 * 2 * 16 * 4096**2 * 128,
    ),
    Case(
        id="fla_chunk_cumsum-2x4096x16x128",
        arguments=lambda make: [make.normal((2, 4096, 16, 128), torch.float32)],
        kernel=lambda gates: chunk_local_cumsum(gates, chunk_size=64),
        reference=lambda gates: gates.unflatten(1, (-1, 64)).cumsum(2).flatten(1, 2),
        outputs=Tolerance(rtol=1e-4, atol=1e-4),
    ),
]
