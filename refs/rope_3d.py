"""QK norm with 3D RoPE: time, height and width."""

import torch
from torch import Tensor

from ._norm_rope import rms


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate by halves, with full-width tables. It rounds each product, as the model does."""
    a, b = x.chunk(2, dim=-1)
    return x * cos[:, None] + torch.cat([-b, a], dim=-1) * sin[:, None]


@torch.no_grad()
def triton_qk_norm_rope(
    q: Tensor,
    k: Tensor,
    q_norm_weight: Tensor,
    k_norm_weight: Tensor,
    q_norm_hw_weight: Tensor,
    k_norm_hw_weight: Tensor,
    cos_t: Tensor,
    sin_t: Tensor,
    cos_h: Tensor,
    sin_h: Tensor,
    cos_w: Tensor,
    sin_w: Tensor,
    eps: float,
) -> tuple[Tensor, Tensor]:
    def transform(x: Tensor, time_weight: Tensor, space_weight: Tensor) -> Tensor:
        time, space = x.transpose(1, 2).chunk(2, dim=-1)
        time = rms(time, eps).to(x.dtype) * time_weight
        height, width = (rms(space, eps).to(x.dtype) * space_weight).chunk(2, dim=-1)
        parts = [(time, cos_t, sin_t), (height, cos_h, sin_h), (width, cos_w, sin_w)]
        return torch.cat([_rotate(*part) for part in parts], dim=-1).to(x.dtype).contiguous()

    query = transform(q, q_norm_weight, q_norm_hw_weight)
    return query, transform(k, k_norm_weight, k_norm_hw_weight)
