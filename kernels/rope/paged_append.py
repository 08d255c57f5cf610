"""Split, QK norm, RoPE and a paged cache write for serving, in one launch."""

import torch
from torch import Tensor

from ..common.checks import (
    check_eps,
    check_flag,
    check_float32,
    check_float_dtype,
    check_is_tensor,
    check_no_overlap,
    check_tensor,
)
from ..runtime.hardware import hardware_for
from ..runtime.operation import operation
from ..runtime.plan import allocate
from .checks import check_weights
from .head_launch import Heads, norm_rope_heads
from .packed_checks import check_packed_tokens, check_paged_caches, check_position_table


def _like_q(qkv: Tensor, k_cache: Tensor, **_: object) -> list[Tensor]:
    kv_heads, head_dim = k_cache.shape[-2:]
    return [allocate(qkv, (qkv.shape[0], qkv.shape[-1] // head_dim - 2 * kv_heads, head_dim))]


@operation(writes=["k_cache", "v_cache"], returns=[""], like=_like_q)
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
    """Treat packed Q and K as `qk_norm_rope` does, and write K and V to paged caches.

    Args:
        qkv: (tokens, (Hq + 2·Hkv)·D) in bf16, fp16 or fp32: Q, then K, then V.
        q_weight: (D,), in the dtype of `qkv` or in fp32. `None` skips Q's norm.
        k_weight: Likewise.
        cos_sin_cache: (positions in all, R), in the dtype of `qkv` or in fp32. A row has R/2
            cosines and then R/2 sines. The first R ≤ D channels turn.
        positions: int32 or int64 (tokens,). One outside the table zeroes the channels that turn.
        k_cache: (pages, page size, Hkv, D), with D even.
        v_cache: As `k_cache`.
        slot_mapping: int32 or int64 (tokens,): page · page size + row. A slot outside the caches,
            such as −1, writes nothing.
        eps: Added to the mean square.
        interleaved: Whether channel 2i turns with 2i + 1. If not, i turns with i + R/2.
        weight_offset: Added to the weights.

    Returns:
        Q, (tokens, Hq, D).
    """
    check_is_tensor("qkv", qkv)
    check_float_dtype("qkv", qkv.dtype)
    hardware = hardware_for("qkv", qkv)
    kv_heads, head_dim = check_paged_caches(k_cache, v_cache, qkv)
    q_heads = check_packed_tokens(qkv, kv_heads, head_dim)
    weights = check_weights({"q_weight": q_weight, "k_weight": k_weight}, head_dim, qkv)
    check_position_table(cos_sin_cache, head_dim, qkv)
    indices = {"positions": positions, "slot_mapping": slot_mapping}
    for name, index in indices.items():
        check_is_tensor(name, index)
        if index.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{name}: expected torch.int32 or torch.int64, got {index.dtype}")
        check_tensor(name, index, (len(qkv),), index.dtype, qkv.device)
    check_no_overlap(
        {"k_cache": k_cache, "v_cache": v_cache},
        {"qkv": qkv, "cos_sin_cache": cos_sin_cache, **weights, **indices},
    )

    [q_out] = _like_q(qkv, k_cache)
    heads = qkv.unflatten(1, (q_heads + 2 * kv_heads, head_dim))
    q, k, v = heads.split_with_sizes([q_heads, kv_heads, kv_heads], dim=1)
    pairs = cos_sin_cache.shape[1] // 2
    norm_rope_heads(
        hardware,
        Heads(q, q_out, q_weight),
        Heads(k, k_cache, k_weight),
        Heads(v, v_cache),
        cos_sin_cache[:, :pairs],
        cos_sin_cache[:, pairs:],
        interleaved=check_flag("interleaved", interleaved),
        eps=check_eps("eps", eps),
        weight_offset=check_float32("weight_offset", weight_offset),
        positions=positions,
        slots=slot_mapping,
    )
    return q_out
