"""QK norm and RoPE for training. PyTorch differentiates it; the gradients are also written out."""

import torch
from torch import Tensor

from ._norm_rope import rms, rotate_halves, rotate_pairs, widen


def qk_norm_rope(
    q: Tensor,
    k: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    *,
    eps: float = 1e-6,
    interleaved: bool = False,
    weight_offset: float = 0.0,
    across_heads: bool = False,
) -> tuple[Tensor, Tensor]:
    def transform(x: Tensor, weight: Tensor | None) -> Tensor:
        if weight is not None:
            normed = rms(x.flatten(2) if across_heads else x, eps)
            x = (normed * _offset(weight, weight_offset)).to(x.dtype).reshape(x.shape)
        return _rotate(x, cos, sin, interleaved).to(x.dtype)

    return transform(q, q_weight), transform(k, k_weight)


@torch.no_grad()
def _backward(
    dq_out: Tensor,
    dk_out: Tensor,
    q: Tensor,
    k: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    cos: Tensor,
    sin: Tensor,
    eps: float,
    interleaved: bool,
    weight_offset: float,
    across_heads: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `q`, `k` and their weights."""

    def gradients(incoming: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        turned_back = _rotate(incoming, cos, -sin, interleaved)
        if across_heads:  # as if they were one head
            turned_back, x = turned_back.flatten(2)[:, :, None], x.flatten(2)[:, :, None]
        scale = torch.rsqrt(widen(x).square().mean(-1, keepdim=True) + eps)
        normed, weighted = x * scale, turned_back * _offset(weight, weight_offset)
        dx = (weighted - normed * (weighted * normed).mean(-1, keepdim=True)) * scale
        of_weight = (turned_back * normed).sum((0, 1, 2)).to(weight.dtype)
        return dx.to(x.dtype).reshape(incoming.shape), of_weight

    (dq, dq_weight), (dk, dk_weight) = (
        gradients(dq_out, q, q_weight),
        gradients(dk_out, k, k_weight),
    )
    return dq, dk, dq_weight, dk_weight


def _offset(weight: Tensor, offset: float) -> Tensor:
    return widen(weight) + offset if offset else weight


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    rotate, turning = rotate_pairs if interleaved else rotate_halves, 2 * cos.shape[-1]
    if turning == 0:
        return widen(x).clone()
    turned = rotate(x[..., :turning], cos[:, :, None], sin[:, :, None])
    return turned if turning == x.shape[-1] else torch.cat([turned, widen(x[..., turning:])], -1)
