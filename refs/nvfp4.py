"""NVFP4 fake quantisation.

fp32 arithmetic chooses the scales and the codes, whatever the dtype: at a tie, float64 would choose
others. Given float64, only the product of code and scales is more exact.
"""

import math

import torch
from torch import Tensor

from ._norm_rope import deliver


def fake_quantize_nvfp4(
    x: Tensor,
    *,
    block: int = 128,
    use_global_sf: bool = True,
    out: Tensor | None = None,
    global_scale: Tensor | None = None,
) -> Tensor:
    y = _there_and_back(x.detach(), block, use_global_sf, global_scale)
    if x.requires_grad and torch.is_grad_enabled():
        # `x + (y - x).detach()` has the same gradient, but rounds.
        straight_through = x.clone()
        straight_through.detach().copy_(y)
        y = straight_through
    return deliver(y, out)


def fake_quantize_q(
    q: Tensor,
    fake_q: Tensor,
    stride_z: int,
    stride_h: int,
    stride_n: int,
    stride_d: int,
    fake_stride_z: int,
    fake_stride_h: int,
    fake_stride_n: int,
    fake_stride_d: int,
    H: int,
    N: int,
    BLOCK_M: int = 128,
    HEAD_DIM: int = 128,
    use_global_sf: bool = True,
) -> None:
    """Called with no grid. The tensors' own strides and sizes are used."""
    fake_q[:, :, :N] = _there_and_back(q[:, :, :N].detach(), BLOCK_M, use_global_sf)


def fake_quantize_kv(
    k: Tensor,
    v: Tensor,
    fake_k: Tensor,
    fake_v: Tensor,
    stride_z: int,
    stride_h: int,
    stride_n: int,
    stride_d: int,
    fake_stride_z: int,
    fake_stride_h: int,
    fake_stride_n: int,
    fake_stride_d: int,
    H: int,
    N: int,
    BLOCK_N: int = 128,
    HEAD_DIM: int = 128,
    use_global_sf: bool = True,
) -> None:
    """Called with no grid. The tensors' own strides and sizes are used."""
    fake_k[:, :, :N] = _there_and_back(k[:, :, :N].detach(), BLOCK_N, use_global_sf)
    fake_v[:, :, :N] = _there_and_back(v[:, :, :N].detach(), BLOCK_N, use_global_sf)


def round_to_e2m1(magnitude: Tensor) -> Tensor:
    return _round(magnitude.clamp(max=6), mantissa_bits=1, least_normal=1)


def round_to_e4m3(magnitude: Tensor) -> Tensor:
    """Round without PyTorch's float8, which `torch.compile` cannot build for sm_80."""
    return _round(magnitude.clamp(max=448), mantissa_bits=3, least_normal=2**-6)


def _round(magnitude: Tensor, mantissa_bits: int, least_normal: float) -> Tensor:
    power_of_2 = (magnitude.view(torch.int32) & 0x7F800000).view(torch.float32)
    step = power_of_2.clamp(min=least_normal) * 0.5**mantissa_bits
    return torch.round(magnitude / step) * step


def _there_and_back(
    x: Tensor, block: int, use_global_sf: bool, given: Tensor | None = None
) -> Tensor:
    groups = x.float().unflatten(-1, (x.shape[-1] // 16, 16))
    magnitudes = groups.abs()
    largest = magnitudes.nan_to_num(nan=0, posinf=math.inf).amax(-1, keepdim=True)
    if given is None:
        g = _global_scales(largest, block) if use_global_sf else largest.new_ones(())
    else:
        g = given.detach().float().reshape(1)
        g = torch.where((g >= 0) & (g <= 2.0**80), g.clamp(min=2.0**-80), math.nan)
    s = round_to_e4m3(_divide(largest, 6) / g)
    coded = round_to_e2m1(magnitudes / (s * g)) * s  # exact
    y = coded.to(torch.promote_types(x.dtype, torch.float32)) * g
    y = torch.where(s == 0, magnitudes * 0, y)  # which keeps a NaN
    return torch.copysign(y, groups).flatten(-2).to(x.dtype)


def _global_scales(largest: Tensor, block: int) -> Tensor:
    """(Z, H, N, groups, 1) → (Z, H, N, 1, 1)."""
    length = largest.shape[2]
    by_token = torch.nn.functional.pad(largest.amax((3, 4)), (0, -length % block))
    by_tile = by_token.unflatten(2, (by_token.shape[2] // block, block)).amax(3)
    scales = _divide(by_tile.clamp(min=1e-8), 6 * 448)
    return scales.repeat_interleave(block, dim=2)[:, :, :length, None, None]


def _divide(dividend: Tensor, divisor: float) -> Tensor:
    """On a GPU, PyTorch divides by a Python number by multiplying with its reciprocal."""
    return dividend / dividend.new_full((), divisor)
