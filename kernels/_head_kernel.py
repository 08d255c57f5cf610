"""The kernel that normalises and rotates each head on its own, and writes K and V to a cache."""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ._head_lanes import (
    channel_step,
    load_angles,
    load_lanes,
    offset_weight,
    rotate_lanes,
    store_lanes,
)
from ._launch import Card, ceil_div, launch, next_power_of_2
from ._norm_rope import reciprocal_root, widen
from ._rows import (
    LENGTH_NAMES,
    HeadTiles,
    batch_and_row,
    length_arguments,
    row_start,
    rows_of,
    tile_origin,
)

# One 16-byte load per thread, or one for each half. On an H100, 2 and 8 warps were within 0.5%.
_WARPS = 4
_THREAD_BYTES = 16
_MOST_TILE_HEADS = 8
# One token is all latency, so it is spread thin: a warp to a head. On an H100, four heads to a warp
# cost 0.06 µs.
_ONE_TOKEN_TILE_HEADS = 4


class Heads(NamedTuple):
    """Q, K or V. Source and target are (B, L, H, D), or lack the first one or two dimensions."""

    source: Tensor
    target: Tensor
    weight: Tensor | None = None  # None skips the norm


@triton.jit
def _transform(
    source, step, target, weight, weight_offset, eps, cos, sin, positions, table_length,
    slots, slot_count, page, token, batch, row, head, inside,
    HEAD_DIM: tl.constexpr, ROTATED: tl.constexpr, BLOCK_D: tl.constexpr, INTERLEAVED: tl.constexpr,
):  # fmt: skip
    """A tile of Q, K or V. V has no tables, and is copied."""
    if positions is not None:
        position = tl.load(positions + token, inside)  # first, as the angles wait for it
    start = row_start(source, (batch, row, head))
    first, second = load_lanes(start, step, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED)
    if cos is not None and positions is None:
        cosine, sine = load_angles(cos, sin, (batch, row), inside, ROTATED, BLOCK_D)
    if weight is not None:
        first_weight, second_weight = load_lanes(
            weight, None, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED
        )
    written = inside
    if slots is not None:
        # Loaded with the rest. Before the branch on Q, K or V, the rest would wait for it.
        row = tl.load(slots + token, inside)
        written &= (row >= 0) & (row < slot_count)
    if positions is not None:
        known = inside & (position >= 0) & (position < table_length)
        cosine, sine = load_angles(cos, sin, (position.to(tl.int32),), known, ROTATED, BLOCK_D)
    if page is not None:
        batch, row = batch_and_row(row.to(tl.int32), page[0], page[1], page[2])

    if cos is not None:
        first, second = widen(first), widen(second)
        if weight is not None:
            squares = tl.sum(first * first + second * second, 1, keep_dims=True)
            scale = reciprocal_root(squares, eps, HEAD_DIM)
            first = first * offset_weight(first_weight, weight_offset) * scale
            second = second * offset_weight(second_weight, weight_offset) * scale
        first, second = rotate_lanes(first, second, cosine, sine, HEAD_DIM, ROTATED)
    start = row_start(target, (batch, row, head))
    store_lanes(start, first, second, written, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED)


@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES, "table_length", "slot_count"])
def _norm_rope_heads(
    tokens, length, reciprocal, shift, cos, sin, positions, table_length,
    q, q_step, q_weight, k, k_step, k_weight, v,
    slots, slot_count, page, eps, weight_offset, q_out, k_out, v_out,
    Q_HEADS: tl.constexpr, KV_HEADS: tl.constexpr, HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr, ROTATED: tl.constexpr, INTERLEAVED: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr, BLOCK_HEADS: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    first_token, first_head = tile_origin(HEADS, BLOCK_TOKENS, BLOCK_HEADS)
    tile_row = tl.arange(0, BLOCK_TOKENS * BLOCK_HEADS)[:, None]
    token, head = first_token + tile_row // BLOCK_HEADS, first_head + tile_row % BLOCK_HEADS
    batch, row = batch_and_row(token, length, reciprocal, shift)
    inside = token < tokens
    if q is not None and first_head < Q_HEADS:
        _transform(
            q, q_step, q_out, q_weight, weight_offset, eps, cos, sin, positions, table_length,
            None, None, None, token, batch, row, head, inside,
            HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED,
        )  # fmt: skip
    elif k is not None and first_head < Q_HEADS + KV_HEADS:
        _transform(
            k, k_step, k_out, k_weight, weight_offset, eps, cos, sin, positions, table_length,
            slots, slot_count, page, token, batch, row, head - Q_HEADS, inside,
            HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED,
        )  # fmt: skip
    elif v is not None:
        _transform(
            v, None, v_out, None, None, eps, None, None, None, None,
            slots, slot_count, page, token, batch, row, head - (Q_HEADS + KV_HEADS), inside,
            HEAD_DIM, HEAD_DIM, BLOCK_D, INTERLEAVED,
        )  # fmt: skip


def norm_rope_heads(
    card: Card,
    q: Heads | None,
    k: Heads | None,
    v: Heads | None,
    cos: Tensor,
    sin: Tensor | None,
    *,
    interleaved: bool,
    eps: float = 0.0,
    weight_offset: float = 0.0,
    positions: Tensor | None = None,
    slots: Tensor | None = None,
) -> None:
    """Rotate Q and K, by pairs if `interleaved` and by halves if not, and copy V.

    The tables' width says how many channels turn. Without `sin`, `cos` holds cosines and sines in
    turn. `positions` and `slots` have an int for each token. A position picks its row of the
    tables, and one outside them gives cosines and sines of 0. A slot picks its row of K's and V's
    targets, counted through their pages if they have four dimensions, and one outside them writes
    nothing.
    """
    source = next(part.source for part in (q, k) if part)
    batch, length, _, head_dim = (1, 1, *source.shape)[-4:]
    q_heads, kv_heads, v_heads = (part.source.shape[-2] if part else 0 for part in (q, k, v))
    heads = q_heads + kv_heads + v_heads
    if batch * length * heads == 0:
        return
    block_d = next_power_of_2(head_dim)
    lanes = block_d if interleaved else block_d // 2
    if source.ndim == 2:
        tiles = HeadTiles(1, math.gcd(_ONE_TOKEN_TILE_HEADS, q_heads, kv_heads))
        # A spare warp would load what another has stored, when the call is in place.
        warps = min(tiles.heads, ceil_div(tiles.heads * lanes, 64))
    else:
        rows = _WARPS * 32 * _THREAD_BYTES // (lanes * source.element_size())
        tiles, warps = HeadTiles.of(max(rows, 1), _MOST_TILE_HEADS, q_heads, kv_heads), _WARPS

    tensors: dict[str, Any] = {}
    for name, part in {"q": q, "k": k, "v": v}.items():
        tensors[name] = part and rows_of(part.source)
        tensors[f"{name}_out"] = part and rows_of(part.target)
    for name, part in {"q": q, "k": k}.items():
        tensors[f"{name}_weight"] = part and part.weight
        tensors[f"{name}_step"] = part and channel_step(part.source)
    cache_rows = k.target.shape[:-2] if k and slots is not None else ()
    launch(
        _norm_rope_heads,
        tiles.programs(batch * length, heads),
        source.device,
        tokens=batch * length,
        **length_arguments(length),
        cos=rows_of(cos),
        sin=None if sin is None else rows_of(sin),
        positions=positions,
        table_length=None if positions is None else len(cos),
        **tensors,
        slots=slots,
        slot_count=math.prod(cache_rows) if cache_rows else None,
        page=tuple(length_arguments(cache_rows[1]).values()) if len(cache_rows) == 2 else None,
        eps=eps,
        weight_offset=weight_offset or None,
        Q_HEADS=q_heads,
        KV_HEADS=kv_heads,
        HEADS=heads,
        HEAD_DIM=head_dim,
        ROTATED=cos.shape[-1] * (1 if sin is None else 2),
        INTERLEAVED=interleaved,
        BLOCK_TOKENS=tiles.tokens,
        BLOCK_HEADS=tiles.heads,
        BLOCK_D=block_d,
        num_warps=warps,
        **card.early_loads(),
    )
