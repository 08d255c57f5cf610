"""The kernel that normalises and rotates each head on its own, and writes K and V to a cache."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ...common.arithmetic import reciprocal_root, widen
from ...common.fp8 import load_scale, to_e4m3
from ...common.overlap import let_next_start, wait_for_earlier
from ...common.rows import LENGTH_NAMES, Rows, batch_and_row, row_start, rows_of, tile_origin
from .lanes import offset_weight, table_step
from .spans import (
    load_angles_of_spans,
    load_spans,
    rotate_span,
    store_span,
    sums_of_products,
    widen_spans,
)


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
    cos_step: int | None  # from `table_step`
    sin_step: int | None


def tables_of(cos: Tensor, sin: Tensor | None, positions: Tensor | None = None) -> Tables:
    if sin is None:
        return Tables(rows_of(cos), None, positions, None, None)
    return Tables(rows_of(cos), rows_of(sin), positions, table_step(cos), table_step(sin))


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
    token, batch, row, inside = place
    positions = tables.positions
    if not COPIED and positions is not None:
        position = tl.load(positions + token, inside)  # first, as the angles wait for it
    start = row_start(source.rows, (batch, row, head))
    spans = load_spans(start, source.step, inside, ROTATED, TILING)
    if not COPIED and positions is None:
        angles = load_angles_of_spans(tables, (batch, row), inside, TILING)
    if source.weight is not None:
        weights = load_spans(source.weight, None, inside, ROTATED, TILING)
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
        angles = load_angles_of_spans(tables, (position.to(tl.int32),), known, TILING)
    if page is not None:
        batch, row = batch_and_row(row.to(tl.int32), page[0], page[1], page[2])

    if not COPIED:
        spans = widen_spans(spans)
        if source.weight is not None:
            squares = sums_of_products(spans, spans)
    for SPAN in tl.static_range(len(spans)):
        first, second = spans[SPAN]
        if not COPIED:
            if source.weight is not None:
                scale = reciprocal_root(squares[SPAN], norm.eps, HEAD_DIM)
                first = first * offset_weight(weights[SPAN][0], norm.weight_offset) * scale
                second = second * offset_weight(weights[SPAN][1], norm.weight_offset) * scale
            first, second = rotate_span(first, second, angles, SPAN, TILING)
        if target[0].dtype.element_ty == tl.uint8:
            first, second = widen(first), widen(second)
            if source.scale is not None:
                first, second = _divide(first, second, divisor, written, SPAN, TILING)
            first = to_e4m3(first, TILING.converts_fp8)
            second = to_e4m3(second, TILING.converts_fp8)
        start = row_start(target, (batch, row, head))
        store_span(start, first, second, written, SPAN, ROTATED, TILING)


@triton.jit
def _divide(first, second, divisor, written, SPAN: tl.constexpr, TILING: tl.constexpr):
    """Idle lanes and rows hold zeros, whose division takes a path that is 1.7 µs slower."""
    lane = SPAN * TILING.block_dim // 2 + tl.arange(0, first.shape[1])[None, :]
    counts = written & (lane < TILING.head_dim // 2)
    first, second = tl.where(counts, first, 1.0), tl.where(counts, second, 1.0)
    return tl.div_rn(first, divisor), tl.div_rn(second, divisor)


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
