"""The kernel that normalises and rotates each head on its own, and writes K and V to a cache."""

import triton
import triton.language as tl

from ..common.arithmetic import reciprocal_root, widen
from ..common.rows import LENGTH_NAMES, batch_and_row, row_start, tile_origin
from .lanes import load_angles, load_lanes, offset_weight, rotate_lanes, store_lanes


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
