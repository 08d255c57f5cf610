"""The kernel that normalises and rotates each head on its own, and writes K and V to a cache."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ...common.arithmetic import reciprocal_root, widen
from ...common.fp8 import load_scale, to_e4m3
from ...common.overlap import let_next_start, wait_for_earlier
from ...common.rows import LENGTH_NAMES, Rows, batch_and_row, row_start, rows_of, tile_origin
from .lanes import channel_step, load_angles, load_lanes, offset_weight, rotate_lanes, store_lanes


class HeadTiling(NamedTuple):
    """What this kernel and its gradient's are compiled for."""

    q_heads: int
    k_heads: int
    heads: int  # of Q, K and V together
    head_dim: int
    rotated: int  # channels
    interleaved: bool
    block_tokens: int
    block_heads: int
    block_dim: int
    converts_fp8: bool = False


class Source(NamedTuple):
    """Q, K or V."""

    rows: Rows
    step: int | None  # from `channel_step`
    weight: Tensor | None  # None skips the norm
    scale: Rows | None  # to divide by, for a target in FP8


class Tables(NamedTuple):
    cos: Rows
    sin: Rows | None
    positions: Tensor | None  # each token's row of the tables; None if that is its own
    cos_step: int | None  # from `channel_step`
    sin_step: int | None


def tables_of(cos: Tensor, sin: Tensor | None, positions: Tensor | None = None) -> Tables:
    if sin is None:
        return Tables(rows_of(cos), None, positions, None, None)
    return Tables(rows_of(cos), rows_of(sin), positions, channel_step(cos), channel_step(sin))


class Norm(NamedTuple):
    eps: float
    weight_offset: float | None


@triton.jit
def _transform(
    source, target, norm, tables, table_length, slots, slot_count, slotted, page, place, head,
    COPIED: tl.constexpr, TILING: tl.constexpr,
):  # fmt: skip
    """A tile of Q or K, or one of V, which is only copied."""
    HEAD_DIM: tl.constexpr = TILING.head_dim
    ROTATED: tl.constexpr = HEAD_DIM if COPIED else TILING.rotated
    BLOCK_D: tl.constexpr = TILING.block_dim
    INTERLEAVED: tl.constexpr = TILING.interleaved
    token, batch, row, inside = place
    positions = tables.positions
    if not COPIED and positions is not None:
        position = tl.load(positions + token, inside)  # first, as the angles wait for it
    start = row_start(source.rows, (batch, row, head))
    first, second = load_lanes(start, source.step, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED)
    if not COPIED and positions is None:
        cosine, sine = load_angles(tables, (batch, row), inside, ROTATED, BLOCK_D)
    if source.weight is not None:
        first_weight, second_weight = load_lanes(
            source.weight, None, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED
        )
    if source.scale is not None:
        divisor = load_scale(source.scale, head)
    written = inside
    if slots is not None:
        # Loaded with the rest. Before the branch on Q, K or V, the rest would wait for it.
        if slotted is not None:
            written &= token < slotted
        row = tl.load(slots + token, written)
        written &= (row >= 0) & (row < slot_count)
    if not COPIED and positions is not None:
        known = inside & (position >= 0) & (position < table_length)
        cosine, sine = load_angles(tables, (position.to(tl.int32),), known, ROTATED, BLOCK_D)
    if page is not None:
        batch, row = batch_and_row(row.to(tl.int32), page[0], page[1], page[2])

    if not COPIED:
        first, second = widen(first), widen(second)
        if source.weight is not None:
            squares = tl.sum(first * first + second * second, 1, keep_dims=True)
            scale = reciprocal_root(squares, norm.eps, HEAD_DIM)
            first = first * offset_weight(first_weight, norm.weight_offset) * scale
            second = second * offset_weight(second_weight, norm.weight_offset) * scale
        first, second = rotate_lanes(first, second, cosine, sine, HEAD_DIM, ROTATED)
    if target[0].dtype.element_ty == tl.uint8:
        first, second = widen(first), widen(second)
        if source.scale is not None:
            if HEAD_DIM < BLOCK_D:  # dividing the padding's zeros takes a slow path, twice the time
                is_lane = tl.arange(0, BLOCK_D // 2)[None, :] < HEAD_DIM // 2
                first, second = tl.where(is_lane, first, 1.0), tl.where(is_lane, second, 1.0)
            first, second = tl.div_rn(first, divisor), tl.div_rn(second, divisor)
        first, second = to_e4m3(first, TILING.converts_fp8), to_e4m3(second, TILING.converts_fp8)
    start = row_start(target, (batch, row, head))
    store_lanes(start, first, second, written, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED)


# Triton specialises on every number in a tuple, so those that vary between calls stand alone.
@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES, "table_length", "slot_count", "slotted"])
def _norm_rope_heads(
    tokens, length, reciprocal, shift, tables, table_length, q, k, v, slots, slot_count, slotted,
    page, norm, targets, TILING: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    let_next_start(DEPENDENT_LAUNCH)
    wait_for_earlier(DEPENDENT_LAUNCH)
    Q_HEADS: tl.constexpr = TILING.q_heads
    QK_HEADS: tl.constexpr = TILING.q_heads + TILING.k_heads
    BLOCK_HEADS: tl.constexpr = TILING.block_heads
    first_token, first_head = tile_origin(TILING.heads, TILING.block_tokens, BLOCK_HEADS)
    tile_row = tl.arange(0, TILING.block_tokens * BLOCK_HEADS)[:, None]
    token, head = first_token + tile_row // BLOCK_HEADS, first_head + tile_row % BLOCK_HEADS
    batch, row = batch_and_row(token, length, reciprocal, shift)
    place = token, batch, row, token < tokens
    # Not `q is not None`, which Triton 3.6 cannot ask of a tuple that holds a None.
    if Q_HEADS > 0 and first_head < Q_HEADS:
        _transform(
            q, targets[0], norm, tables, table_length, None, None, None, None,
            place, head, COPIED=False, TILING=TILING,
        )  # fmt: skip
    elif TILING.k_heads > 0 and first_head < QK_HEADS:
        _transform(
            k, targets[1], norm, tables, table_length, slots, slot_count, slotted, page,
            place, head - Q_HEADS, COPIED=False, TILING=TILING,
        )  # fmt: skip
    elif TILING.heads > QK_HEADS:
        _transform(
            v, targets[2], norm, tables, table_length, slots, slot_count, slotted, page,
            place, head - QK_HEADS, COPIED=True, TILING=TILING,
        )  # fmt: skip
