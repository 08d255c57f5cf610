"""Decode attention. Like PyTorch's plain attention, it computes in fp32 and rounds once."""

import math

import torch
from torch import Tensor


def fmha_multihead_decode_raw(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    n_comp: int,
    swa_len: int,
    is_causal: bool,
    sink_bias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    queries, keys = q.shape[2], k.shape[2]
    key = torch.arange(keys, device=q.device)
    position = keys - queries + torch.arange(queries, device=q.device)[:, None]
    hidden = torch.zeros(queries, keys, dtype=torch.bool, device=q.device)
    if is_causal:
        hidden |= key > position
    if swa_len > 0:
        hidden |= position - key >= swa_len
    hidden &= key >= n_comp

    scores = _scores(q, k) * scale
    if sink_bias is not None:
        scores = scores + torch.where(key >= n_comp, sink_bias[..., None, None], 0)
    o, lse = _attend(scores, v.transpose(2, 3), hidden[None, None], sinks=None)
    return o.to(q.dtype), lse


def decode_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    seq_lens: Tensor,
    *,
    block_table: Tensor | None = None,
    scale: float | None = None,
    window: int = 0,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    k, v = k_cache, v_cache
    if block_table is not None:
        pages = block_table.clamp(0, len(k_cache) - 1)
        k, v = k_cache[pages].flatten(1, 2), v_cache[pages].flatten(1, 2)
    key = torch.arange(k.shape[1], device=q.device)
    lengths = seq_lens.clamp(0, k.shape[1])[:, None]
    hidden = key >= lengths
    if window > 0:
        hidden |= lengths - key > window
    if block_table is not None:
        hidden |= (pages != block_table).repeat_interleave(k_cache.shape[1], dim=1)

    scores = _scores(q[:, :, None], k.transpose(1, 2))
    scores = scores * (q.shape[2] ** -0.5 if scale is None else scale)
    if softcap > 0:
        scores = softcap * torch.tanh(scores / softcap)
    o, lse = _attend(scores, v.transpose(1, 2), hidden[:, None, None], sinks)
    o = o[:, :, 0].to(q.dtype)
    return o if out is None else out.copy_(o), lse[:, :, 0]


def _scores(q: Tensor, k: Tensor) -> Tensor:
    """(B, H, T, N) from (B, H, T, D) and (B, Hkv, N, D)."""
    wide = torch.promote_types(q.dtype, torch.float32)
    scores = _by_kv_head(q.to(wide), k.shape[1]) @ k.to(wide).transpose(2, 3)
    return scores.view(*q.shape[:3], k.shape[2])


def _attend(
    scores: Tensor, v: Tensor, hidden: Tensor, sinks: Tensor | None
) -> tuple[Tensor, Tensor]:
    """`v` is (B, Hkv, N, D), and `hidden` broadcasts to `scores`."""
    sink = scores.new_full((*scores.shape[:3], 1), -math.inf)
    if sinks is not None:
        sink = sinks[:, None, None].expand_as(sink)
    logits = torch.cat([scores.masked_fill(hidden, -math.inf), sink], dim=3)
    lse = logits.logsumexp(dim=3)
    weights = logits.softmax(dim=3)[..., :-1].masked_fill(lse.isinf()[..., None], 0)
    # A key that no query sees may hold anything, and 0 times NaN is NaN.
    v = v.to(scores.dtype).masked_fill(hidden.all(dim=2)[..., None], 0)
    o = _by_kv_head(weights, v.shape[1]) @ v
    return o.view(*scores.shape[:3], v.shape[3]), lse


def _by_kv_head(tensor: Tensor, kv_heads: int) -> Tensor:
    """Put the rows of all heads that share a KV head together, so that K and V need no repeat."""
    batch, heads, queries, size = tensor.shape
    return tensor.reshape(batch, kv_heads, heads // kv_heads * queries, size)
