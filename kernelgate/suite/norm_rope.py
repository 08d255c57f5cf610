"""Cases for the differentiable QK norm and RoPE."""

import functools
from typing import Any, NamedTuple

import torch

from kernelgate import kernels, refs
from kernelgate.kernels.rope.norm_rope import qk_norm_rope_backward
from kernelgate.measure import Case, TensorFactory
from kernelgate.refs.norm_rope import _backward
from kernelgate.suite._inputs import DTYPE_NAMES, ROTATED, cos_and_sin, norm_weight
from kernelgate.suite.qk_norm import TOLERANCES

_ALL_GRADIENTS = 0b1111


class Shape(NamedTuple):
    batch: int
    length: int
    q_heads: int = 32
    k_heads: int = 8
    head_dim: int = 128
    dtype: torch.dtype = torch.bfloat16
    rotated: int | None = None  # channels; by default all
    interleaved: bool = False
    across_heads: bool = False

    def __str__(self) -> str:
        heads = f"q{self.q_heads}k{self.k_heads}d{self.head_dim}"
        style = ("" if self.rotated is None else f"-r{self.rotated}") + "-pairs" * self.interleaved
        style += "-across" * self.across_heads
        return f"{self.batch}x{self.length}-{heads}{style}-{DTYPE_NAMES[self.dtype]}"

    @property
    def table(self) -> tuple[int, int, int]:
        return 1, self.length, (self.head_dim if self.rotated is None else self.rotated) // 2

    @property
    def weights(self) -> list[int]:
        """Their sizes."""
        return [
            self.head_dim * (n if self.across_heads else 1) for n in (self.q_heads, self.k_heads)
        ]

    def heads(self, make: TensorFactory) -> list[torch.Tensor]:
        sizes = [(self.batch, self.length, n, self.head_dim) for n in (self.q_heads, self.k_heads)]
        return [make.normal(size, self.dtype) for size in sizes]

    def bytes_moved(self, *, head_passes: int, weight_passes: int) -> int:
        heads = self.batch * self.length * (self.q_heads + self.k_heads)
        tables = 2 * self.length * self.table[2]
        values = head_passes * heads * self.head_dim + weight_passes * sum(self.weights) + tables
        return values * self.dtype.itemsize


def forward_arguments(shape: Shape, make: TensorFactory) -> dict[str, Any]:
    q, k = shape.heads(make)
    cos, sin = cos_and_sin(make, shape.table, shape.dtype)
    return {
        "q": q,
        "k": k,
        "q_weight": norm_weight(make, shape.weights[0], shape.dtype),
        "k_weight": norm_weight(make, shape.weights[1], shape.dtype),
        "cos": cos,
        "sin": sin,
        "eps": 1e-6,
        "interleaved": shape.interleaved,
        "weight_offset": 0.0,
        **({"across_heads": True} if shape.across_heads else {}),
    }


def forward_case(shape: Shape, group: str = "all") -> Case:
    return Case(
        id=f"qk_norm_rope-{shape}",
        arguments=lambda make: forward_arguments(shape, make),
        kernel=kernels.qk_norm_rope,
        reference=refs.qk_norm_rope,
        outputs=dict.fromkeys(["q", "k"], ROTATED[shape.dtype]),
        bytes_moved=shape.bytes_moved(head_passes=2, weight_passes=1),
        groups=(group,),
        interpretable=group == "smoke",
    )


def backward_case(shape: Shape, group: str = "all") -> Case:
    """What autograd calls, alone: its engine would add only host time."""

    def arguments(make: TensorFactory) -> dict[str, Any]:
        made = forward_arguments(shape, make)
        return made | dict(zip(["dq_out", "dk_out"], shape.heads(make), strict=True))

    return Case(
        id=f"qk_norm_rope_backward-{shape}",
        arguments=arguments,
        kernel=functools.partial(qk_norm_rope_backward, across_heads=False, wanted=_ALL_GRADIENTS),
        reference=_backward,
        outputs=dict.fromkeys(["dq", "dk", "dq_weight", "dk_weight"], TOLERANCES[shape.dtype]),
        bytes_moved=shape.bytes_moved(head_passes=3, weight_passes=2),
        groups=(group,),
        interpretable=group == "smoke",
    )


_SHAPES = {
    Shape(1, 4096): "headline",  # Qwen3-8B's heads
    # Sizes that are not round, so that tuning cannot favour round ones.
    Shape(3, 1100, 28, 4, dtype=torch.float16): "all",
    # Wan 1.3B's heads, and 14B's.
    Shape(1, 8190, 12, 12, interleaved=True, across_heads=True): "all",
    Shape(1, 4680, 40, 40, interleaved=True, across_heads=True): "all",
    Shape(1, 8192, 16, 16, 72): "all",  # the slowest published heads, a vision tower's
    Shape(2, 5, 5, 3, 24, rotated=16, across_heads=True): "smoke",
    Shape(2, 9, 4, 2): "smoke",
    Shape(2, 9, 6, 3, 80, torch.float32, rotated=32, interleaved=True): "smoke",
}

CASES = [
    case(shape, group) for case in (forward_case, backward_case) for shape, group in _SHAPES.items()
]
