"""Argument checks for the RoPE operations that take packed QKV."""

import torch
from torch import Tensor

from ...common.checks import (
    MAX_HEAD_DIM,
    MAX_HEADS,
    MAX_ROWS,
    check_count,
    check_heads_in_all,
    check_is_tensor,
    check_tensor,
)
from ...common.fp8 import cache_dtype
from .checks import table_dtype

MAX_LENGTH = 2**31 - 1  # of a table or a cache
MAX_WIDTH = 16384  # a token's Q has to fit in one program's registers


def check_token_width(heads: int, head_dim: int) -> tuple[int, int]:
    heads, head_dim = check_count("heads", heads, most=MAX_HEADS), check_head_dim(head_dim)
    if heads * head_dim > MAX_WIDTH:
        raise ValueError(
            f"heads: expected heads·head_dim of at most {MAX_WIDTH}, got {heads}·{head_dim}"
        )
    return heads, head_dim


def check_frequency_tables(
    tables: dict[str, Tensor], rope_seq_len: int | None, head_dim: int, packed: Tensor
) -> int:
    """Give `rope_seq_len`, or its default, if the tables reach that far."""
    if rope_seq_len is None:
        rope_seq_len = packed.shape[1]
    rows = check_count("rope_seq_len", rope_seq_len, least=0, most=MAX_LENGTH)
    for name, table in tables.items():
        check_table(name, table, rows, head_dim // 2, torch.float32, packed.device)
    return rows


def check_paged_caches(k_cache: Tensor, v_cache: Tensor, qkv: Tensor) -> tuple[int, int]:
    """Give Hkv and D."""
    check_tensor("k_cache", k_cache, None, cache_dtype(k_cache, qkv.dtype), qkv.device)
    if (
        k_cache.ndim != 4
        or not 0 < k_cache.shape[1] <= MAX_ROWS // max(len(k_cache), 1)
        or not 0 < k_cache.shape[2] <= MAX_HEADS
        or k_cache.shape[3] not in range(2, MAX_HEAD_DIM + 1, 2)
    ):
        raise ValueError(
            "k_cache: expected shape (pages, page size, Hkv, D) with a page size of at least 1, "
            f"at most 2³⁰ slots, 1 to {MAX_HEADS} heads and an even D from 2 to {MAX_HEAD_DIM}, "
            f"got {tuple(k_cache.shape)}"
        )
    check_tensor("v_cache", v_cache, k_cache.shape, k_cache.dtype, qkv.device)
    return k_cache.shape[2], k_cache.shape[3]


def check_packed_tokens(qkv: Tensor, kv_heads: int, head_dim: int) -> int:
    """Give Hq."""
    check_tensor("qkv", qkv, None, qkv.dtype, qkv.device)
    heads, rest = divmod(qkv.shape[1], head_dim) if qkv.ndim == 2 else (0, 0)
    if rest or not 0 < heads - 2 * kv_heads <= MAX_HEADS:
        raise ValueError(
            f"qkv: expected shape (tokens, (Hq + 2·{kv_heads})·{head_dim}), as k_cache has "
            f"{kv_heads} heads of {head_dim}, with Hq from 1 to {MAX_HEADS}, got {tuple(qkv.shape)}"
        )
    check_heads_in_all("qkv", len(qkv) * heads)
    return heads - 2 * kv_heads


def check_position_table(table: Tensor, head_dim: int, qkv: Tensor) -> None:
    name = "cos_sin_cache"
    check_tensor(name, table, None, table_dtype(name, table, qkv.dtype), qkv.device)
    if (
        table.ndim != 2
        or len(table) > MAX_LENGTH
        or table.shape[1] not in range(0, head_dim + 1, 2)
    ):
        raise ValueError(
            f"{name}: expected shape (positions, R) with fewer than 2³¹ positions and an even R of "
            f"at most {head_dim}, got {tuple(table.shape)}"
        )


def check_dense_caches(
    caches: dict[str, Tensor | None],
    max_seq_len: int | None,
    offset: int,
    packed: Tensor,
    row_shape: tuple[int, int],
) -> int:
    """Give the caches' length. The given caches and `max_seq_len` must agree on it."""
    batch, length, _ = packed.shape
    rows, source = None, "max_seq_len"
    if max_seq_len is not None:
        rows = check_count("max_seq_len", max_seq_len, least=0, most=MAX_LENGTH)
    for name, cache in caches.items():
        if cache is None:
            continue
        check_tensor(name, cache, None, packed.dtype, packed.device)
        if rows is None and cache.ndim == 4:
            rows, source = cache.shape[1], name
        if cache.shape != (batch, rows, *row_shape):
            along = "max_seq_len" if rows is None else rows
            origin = "" if rows is None or source == name else f", as long as {source}"
            raise ValueError(
                f"{name}: expected shape ({batch}, {along}, {row_shape[0]}, {row_shape[1]})"
                f"{origin}, got {tuple(cache.shape)}"
            )
    if rows is not None and offset + length > rows:
        raise ValueError(
            f"cache_offset: expected {length} tokens to fit in the {rows} rows of {source}, "
            f"got an offset of {offset}"
        )
    return offset + length if rows is None else rows


def check_head_dim(value: int) -> int:
    head_dim = check_count("head_dim", value, least=2, most=MAX_HEAD_DIM)
    if head_dim % 2:
        raise ValueError(f"head_dim: expected an even size, got {head_dim}")
    return head_dim


def check_packed(
    name: str, packed: Tensor, heads: int, head_dim: int, like: Tensor | None = None
) -> None:
    """Require bf16 (B, L, heads·head_dim), with the batch size and device of `like`."""
    check_is_tensor(name, packed)
    check_tensor(name, packed, None, torch.bfloat16, (packed if like is None else like).device)
    other_batch = like is not None and packed.shape[:1] != like.shape[:1]
    if packed.ndim != 3 or packed.shape[2] != heads * head_dim or other_batch:
        raise ValueError(
            f"{name}: expected shape ({'B' if like is None else len(like)}, L, "
            f"{heads * head_dim}), which is {heads} heads of {head_dim}, got {tuple(packed.shape)}"
        )
    check_heads_in_all(name, packed.shape[0] * packed.shape[1] * heads)


def check_table(
    name: str, table: Tensor, rows: int, columns: int, dtype: torch.dtype, device: torch.device
) -> None:
    """Require at least so many rows, and exactly so many columns."""
    check_tensor(name, table, None, dtype, device)
    if table.ndim != 2 or table.shape[0] < rows or table.shape[1] != columns:
        raise ValueError(
            f"{name}: expected shape (at least {rows}, {columns}), got {tuple(table.shape)}"
        )
