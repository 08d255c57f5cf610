"""Splitting packed QKV, with Q and K rotated, and K and V written to a cache."""

from torch import Tensor

from ..common.checks import MAX_HEADS, check_count, check_no_overlap
from ..runtime.hardware import hardware_for
from ..runtime.operation import operation
from ..runtime.replay.plan import allocate
from .details.checks import output_for, table_dtype
from .details.head_launch import Heads, norm_rope_heads
from .details.packed_checks import (
    MAX_LENGTH,
    check_dense_caches,
    check_head_dim,
    check_packed,
    check_table,
)


def _like_results(
    packed_qkv: Tensor,
    q_heads: int,
    kv_heads: int,
    head_dim: int,
    cache_offset: int,
    k_cache: Tensor | None,
    v_cache: Tensor | None,
    max_seq_len: int | None,
    **_: object,
) -> list[Tensor]:
    batch, length, _width = packed_qkv.shape
    given = [cache.shape[1] for cache in (k_cache, v_cache) if cache is not None]
    rows = given[0] if given else cache_offset + length if max_seq_len is None else max_seq_len
    sizes = [(length, q_heads), (rows, kv_heads), (rows, kv_heads)]
    return [packed_qkv.new_empty((batch, *size, head_dim)) for size in sizes]


_OUTPUTS = ["q_out", "k_cache", "v_cache"]


@operation(writes=_OUTPUTS, returns=_OUTPUTS, like=_like_results)
def qkv_split_rope_kvcache_bf16(
    packed_qkv: Tensor,
    rope: Tensor,
    q_heads: int,
    kv_heads: int,
    head_dim: int,
    cache_offset: int,
    q_out: Tensor | None = None,
    k_cache: Tensor | None = None,
    v_cache: Tensor | None = None,
    max_seq_len: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Split packed QKV, rotate adjacent pairs of Q and K, and write K and V to their caches.

    Args:
        packed_qkv: bf16 (B, L, (q_heads + 2·kv_heads)·head_dim): Q, then K, then V.
        rope: bf16 or fp32 (at least L, head_dim), with a cosine and a sine in turn along a row.
            Token t uses row t, whatever the offset.
        q_heads: The number of Q heads.
        kv_heads: The number of K heads, and of V heads.
        head_dim: An even size.
        cache_offset: The cache row of the first token. Rows outside the write stay as they are.
        q_out: Receives Q, (B, L, q_heads, head_dim). It is allocated if `None`.
        k_cache: (B, max_seq_len, kv_heads, head_dim). If `None`, one is allocated, with zeros
            outside the write.
        v_cache: Likewise.
        max_seq_len: By default the length of a given cache, or else `cache_offset + L`.

    Returns:
        Q and the two caches, all bf16.

    Example:
        packed, angles = torch.randn(1, 4, 12 * 64).bfloat16().cuda(), torch.randn(4, 32).cuda()
        rope = torch.stack([angles.cos(), angles.sin()], -1).flatten(1)
        q, k_cache, v_cache = qkv_split_rope_kvcache_bf16(packed, rope, 8, 2, 64, cache_offset=0)
    """
    q_heads = check_count("q_heads", q_heads, most=MAX_HEADS)
    kv_heads = check_count("kv_heads", kv_heads, most=MAX_HEADS)
    head_dim = check_head_dim(head_dim)
    check_packed("packed_qkv", packed_qkv, q_heads + 2 * kv_heads, head_dim)
    hardware = hardware_for("packed_qkv", packed_qkv)
    batch, length, _ = packed_qkv.shape
    rope_dtype = table_dtype("rope", rope, packed_qkv.dtype)
    check_table("rope", rope, length, head_dim, rope_dtype, packed_qkv.device)
    offset = check_count("cache_offset", cache_offset, least=0, most=MAX_LENGTH)
    caches = {"k_cache": k_cache, "v_cache": v_cache}
    rows = check_dense_caches(caches, max_seq_len, offset, packed_qkv, (kv_heads, head_dim))

    q_out = output_for("q_out", q_out, (batch, length, q_heads, head_dim), packed_qkv)
    shape = (batch, rows, kv_heads, head_dim)
    k_cache, v_cache = (
        allocate(packed_qkv, shape, zeroed=rows != length) if cache is None else cache
        for cache in caches.values()
    )
    k_out, v_out = (cache.narrow(1, offset, length) for cache in (k_cache, v_cache))
    check_no_overlap(
        {"q_out": q_out, "k_cache": k_out, "v_cache": v_out},
        {"packed_qkv": packed_qkv, "rope": rope},
    )
    heads = packed_qkv.unflatten(2, (q_heads + 2 * kv_heads, head_dim))
    q, k, v = heads.split_with_sizes([q_heads, kv_heads, kv_heads], dim=2)
    parts = Heads(q, q_out), Heads(k, k_out), Heads(v, v_out)
    norm_rope_heads(hardware, *parts, rope, None, interleaved=True)
    return q_out, k_cache, v_cache
