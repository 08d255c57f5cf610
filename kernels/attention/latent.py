"""DeepSeek's latent attention: all heads share one cached row, which is both key and value."""

import torch
from torch import Tensor

from ..common.checks import (
    MAX_HEAD_DIM,
    check_count,
    check_float32,
    check_index,
    check_no_overlap,
    check_tensor,
)
from ..runtime.hardware import hardware_for
from ..runtime.operation import operation
from ..runtime.replay.plan import allocate
from .details.checks import (
    MAX_LATENT_DIM,
    check_capacity,
    check_dimensions,
    check_pages,
    check_queries,
    check_sinks,
    count_sequences,
)
from .details.indices import check_latent_indices
from .details.launch import launch_attention
from .details.shapes import Problem

_LEAST_SHARED_BYTES = 99 * 1024  # sm_75 has 64 KiB


def _out_and_lse(q: Tensor, value_dim: int = 512, **_: object) -> list[Tensor]:
    return [allocate(q, (*q.shape[:2], value_dim)), allocate(q, q.shape[:2], torch.float32)]


@operation(
    writes=["out"], returns=["out", ""], like=_out_and_lse, check_indices=check_latent_indices
)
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
    """Attention of each sequence's last token, or its last few, over a paged cache of latents.

    Arguments that are not described here are as in `decode_attention`.

    Args:
        q: (B, H, D), or with `query_starts` (tokens, H, D), in bf16 or fp16. D is up to 576.
        cache: (pages in all, page size, D), in the dtype of `q`. A row is a key of every head.
        block_table: (B, pages). With pages of one row it lists chosen keys, with −1 for none.
        scale: Multiplies q·k. It follows from the model's head size, and not from D.
        value_dim: How many of a row's first channels are its value. Up to D, and up to 512.

    Returns:
        `o` as `q` but with `value_dim` channels, and fp32 `lse` without them.

    Example:
        q = torch.randn(1, 16, 576).bfloat16().cuda()
        cache = torch.randn(4, 16, 576).bfloat16().cuda()
        lengths, pages = torch.tensor([20]).cuda(), torch.tensor([[3, 0]]).cuda()
        o, lse = latent_attention(q, cache, lengths, block_table=pages, scale=192**-0.5)
    """
    check_queries(q, "B", "H", "D", most_channels=MAX_LATENT_DIM)
    if q.dtype == torch.float32:
        raise TypeError(f"q: expected bfloat16 or float16, got {q.dtype}")
    hardware = hardware_for("q", q)
    if hardware.nvidia and hardware.shared_bytes < _LEAST_SHARED_BYTES:
        raise ValueError("q: latent attention needs an sm_80 card or a later one")
    tokens, heads, latent_dim = q.shape
    sequences = count_sequences(q, query_starts, max_queries)
    check_dimensions("cache", cache, "pages", "page size", "D")
    check_tensor("cache", cache, (*cache.shape[:2], latent_dim), q.dtype, q.device)
    page_size, capacity = check_pages("cache", cache, block_table, sequences, q.device)
    check_capacity("block_table", sequences, capacity)
    check_index("seq_lens", seq_lens, (sequences,), q.device)
    scale = check_float32("scale", scale)
    value_dim = check_count("value_dim", value_dim, most=min(latent_dim, MAX_HEAD_DIM))
    check_sinks(sinks, q)
    if out is None:
        out = allocate(q, (tokens, heads, value_dim))
    else:
        check_tensor("out", out, (tokens, heads, value_dim), q.dtype, q.device)
        inputs = {"q": q, "cache": cache, "seq_lens": seq_lens, "block_table": block_table}
        check_no_overlap({"out": out}, inputs | {"sinks": sinks, "query_starts": query_starts})

    problem = Problem(
        sequences,
        heads,
        kv_heads=1,
        queries=int(max_queries),
        head_dim=value_dim,
        itemsize=q.element_size(),
        most_keys=capacity,
        lengths_vary=True,
        causal=query_starts is not None,
        page_size=page_size,
        ragged=query_starts is not None,
        latent_dim=latent_dim,
    )
    lse = allocate(q, (tokens, heads), torch.float32)
    launch_attention(
        problem,
        hardware,
        q if problem.ragged else q.unsqueeze(2),
        cache.unsqueeze(1),
        None,
        out if problem.ragged else out.unsqueeze(2),
        lse,
        capacity=capacity,
        scale=scale,
        window=0,
        lengths=seq_lens,
        table=block_table,
        sinks=sinks,
        starts=query_starts,
    )
    return out, lse
