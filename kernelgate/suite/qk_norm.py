"""Cases for QK norm, forward and backward."""

from dataclasses import dataclass
from typing import Any

import torch

from kernelgate import kernels, refs
from kernelgate.measure import Case, TensorFactory, Tolerance
from kernelgate.refs.qk_norm import _backward, _forward
from kernelgate.suite._inputs import DTYPE_NAMES, norm_weight

EPS = 1e-6
TOLERANCES = {
    torch.float32: Tolerance(rtol=5e-4, atol=5e-5),
    torch.float16: Tolerance(rtol=2e-3, atol=1e-3),
    torch.bfloat16: Tolerance(rtol=1e-2, atol=5e-3),
}


@dataclass(frozen=True)
class Shape:
    B: int
    T: int
    Nq: int
    Nkv: int
    D: int
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.B}x{self.T}-q{self.Nq}kv{self.Nkv}d{self.D}-{DTYPE_NAMES[self.dtype]}"

    @property
    def heads(self) -> tuple[int, int, int]:
        return self.B, self.T, self.Nq + 2 * self.Nkv

    @property
    def packed(self) -> tuple[int, int, int]:
        return self.B, self.T, (self.Nq + 2 * self.Nkv) * self.D

    def bytes_moved(self, *, qk_passes: int, weight_passes: int) -> int:
        """V is read and written once, `r_rms` once, and Q, K and the weights as often as given."""
        qk_heads, head_bytes = self.Nq + self.Nkv, self.D * self.dtype.itemsize
        per_token = (qk_passes * qk_heads + 2 * self.Nkv) * head_bytes + qk_heads * 4
        return self.B * self.T * per_token + weight_passes * 2 * head_bytes


def forward_arguments(shape: Shape, make: TensorFactory) -> dict[str, Any]:
    return {
        "out": make.output(shape.packed, shape.dtype),
        "r_rms": make.output(shape.heads, torch.float32),
        "eps": EPS,
        **_inputs(shape, make),
    }


def backward_arguments(shape: Shape, make: TensorFactory) -> dict[str, Any]:
    inputs = _inputs(shape, make)
    # The factory's values are multiples of 2⁻²⁰, so this sum is exact in any order.
    squares = inputs["inp"].double().view(*shape.heads, shape.D).square().sum(-1)
    scratch_bytes = kernels.get_qknorm_backward_scratch_size(
        shape.Nq, shape.Nkv, shape.D, shape.dtype
    )
    return {
        "dinp": make.output(shape.packed, shape.dtype),
        "dq_wgt": make.normal((shape.D,), shape.dtype),
        "dk_wgt": make.normal((shape.D,), shape.dtype),
        "scratch": make.output((scratch_bytes,), torch.uint8),
        "dout": make.normal(shape.packed, shape.dtype),
        "r_rms": (1 / (squares * (1 / shape.D) + EPS).sqrt()).float(),
        "abs_max": None,
        **inputs,
    }


def _inputs(shape: Shape, make: TensorFactory) -> dict[str, Any]:
    return {
        "inp": make.normal(shape.packed, shape.dtype),
        "q_wgt": norm_weight(make, shape.D, shape.dtype),
        "k_wgt": norm_weight(make, shape.D, shape.dtype),
        "Nq": shape.Nq,
        "Nkv": shape.Nkv,
    }


def forward_case(shape: Shape, group: str = "all") -> Case:
    return Case(
        id=f"qk_norm_forward-{shape}",
        arguments=lambda make: forward_arguments(shape, make),
        kernel=kernels.qk_norm_forward,
        reference=refs.qk_norm_forward,
        eager=lambda out, r_rms, **inputs: _forward(**inputs),
        outputs={"out": TOLERANCES[shape.dtype], "r_rms": TOLERANCES[torch.float32]},
        bytes_moved=shape.bytes_moved(qk_passes=2, weight_passes=1),
        groups=(group,),
        interpretable=group == "smoke",
    )


def backward_case(shape: Shape, group: str = "all") -> Case:
    return Case(
        id=f"qk_norm_backward-{shape}",
        arguments=lambda make: backward_arguments(shape, make),
        kernel=kernels.qk_norm_backward,
        reference=refs.qk_norm_backward,
        eager=lambda dinp, scratch, abs_max, **inputs: _backward(**inputs),
        outputs=dict.fromkeys(["dinp", "dq_wgt", "dk_wgt"], TOLERANCES[shape.dtype]),
        bytes_moved=shape.bytes_moved(qk_passes=3, weight_passes=3),
        groups=(group,),
        interpretable=group == "smoke",
    )


_SHAPES = {
    Shape(4, 1024, 8, 4, 128, torch.bfloat16): "headline",
    Shape(4, 1024, 8, 4, 128, torch.float32): "headline",
    Shape(4, 1024, 16, 2, 128, torch.bfloat16): "headline",
    # Head counts and a length that are not round, so that tuning cannot favour round ones.
    Shape(3, 1100, 28, 4, 128, torch.float16): "all",
    Shape(2, 24, 8, 4, 128, torch.bfloat16): "smoke",
    Shape(2, 24, 8, 4, 128, torch.float32): "smoke",
    Shape(2, 19, 6, 3, 80, torch.float16): "smoke",
}

CASES = [
    *(forward_case(shape, group) for shape, group in _SHAPES.items()),
    *(backward_case(shape, group) for shape, group in _SHAPES.items()),
    # The slowest published heads: a vision tower's, split over eight cards.
    backward_case(Shape(1, 116509, 2, 2, 72, torch.bfloat16)),
]
