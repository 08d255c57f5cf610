"""Decode attention: a few queries of each sequence over its cached keys."""

import math

import torch
from torch import Tensor

from ..common.checks import (
    check_count,
    check_flag,
    check_float32,
    check_index,
    check_is_tensor,
    check_no_overlap,
    check_tensor,
)
from ..common.fp8 import FP8_DTYPES, check_scale
from ..runtime.hardware import hardware_for
from ..runtime.operation import operation
from ..runtime.replay.plan import allocate
from .details.checks import (
    as_pairs,
    check_caches,
    check_capacity,
    check_dimensions,
    check_kv_heads,
    check_queries,
    check_sinks,
    check_values,
    check_window,
    count_sequences,
)
from .details.indices import check_indices
from .details.launch import launch_attention
from .details.shapes import Problem

_VECTOR_BYTES = 16


def _out_and_lse(q: Tensor, **_: object) -> list[Tensor]:
    return [allocate(q, q.shape), allocate(q, q.shape[:-1], torch.float32)]


@operation(returns=["", ""], like=_out_and_lse)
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
    """Attention of the last T positions over N keys. Query t stands at p = N − T + t.

    Args:
        q: (B, H, T, D), with T from 1 to 16 and D up to 512.
        k: (B, Hkv, N, D). H is a multiple of Hkv.
        v: (B, Hkv, D, N), dense or a transposed view.
        scale: Multiplies q·k.
        n_comp: The first so many keys are compressed history, and always visible.
        swa_len: If above 0, a later key j is hidden when j ≤ p − swa_len.
        is_causal: If true, a later key j is hidden when j > p.
        sink_bias: fp32 (H,) or (B, H), added to the scaled scores of the keys from `n_comp` on.

    Returns:
        `o` as `q`, and fp32 `lse` (B, H, T), the natural logarithm of the softmax's denominator.

    Example:
        q = torch.randn(1, 8, 1, 64).bfloat16().cuda()
        k, v = torch.randn(2, 1, 2, 100, 64).bfloat16().cuda()
        o, lse = fmha_multihead_decode_raw(q, k, v.mT, 64**-0.5, 0, 0, True, None)
    """
    check_queries(q, "B", "H", "T", "D")
    hardware = hardware_for("q", q)
    sequences, heads, queries, head_dim = q.shape
    check_dimensions("k", k, "B", "Hkv", "N", "D")
    _, kv_heads, keys, _ = k.shape
    check_tensor("k", k, (sequences, kv_heads, keys, head_dim), q.dtype, q.device)
    check_kv_heads("k", kv_heads, heads)
    check_capacity("k", sequences, keys)
    keys_innermost = check_values(v, k)
    scale = check_float32("scale", scale)
    n_comp = check_count("n_comp", n_comp, least=0, most=keys)
    window = check_window("swa_len", swa_len, keys)
    is_causal = check_flag("is_causal", is_causal)
    if sink_bias is not None:
        check_is_tensor("sink_bias", sink_bias)
        shape = (heads,) if sink_bias.dim() < 2 else (sequences, heads)
        check_tensor("sink_bias", sink_bias, shape, torch.float32, q.device)

    skipped = max(keys - (queries - 1) - window - n_comp, 0) if window else 0
    granule = _VECTOR_BYTES // q.element_size()
    aligned = math.gcd(keys, skipped, n_comp if skipped else 0) % granule == 0
    problem = Problem(
        sequences,
        heads,
        kv_heads,
        queries,
        head_dim,
        q.element_size(),
        most_keys=keys - skipped,
        causal=is_causal and queries > 1,
        keys_innermost=keys_innermost,
        key_granule=granule if keys_innermost and aligned else 1,
    )
    out, lse = _out_and_lse(q)
    launch_attention(
        problem,
        hardware,
        q,
        k,
        v if keys_innermost else v.transpose(2, 3),
        out,
        lse,
        capacity=keys,
        scale=scale,
        window=window,
        prefix=n_comp,
        bias=sink_bias,
    )
    return out, lse


@operation(writes=["out"], returns=["out", ""], like=_out_and_lse, check_indices=check_indices)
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
    """Attention of each sequence's last token, or its last few, over a dense or paged cache.

    Lengths, tables and starts are int32 or int64. They and the scales are read on the device.

    Args:
        q: (B, H, D), or with `query_starts` (tokens, H, D). D is up to 512.
        k_cache: (B, N, Hkv, D), or with a block table (pages in all, page size, Hkv, D). In the
            dtype of `q`, or in FP8: float8_e4m3fn, or uint8 holding its bits.
        v_cache: As `k_cache`.
        seq_lens: (B,), with the queries' own keys. A length is clamped to the room that there is.
        block_table: (B, pages). Keys on a page that the cache lacks, such as −1, are hidden.
        scale: Multiplies q·k. The default is 1/√D.
        window: If above 0, a query sees only the last so many keys up to its own.
        softcap: If c is above 0, a scaled score x becomes c·tanh(x/c).
        sinks: (H,), in fp32 or the dtype of `q`. One more logit in the denominator, with no value.
        out: Where to write `o`.
        k_scale: What an FP8 cache's values are multiplied by. fp32, with one value or one for each
            KV head. `None` is 1.
        v_scale: Likewise.
        query_starts: (B + 1,). Sequence b has the tokens from its entry up to the next. Of its T
            queries, query t stands at length − T + t. Other tokens get o = 0 and lse = −inf.
        max_queries: The most that T may be, up to 64. Queries beyond it get NaN.
        first_keys: (B,). Keys before it are hidden, as left padding is.

    Returns:
        `o` as `q`, and fp32 `lse` without its last dimension: the natural logarithm of the
        softmax's denominator.

    Example:
        q = torch.randn(2, 8, 64).bfloat16().cuda()
        k_cache, v_cache = torch.randn(2, 2, 100, 2, 64).bfloat16().cuda()
        o, lse = decode_attention(q, k_cache, v_cache, torch.tensor([100, 7]).cuda())
    """
    check_queries(q, "B", "H", "D")
    hardware = hardware_for("q", q)
    _, heads, head_dim = q.shape
    sequences = count_sequences(q, query_starts, max_queries)
    page_size, capacity = check_caches(q, k_cache, v_cache, block_table, sequences)
    k_rows, v_rows = (
        check_scale("k_scale", k_scale, k_cache),
        check_scale("v_scale", v_scale, v_cache),
    )
    check_index("seq_lens", seq_lens, (sequences,), q.device)
    if first_keys is not None:
        check_index("first_keys", first_keys, (sequences,), q.device)
    scale = head_dim**-0.5 if scale is None else check_float32("scale", scale)
    window = 0 if window is None else check_window("window", window, capacity)
    softcap = check_float32("softcap", softcap)
    if softcap < 0:
        raise ValueError(f"softcap: expected at least 0, got {softcap}")
    check_sinks(sinks, q)
    if out is None:
        out = allocate(q, q.shape)
    else:
        check_tensor("out", out, q.shape, q.dtype, q.device)
        inputs = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "seq_lens": seq_lens}
        optional = {"block_table": block_table, "sinks": sinks, "first_keys": first_keys}
        optional |= {"k_scale": k_scale, "v_scale": v_scale, "query_starts": query_starts}
        check_no_overlap({"out": out}, inputs | optional)

    problem = Problem(
        sequences,
        heads,
        k_cache.shape[2],
        queries=int(max_queries),
        head_dim=head_dim,
        itemsize=q.element_size(),
        most_keys=min(window + max_queries - 1 if window else capacity, capacity),
        lengths_vary=True,
        causal=query_starts is not None,
        starts_anywhere=window > 0 or first_keys is not None,
        page_size=page_size,
        ragged=query_starts is not None,
        fp8=k_cache.dtype in FP8_DTYPES,
    )
    if problem.fp8:
        k_cache, v_cache = as_pairs("k_cache", k_cache), as_pairs("v_cache", v_cache)
    lse = allocate(q, q.shape[:2], torch.float32)
    launch_attention(
        problem,
        hardware,
        q if problem.ragged else q.unsqueeze(2),
        k_cache.transpose(1, 2),
        v_cache.transpose(1, 2),
        out if problem.ragged else out.unsqueeze(2),
        lse,
        capacity=capacity,
        scale=scale,
        window=window,
        softcap=softcap,
        lengths=seq_lens,
        table=block_table,
        sinks=sinks,
        first_keys=first_keys,
        starts=query_starts,
        k_scale=k_rows,
        v_scale=v_rows,
    )
    return out, lse
