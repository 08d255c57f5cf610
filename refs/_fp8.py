"""FP8 caches. Their heads are their last dimension but one."""

import torch
from torch import Tensor

_FP8 = torch.float8_e4m3fn


def is_quantised(cache: Tensor, scale: Tensor | None) -> bool:
    """Whether it is FP8, or the wider copy with a scale that the check in float64 makes."""
    return cache.itemsize == 1 or scale is not None


def as_floats(cache: Tensor) -> Tensor:
    return cache.view(_FP8) if cache.dtype == torch.uint8 else cache


def quantised(x: Tensor, scale: Tensor | None) -> Tensor:
    if scale is not None:
        x = x / scale.reshape(-1, 1)
    most = torch.finfo(_FP8).max
    return x.clamp(-most, most).to(_FP8)  # some versions of PyTorch would give NaN beyond it


def dequantised(cache: Tensor, scale: Tensor | None, dtype: torch.dtype) -> Tensor:
    if not is_quantised(cache, scale):
        return cache
    values = as_floats(cache).to(dtype)
    return values if scale is None else values * scale.reshape(-1, 1)
