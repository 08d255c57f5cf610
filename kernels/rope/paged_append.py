"""Split, QK norm, RoPE and a paged cache write for serving, in one launch."""

import torch
from torch import Tensor

from ..common.checks import (
    check_eps,
    check_flag,
    check_float32,
    check_float_dtype,
    check_index,
    check_is_tensor,
    check_no_overlap,
)
from ..common.fp8 import FP8_DTYPES, check_scale
from ..runtime.hardware import hardware_for
from ..runtime.operation import operation
from ..runtime.replay.plan import allocate
from .details.checks import check_weights
from .details.head_launch import Heads, norm_rope_heads
from .details.indices import check_slots_and_positions
from .details.packed_checks import check_packed_tokens, check_paged_caches, check_position_table


def _like_q(qkv: Tensor, k_cache: Tensor, **_: object) -> list[Tensor]:
    kv_heads, head_dim = k_cache.shape[-2:]
    return [allocate(qkv, (qkv.shape[0], qkv.shape[-1] // head_dim - 2 * kv_heads, head_dim))]


@operation(
    writes=["k_cache", "v_cache"],
    returns=[""],
    like=_like_q,
    check_indices=check_slots_and_positions,
)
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
    """Treat packed Q and K as `qk_norm_rope` does, and write K and V to paged caches.

    Args:
        qkv: (tokens, (Hq + 2·Hkv)·D) in bf16, fp16 or fp32: Q, then K, then V.
        q_weight: (D,), in the dtype of `qkv` or in fp32. `None` skips Q's norm.
        k_weight: Likewise.
        cos_sin_cache: (positions in all, R), in the dtype of `qkv` or in fp32. A row has R/2
            cosines and then R/2 sines. The first R ≤ D channels turn.
        positions: int32 or int64 (tokens,). One outside the table zeroes the channels that turn.
        k_cache: (pages, page size, Hkv, D), with D even. In the dtype of `qkv`, or in FP8:
            float8_e4m3fn, or uint8 holding its bits.
        v_cache: As `k_cache`.
        slot_mapping: int32 or int64 (tokens,): page · page size + row. A slot outside the caches,
            such as −1, writes nothing. It may be shorter than `qkv`, whose other tokens do not.
        eps: Added to the mean square.
        interleaved: Whether channel 2i turns with 2i + 1. If not, i turns with i + R/2.
        weight_offset: Added to the weights.
        k_scale: For an FP8 cache, which gets K divided by it. fp32, on the device, with one value
            or one for each KV head. `None` is 1.
        v_scale: Likewise.

    Returns:
        Q, (tokens, Hq, D).

    Example:
        qkv, angles = torch.randn(3, 12 * 64).bfloat16().cuda(), torch.randn(100, 32).cuda()
        table, places = torch.cat([angles.cos(), angles.sin()], 1), torch.arange(3).cuda()
        k_cache, v_cache = qkv.new_zeros(2, 10, 16, 2, 64)
        q = qkv_norm_rope_append(qkv, None, None, table, places, k_cache, v_cache, places)
    """
    check_is_tensor("qkv", qkv)
    check_float_dtype("qkv", qkv.dtype)
    hardware = hardware_for("qkv", qkv)
    kv_heads, head_dim = check_paged_caches(k_cache, v_cache, qkv)
    q_heads = check_packed_tokens(qkv, kv_heads, head_dim)
    weights = check_weights({"q_weight": q_weight, "k_weight": k_weight}, head_dim, qkv)
    check_position_table(cos_sin_cache, head_dim, qkv)
    indices = {"positions": positions, "slot_mapping": slot_mapping}
    check_index("positions", positions, (len(qkv),), qkv.device)
    check_index("slot_mapping", slot_mapping, None, qkv.device)
    if slot_mapping.ndim != 1 or len(slot_mapping) > len(qkv):
        raise ValueError(
            f"slot_mapping: expected shape ({len(qkv)},) or less, got {tuple(slot_mapping.shape)}"
        )
    given_scales = {"k_scale": k_scale, "v_scale": v_scale}
    scales = [check_scale(name, scale, k_cache) for name, scale in given_scales.items()]
    check_no_overlap(
        {"k_cache": k_cache, "v_cache": v_cache},
        {"qkv": qkv, "cos_sin_cache": cos_sin_cache, **weights, **indices, **given_scales},
    )

    [q_out] = _like_q(qkv, k_cache)
    heads = qkv.unflatten(1, (q_heads + 2 * kv_heads, head_dim))
    q, k, v = heads.split_with_sizes([q_heads, kv_heads, kv_heads], dim=1)
    if k_cache.dtype in FP8_DTYPES:
        k_cache, v_cache = k_cache.view(torch.uint8), v_cache.view(torch.uint8)
    pairs = cos_sin_cache.shape[1] // 2
    norm_rope_heads(
        hardware,
        Heads(q, q_out, q_weight),
        Heads(k, k_cache, k_weight, scales[0]),
        Heads(v, v_cache, None, scales[1]),
        cos_sin_cache[:, :pairs],
        cos_sin_cache[:, pairs:],
        interleaved=check_flag("interleaved", interleaved),
        eps=check_eps("eps", eps),
        weight_offset=check_float32("weight_offset", weight_offset),
        positions=positions,
        slots=slot_mapping,
    )
    return q_out
