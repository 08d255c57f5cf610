"""Decode attention. Like PyTorch's plain attention, it computes in fp32 and rounds once."""

import math

import torch
from torch import Tensor

from ._fp8 import dequantised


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
    window: int | None = 0,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    query_starts: Tensor | None = None,
    max_queries: int = 1,
    first_keys: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    wide = torch.promote_types(q.dtype, torch.float32)
    k, v = dequantised(k_cache, k_scale, wide), dequantised(v_cache, v_scale, wide)
    if block_table is not None:
        pages = block_table.clamp(0, len(k_cache) - 1)
        k, v = k[pages].flatten(1, 2), v[pages].flatten(1, 2)
    lengths = seq_lens.clamp(0, k.shape[1])[:, None]
    if query_starts is None:
        queries, position = q[:, :, None], lengths - 1
    else:
        starts, t = query_starts.clamp(0, len(q)), torch.arange(max_queries, device=q.device)
        counts = starts.diff()[:, None]
        # A query that does not exist is a spare row of `q`, and stands before every key.
        tokens = torch.where(t < counts, starts[:-1, None] + t, len(q))
        queries = torch.cat([q, q.new_zeros(1, *q.shape[1:])])[tokens].transpose(1, 2)
        position = torch.where(t < counts, lengths - counts + t, -1)

    key = torch.arange(k.shape[1], device=q.device)
    hidden = key > position[..., None]
    if window:
        hidden |= position[..., None] - key >= min(window, k.shape[1])
    if first_keys is not None:
        hidden |= key < first_keys[:, None, None]
    if block_table is not None:
        hidden |= (pages != block_table).repeat_interleave(k_cache.shape[1], dim=1)[:, None]

    scores = _scores(queries, k.transpose(1, 2))
    scores = scores * (q.shape[2] ** -0.5 if scale is None else scale)
    if softcap > 0:
        scores = softcap * torch.tanh(scores / softcap)
    sinks = None if sinks is None else sinks.to(wide)
    o, lse = _attend(scores, v.transpose(1, 2), hidden[:, None], sinks)
    if query_starts is None:
        o, lse = o[:, :, 0], lse[:, :, 0]
    else:
        o, lse = (
            _packed(o, tokens, starts, len(q), 0),
            _packed(lse, tokens, starts, len(q), -math.inf),
        )
    o = o.to(q.dtype)
    return o if out is None else out.copy_(o), lse


def latent_attention(
    q: Tensor,
    cache: Tensor,
    seq_lens: Tensor,
    *,
    block_table: Tensor,
    scale: float,
    value_dim: int = 512,
    sinks: Tensor | None = None,
    query_starts: Tensor | None = None,
    max_queries: int = 1,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    return decode_attention(
        q,
        cache[:, :, None],
        cache[:, :, None, :value_dim],
        seq_lens,
        block_table=block_table,
        scale=scale,
        sinks=sinks,
        out=out,
        query_starts=query_starts,
        max_queries=max_queries,
    )


def _packed(results: Tensor, tokens: Tensor, starts: Tensor, count: int, padding: float) -> Tensor:
    """Pack (B, H, T, ...) as (tokens, H, ...). A query past `max_queries` has no result."""
    token = torch.arange(count + 1, device=results.device)
    is_padding = (token < starts[0]) | (token >= starts[-1])
    packed = results.new_full((count + 1, results.shape[1], *results.shape[3:]), math.nan)
    packed = packed.masked_fill(is_padding.view(-1, *[1] * (packed.ndim - 1)), padding)
    return packed.index_put((tokens,), results.transpose(1, 2))[:count]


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
