"""Cases for QK norm with 3D RoPE."""

from typing import Any

import torch

from kernelgate import kernels, refs
from kernelgate.measure import Case, TensorFactory, Tolerance
from kernelgate.suite._inputs import DTYPE_NAMES

TOLERANCES = {
    torch.float32: Tolerance(rtol=1e-5, atol=1e-5),
    torch.float16: Tolerance(rtol=4e-3, atol=4e-3),
    torch.bfloat16: Tolerance(rtol=3e-2, atol=3e-2),
}
_WEIGHTS = ("q_norm_weight", "k_norm_weight", "q_norm_hw_weight", "k_norm_hw_weight")


def rope_3d_case(
    batch: int,
    length: int,
    q_heads: int = 32,
    k_heads: int = 8,
    head_dim: int = 128,
    dtype: torch.dtype = torch.bfloat16,
    group: str = "all",
) -> Case:
    def arguments(make: TensorFactory) -> dict[str, Any]:
        packed = make.normal((batch, length, q_heads + 2 * k_heads, head_dim), dtype)
        q, k, _ = torch.split(packed, [q_heads, k_heads, k_heads], dim=2)
        made = {"q": q, "k": k, "eps": 1e-6}
        made |= {name: make.normal((head_dim // 2,), dtype) for name in _WEIGHTS}
        # Every entry differs, so that reading any but the right one shows.
        for axis, width in {"t": head_dim // 2, "h": head_dim // 4, "w": head_dim // 4}.items():
            made[f"cos_{axis}"] = make.normal((batch, length, width), dtype)
            made[f"sin_{axis}"] = make.normal((batch, length, width), dtype)
        return made

    return Case(
        id=f"rope_3d-{batch}x{length}-q{q_heads}k{k_heads}d{head_dim}-{DTYPE_NAMES[dtype]}",
        arguments=arguments,
        kernel=kernels.triton_qk_norm_rope,
        reference=refs.triton_qk_norm_rope,
        outputs=dict.fromkeys(["query", "key"], TOLERANCES[dtype]),
        bytes_moved=2 * head_dim * dtype.itemsize * (batch * length * (q_heads + k_heads + 1) + 1),
        groups=(group,),
        interpretable=group == "smoke",
    )


CASES = [
    rope_3d_case(1, 1, group="smoke"),
    rope_3d_case(1, 256),
    rope_3d_case(1, 1024, group="headline"),
    rope_3d_case(1, 4096, group="headline"),
    # Sizes that are not round, so that tuning cannot favour round ones.
    rope_3d_case(2, 555, 40, 8, dtype=torch.float16),
    rope_3d_case(1, 8192, 16, 16, 72),  # the slowest published heads
    rope_3d_case(2, 9, 6, 2, 80, torch.float32, "smoke"),
]
