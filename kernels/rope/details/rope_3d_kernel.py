"""The kernel that normalises a head's two halves and rotates it along three axes.

In eighths, a head is `t0 t1 t0' t1' | h h' w w'`, where each eighth turns together with its primed
partner. A row of a tile is one half of a head, held as `first` (t0 t1, or h w) and `second` (their
partners). So a thread has both members of its pairs, and time and space run the same code.
"""

import triton
import triton.language as tl

from ...common.arithmetic import reciprocal_root, widen
from ...common.rows import LENGTH_NAMES, batch_and_row, row_start, tile_origin
from .rope_3d_tables import load_chosen, table_rows


@triton.jit
def _load_pairs(starts, choice, offset, span, mask):
    first = load_chosen(starts, choice, offset, mask)
    return first, load_chosen(starts, choice, offset + span, mask)


@triton.jit
def _transform(
    source, target, weights, eps, cosine, sine, batch, row, head, half, place, span, read, written,
    HEAD_DIM: tl.constexpr, BLOCK_HEADS: tl.constexpr, STEP_HEADS: tl.constexpr,
):  # fmt: skip
    column = half * (HEAD_DIM // 2) + place
    loaded = ()
    for step in tl.static_range(BLOCK_HEADS // STEP_HEADS):
        start = row_start(source, (batch, row, head + step * STEP_HEADS)) + column
        loaded += ((tl.load(start, read, 0.0), tl.load(start + span, read, 0.0)),)
    first_weight, second_weight = _load_pairs(weights, half, place, span, read)

    for step in tl.static_range(len(loaded)):
        first, second = widen(loaded[step][0]), widen(loaded[step][1])
        squares = tl.sum(tl.fma(first, first, second * second), 1, keep_dims=True)
        scale = reciprocal_root(squares, eps, HEAD_DIM // 2)
        # From here on each operation rounds, as in the model. Rotating in fp32 leaves an element
        # outside the bf16 tolerance in about three calls of ten, at 4,096 unit normal tokens.
        first = (first * scale).to(first_weight.dtype) * first_weight
        second = (second * scale).to(first_weight.dtype) * second_weight
        start = row_start(target, (batch, row, head + step * STEP_HEADS)) + column
        tl.store(start, first * cosine[0] - second * sine[0], written)
        tl.store(start + span, second * cosine[1] + first * sine[1], written)


@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES])
def _norm_rope_3d(
    tokens, length, reciprocal, shift, cos, sin, q, k, q_weights, k_weights, eps, q_out, k_out,
    Q_HEADS: tl.constexpr, K_HEADS: tl.constexpr, HEAD_DIM: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr, BLOCK_HEADS: tl.constexpr, STEP_HEADS: tl.constexpr,
    BLOCK_EIGHTH: tl.constexpr,
):  # fmt: skip
    eighth: tl.constexpr = HEAD_DIM // 8
    first_token, first_head = tile_origin(Q_HEADS + K_HEADS, BLOCK_TOKENS, BLOCK_HEADS)
    tile_row = tl.arange(0, BLOCK_TOKENS * STEP_HEADS * 2)[:, None]
    token = first_token + tile_row // 2 // STEP_HEADS
    head, half = first_head + tile_row // 2 % STEP_HEADS, tile_row % 2
    # Rows past the end read the last token again, which spares each load a mask.
    batch, row = batch_and_row(tl.minimum(token, tokens - 1), length, reciprocal, shift)

    lane = tl.arange(0, 2 * BLOCK_EIGHTH)[None, :]
    which, channel = lane // BLOCK_EIGHTH, lane % BLOCK_EIGHTH  # which: t0 or h, t1 or w
    place = which * (1 + half) * eighth + channel  # of `first` in its half
    span = (2 - half) * eighth  # from there to its partner
    read = channel < eighth
    written = read & (token < tokens)

    # Before the branch. Inside it, ptxas made these loads wait for the head's, which cost 10%.
    axis, entry = half * (1 + which), which * (1 - half) * eighth + channel
    cosine = _load_pairs(table_rows(cos, (batch, row)), axis, entry, span, read)
    sine = _load_pairs(table_rows(sin, (batch, row)), axis, entry, span, read)
    if first_head < Q_HEADS:
        _transform(
            q, q_out, q_weights, eps, cosine, sine, batch, row, head,
            half, place, span, read, written, HEAD_DIM, BLOCK_HEADS, STEP_HEADS,
        )  # fmt: skip
    else:
        _transform(
            k, k_out, k_weights, eps, cosine, sine, batch, row, head - Q_HEADS,
            half, place, span, read, written, HEAD_DIM, BLOCK_HEADS, STEP_HEADS,
        )  # fmt: skip
