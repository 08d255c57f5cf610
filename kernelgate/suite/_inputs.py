"""Inputs and tolerances that several operations' cases share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelgate.measure import TensorFactory, Tolerance

DTYPE_NAMES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
EXACT = Tolerance(rtol=0, atol=0)
# The reference rounds a pair before rotating it, which moves values below 8 by at most 2⁻⁶ each and
# a result by at most √2 times that. The last rounding may then differ by a step, 2⁻⁷ of the value.
ROTATED_BF16 = Tolerance(rtol=2**-7, atol=2**-5, p99=2**-6)
ROTATED = {
    torch.float32: Tolerance(rtol=1e-5, atol=1e-5),
    torch.float16: Tolerance(rtol=2**-10, atol=2**-8, p99=2**-9),  # likewise, with three more bits
    torch.bfloat16: ROTATED_BF16,
}
FP8_SCALE = 1 / 50  # unit normal values then use E4M3's range, and none saturates


def fp8_scales(make: TensorFactory, kv_heads: int) -> dict[str, Tensor]:
    """One for each head of K, and one for all of V."""
    shapes = {"k_scale": (kv_heads,), "v_scale": (1,)}
    return {
        name: make.normal(shape, torch.float32, mean=FP8_SCALE, std=FP8_SCALE / 20)
        for name, shape in shapes.items()
    }


def norm_weight(make: TensorFactory, size: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return make.normal((size,), dtype, mean=1.0, std=0.1)


def cos_and_sin(
    make: TensorFactory, shape: tuple[int, ...], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Draw angles by the half angle's tangent, since `cos` differs between machines."""

    def tables() -> tuple[Tensor, Tensor]:
        tangent = make.normal(shape, torch.float64)
        square = tangent * tangent
        cos, sin = make.normal(shape, dtype), make.normal(shape, dtype)  # for their guard bytes
        cos.copy_(((1 - square) / (1 + square)).float())
        sin.copy_((2 * tangent / (1 + square)).float())
        return cos, sin

    cos, sin = make._once(("cos and sin", shape, dtype), tables)
    return cos, sin


def shuffled(make: TensorFactory, count: int, kept: int) -> Tensor:
    """The first few of the numbers below `count`, in random order."""

    def order() -> tuple[Tensor]:
        return (make.normal((count,), torch.float64).argsort(stable=True)[:kept].clone(),)

    return make._once(("shuffled", count, kept), order)[0]


def allocating(reference: Callable[..., Any], *outputs: str) -> Callable[..., Any]:
    """The reference with `None` for these outputs, which spares PyTorch a copy into each."""
    absent = dict.fromkeys(outputs)
    return lambda **arguments: reference(**{**arguments, **absent})
