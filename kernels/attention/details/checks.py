"""Argument checks for decode attention."""

import torch
from torch import Tensor

from ...common.checks import (
    MAX_HEAD_DIM,
    MAX_HEADS,
    check_count,
    check_float_dtype,
    check_heads_in_all,
    check_index,
    check_is_tensor,
    check_like,
    check_tensor,
)
from ...common.fp8 import cache_dtype

MAX_QUERIES = 16
MAX_RAGGED_QUERIES = 64
MAX_LATENT_DIM = 576
# Keys and tiles of keys are numbered in int32.
MAX_KEYS = 2**30
MAX_KEYS_IN_ALL = 2**34


def check_dimensions(name: str, tensor: Tensor, *axes: str) -> None:
    check_is_tensor(name, tensor)
    if tensor.dim() != len(axes):
        raise ValueError(f"{name}: expected shape ({', '.join(axes)}), got {tuple(tensor.shape)}")


def check_queries(q: Tensor, *axes: str, most_channels: int = MAX_HEAD_DIM) -> None:
    check_dimensions("q", q, *axes)
    check_float_dtype("q", q.dtype)
    check_tensor("q", q, None, q.dtype, q.device)
    for axis, most in (("H", MAX_HEADS), ("T", MAX_QUERIES), ("D", most_channels)):
        if axis in axes and not 1 <= q.shape[axes.index(axis)] <= most:
            raise ValueError(f"q: expected {axis} from 1 to {most}, got shape {tuple(q.shape)}")
    check_heads_in_all("q", q.numel() // q.shape[-1])


def check_kv_heads(name: str, kv_heads: int, heads: int) -> None:
    if kv_heads == 0 or heads % kv_heads:
        raise ValueError(
            f"{name}: expected a count of KV heads that divides the {heads} heads of q, "
            f"got {kv_heads}"
        )


def check_capacity(name: str, sequences: int, keys: int) -> None:
    if keys > MAX_KEYS or sequences * keys > MAX_KEYS_IN_ALL:
        raise ValueError(
            f"{name}: expected room for at most 2³⁰ keys in a sequence and 2³⁴ in the batch, "
            f"got {sequences} sequences of {keys}"
        )


def check_window(name: str, value: int, capacity: int) -> int:
    """A window beyond every key hides none, so "no limit" may be written as any large number."""
    return min(check_count(name, value, least=0, most=2**63 - 1), capacity + MAX_QUERIES)


def check_values(v: Tensor, k: Tensor) -> bool:
    """Check V as (B, Hkv, D, N), and say whether its keys are innermost."""
    sequences, kv_heads, keys, head_dim = k.shape
    check_like("v", v, (sequences, kv_heads, head_dim, keys), k.dtype, k.device)
    if v.stride(2) == 1 or head_dim == 1 or v.numel() == 0:
        return False
    if v.stride(3) != 1 and keys > 1:
        raise ValueError(
            f"v: expected one of its last two dimensions dense (stride 1), got strides {v.stride()}"
        )
    return True


def check_pages(
    name: str, cache: Tensor, table: Tensor, sequences: int, device: torch.device
) -> tuple[int, int]:
    """Give the page size, and how many keys a sequence has room for."""
    check_dimensions("block_table", table, "B", "pages")
    check_index("block_table", table, (sequences, table.shape[1]), device)
    check_count(f"{name}'s pages", cache.shape[0], least=0, most=2**31 - 1)
    page_size = check_count(f"{name}'s page size", cache.shape[1], most=2**30)
    return page_size, table.shape[1] * page_size


def check_sinks(sinks: Tensor | None, q: Tensor) -> None:
    if sinks is not None:
        check_is_tensor("sinks", sinks)
        dtype = q.dtype if sinks.dtype == q.dtype else torch.float32
        check_tensor("sinks", sinks, (q.shape[1],), dtype, q.device)


def check_caches(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor | None, sequences: int
) -> tuple[int, int]:
    """Give the page size, which is 0 without a table, and how many keys a sequence has room for."""
    if table is None:
        check_dimensions("k_cache", k_cache, "B", "N", "Hkv", "D")
        pages, page_size, capacity = sequences, 0, k_cache.shape[1]
    else:
        check_dimensions("k_cache", k_cache, "pages", "page size", "Hkv", "D")
        pages = len(k_cache)
        page_size, capacity = check_pages("k_cache", k_cache, table, sequences, q.device)
    shape = pages, *k_cache.shape[1:3], q.shape[-1]
    for name, cache in (("k_cache", k_cache), ("v_cache", v_cache)):
        check_tensor(name, cache, shape, cache_dtype(k_cache, q.dtype), q.device)
    check_kv_heads("k_cache", k_cache.shape[2], q.shape[1])
    check_capacity("k_cache" if table is None else "block_table", sequences, capacity)
    return page_size, capacity


def as_pairs(name: str, cache: Tensor) -> Tensor:
    """An FP8 cache as int16."""
    steps = [
        step * (size > 1) for size, step in zip(cache.shape[:-1], cache.stride(), strict=False)
    ]
    if any(count % 2 for count in (cache.shape[-1], cache.storage_offset(), *steps)):
        raise ValueError(
            f"{name}: expected an even D, even strides and an even offset in FP8, got shape "
            f"{tuple(cache.shape)}, strides {cache.stride()} and offset {cache.storage_offset()}"
        )
    return cache.as_strided(cache.shape, (*steps, 1)).view(torch.int16)


def count_sequences(q: Tensor, starts: Tensor | None, max_queries: int) -> int:
    check_count("max_queries", max_queries, most=MAX_RAGGED_QUERIES)
    if starts is None:
        if max_queries > 1:
            raise ValueError(f"max_queries: expected 1 without query_starts, got {max_queries}")
        return len(q)
    check_index("query_starts", starts, None, q.device)
    if starts.ndim != 1 or len(starts) == 0:
        raise ValueError(f"query_starts: expected shape (B + 1,), got {tuple(starts.shape)}")
    check_heads_in_all("query_starts", (len(starts) - 1) * max_queries * q.shape[1])
    return len(starts) - 1
