"""Split, QK norm, RoPE and a paged cache write for serving."""

import torch
from torch import Tensor

from .norm_rope import qk_norm_rope


@torch.no_grad()
def qkv_norm_rope_append(
    qkv: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    cos_sin_cache: Tensor,
    positions: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slot_mapping: Tensor,
    *,
    eps: float = 1e-6,
    interleaved: bool = False,
    weight_offset: float = 0.0,
) -> Tensor:
    known = (positions >= 0) & (positions < len(cos_sin_cache))
    angles = cos_sin_cache.new_zeros(len(qkv), cos_sin_cache.shape[1])
    angles[known] = cos_sin_cache[positions[known]]
    q, k, v = _heads(qkv, q_weight, k_weight, angles, k_cache, eps, interleaved, weight_offset)
    written = (slot_mapping >= 0) & (slot_mapping < k_cache.shape[0] * k_cache.shape[1])
    _write(k[written], v[written], k_cache, v_cache, slot_mapping[written])
    return q


@torch.no_grad()
def _without_padding(
    qkv: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    cos_sin_cache: Tensor,
    positions: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slot_mapping: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """For positions and slots that all exist. Nothing waits for the device, so it can be timed."""
    q, k, v = _heads(qkv, q_weight, k_weight, cos_sin_cache[positions], k_cache, 1e-6, False, 0.0)
    _write(k, v, k_cache, v_cache, slot_mapping)
    return q, k_cache, v_cache


def _heads(
    qkv: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    angles: Tensor,
    k_cache: Tensor,
    eps: float,
    interleaved: bool,
    weight_offset: float,
) -> tuple[Tensor, Tensor, Tensor]:
    kv_heads, head_dim = k_cache.shape[2:]
    heads = qkv.unflatten(1, (qkv.shape[1] // head_dim, head_dim))[None]
    q, k, v = torch.split(heads, [heads.shape[2] - 2 * kv_heads, kv_heads, kv_heads], dim=2)
    pairs = angles.shape[1] // 2
    q, k = qk_norm_rope(
        q, k, q_weight, k_weight, angles[None, :, :pairs], angles[None, :, pairs:],
        eps=eps, interleaved=interleaved, weight_offset=weight_offset,
    )  # fmt: skip
    return q[0], k[0], v[0]


def _write(k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor) -> None:
    page, row = slots // k_cache.shape[1], slots % k_cache.shape[1]
    k_cache[page, row], v_cache[page, row] = k, v
