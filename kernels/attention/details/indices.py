"""The checks of lengths, pages and starts that `KERNELGATE_DEBUG=1` turns on."""

from typing import Any

import torch
from torch import Tensor

from ...runtime.debugging import refuse_outside, refuse_where


def check_latent_indices(cache: Tensor, **others: Any) -> None:
    check_indices(k_cache=cache, **others)


def check_indices(
    q: Tensor,
    k_cache: Tensor,
    seq_lens: Tensor,
    block_table: Tensor | None,
    query_starts: Tensor | None,
    max_queries: int,
    first_keys: Tensor | None = None,
    **_: object,
) -> None:
    pages, rows = k_cache.shape[:2]
    room = rows if block_table is None else rows * block_table.shape[1]
    refuse_outside("seq_lens", seq_lens, 0, room)
    if block_table is not None:
        is_read = rows * torch.arange(block_table.shape[1], device=q.device) < seq_lens[:, None]
        refuse_outside("block_table", block_table, -1, pages - 1, is_read)
    if first_keys is not None:
        refuse_outside("first_keys", first_keys, 0, room)
    if query_starts is not None:
        refuse_outside("query_starts", query_starts, 0, len(q))
        counts = query_starts.diff(prepend=query_starts[:1])
        expected = f"0 to {max_queries} more than the one before"
        refuse_where((counts < 0) | (counts > max_queries), "query_starts", query_starts, expected)
