"""Split, QK norm, RoPE and a paged cache write for serving."""

from typing import Any

import torch
from torch import Tensor

from ._fp8 import as_floats, is_quantised, quantised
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
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> Tensor:
    known = (positions >= 0) & (positions < len(cos_sin_cache))
    angles = cos_sin_cache.new_zeros(len(qkv), cos_sin_cache.shape[1])
    angles[known] = cos_sin_cache[positions[known]]
    rest = q_weight, k_weight, angles, k_cache, eps, interleaved, weight_offset
    q, k, v = _to_store(qkv, rest, k_cache, k_scale, v_scale)
    written = (slot_mapping >= 0) & (slot_mapping < k_cache.shape[0] * k_cache.shape[1])
    (tokens,) = written.nonzero(as_tuple=True)
    _write(k[tokens], v[tokens], k_cache, v_cache, slot_mapping[tokens])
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
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Append for positions and slots that all exist. It never waits, so it can be timed."""
    rest = q_weight, k_weight, cos_sin_cache[positions], k_cache, 1e-6, False, 0.0
    q, k, v = _to_store(qkv, rest, k_cache, k_scale, v_scale)
    _write(k, v, k_cache, v_cache, slot_mapping)
    return q, k_cache, v_cache


def _to_store(
    qkv: Tensor,
    rest: tuple[Any, ...],
    cache: Tensor,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`rest` is the other arguments of `_heads`."""
    q, k, v = _heads(qkv, *rest)
    if not is_quantised(cache, k_scale):
        return q, k, v
    _, k, v = _heads(qkv.to(torch.promote_types(qkv.dtype, torch.float32)), *rest)  # to round once
    return q, quantised(k, k_scale), quantised(v, v_scale)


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
    for cache, rows in ((as_floats(k_cache), k), (as_floats(v_cache), v)):
        cache[page, row] = rows.to(cache.dtype)
