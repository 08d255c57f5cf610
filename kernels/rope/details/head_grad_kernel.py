"""The gradients of `head_kernel`'s norm and rotation.

One persistent *sweep* turns the gradient back, finds each head's reciprocal root again, and writes
the heads' gradients. It leaves one partial sum of the weight's gradient per program, and a small
second launch adds those in a fixed order, so results are repeatable.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents

from ...common.arithmetic import reciprocal_root, widen
from ...common.prefetch import prefetch_rows
from ...common.rows import LENGTH_NAMES, Rows, batch_and_row, row_start, tile_origin
from .lanes import load_angles, load_lanes, offset_weight, rotate_lanes, store_lanes


class Swept(NamedTuple):
    """Q's or K's tensors. A result that is `None` is not computed."""

    incoming: Rows
    incoming_step: int | None
    source: Rows | None  # needed only with a weight
    source_step: int | None
    weight: Tensor | None
    target: Rows | None
    partials: Tensor | None  # of the weight's gradient, a row for each program


@triton.jit
def _prefetch_any(rows, index, WIDTH: tl.constexpr):
    if rows is not None and WIDTH > 0:
        prefetch_rows(row_start(rows, index), WIDTH)


@triton.jit
def _sweep_heads(
    part, partials, tables, norm, tokens, length, reciprocal, shift, walk, head,
    TILING: tl.constexpr,
):  # fmt: skip
    """Each lane's two channels are called a and b."""
    HEAD_DIM: tl.constexpr = TILING.head_dim
    ROTATED: tl.constexpr = TILING.rotated
    BLOCK_D: tl.constexpr = TILING.block_dim
    INTERLEAVED: tl.constexpr = TILING.interleaved
    IS_DENSE: tl.constexpr = (
        part.incoming_step is None
        and part.source_step is None
        and tables.cos_step is None
        and tables.sin_step is None
    )
    first_token, token_step, tile_token = walk
    if part.weight is not None:
        w_a, w_b = load_lanes(part.weight, None, head >= 0, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED)
        w_a, w_b = offset_weight(w_a, norm.weight_offset), offset_weight(w_b, norm.weight_offset)
    dw_a = tl.zeros((head.shape[0], BLOCK_D // 2), tl.float32)
    dw_b = tl.zeros((head.shape[0], BLOCK_D // 2), tl.float32)
    for origin in tl.range(first_token, tokens, token_step, num_stages=1):
        token = origin + tile_token
        inside = token < tokens
        batch, row = batch_and_row(token, length, reciprocal, shift)
        start = row_start(part.incoming, (batch, row, head))
        a, b = load_lanes(
            start, part.incoming_step, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED
        )
        if part.weight is not None:
            start = row_start(part.source, (batch, row, head))
            x_a, x_b = load_lanes(
                start, part.source_step, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED
            )
        cosine, sine = load_angles(tables, (batch, row), inside, ROTATED, BLOCK_D)
        # Idle lanes leave too few bytes in flight. On an H100 this gains 4 to 8% with heads of 72
        # to 96. Full lanes gain nothing, pairs lose 35%, and narrow or strided heads would spill.
        if IS_DENSE and HEAD_DIM > 64 and HEAD_DIM < BLOCK_D and not INTERLEAVED:
            upcoming = tl.minimum(token + token_step, tokens - 1)
            batch_after, row_after = batch_and_row(upcoming, length, reciprocal, shift)
            after = batch_after, row_after, head
            _prefetch_any(part.incoming, after, HEAD_DIM)
            _prefetch_any(part.source, after, HEAD_DIM)
            _prefetch_any(tables.cos, after[:2], ROTATED // 2)
            _prefetch_any(tables.sin, after[:2], ROTATED // 2)

        # With the channels changed round, the same rotation turns the other way.
        b, a = rotate_lanes(widen(b), widen(a), cosine, sine, HEAD_DIM, ROTATED)
        if part.weight is not None:
            x_a, x_b = widen(x_a), widen(x_b)
            squares = tl.sum(x_a * x_a + x_b * x_b, 1, keep_dims=True)
            # With an eps of 0, a row past the end would put NaN in the weight's gradient.
            scale = tl.where(inside, reciprocal_root(squares, norm.eps, HEAD_DIM), 0.0)
            x_a, x_b = x_a * scale, x_b * scale
            dw_a += a * x_a
            dw_b += b * x_b
            a, b = a * w_a, b * w_b
            along = tl.sum(a * x_a + b * x_b, 1, keep_dims=True) * (1.0 / HEAD_DIM)
            a, b = (a - x_a * along) * scale, (b - x_b * along) * scale
        if part.target is not None:
            start = row_start(part.target, (batch, row, head))
            store_lanes(start, a, b, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED)
    if partials is not None:
        store_lanes(
            partials, tl.sum(dw_a, 0, keep_dims=True), tl.sum(dw_b, 0, keep_dims=True),
            tl.full((1, 1), True, tl.int1), HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED,
        )  # fmt: skip


@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES, "stripes"])
def _norm_rope_heads_backward(
    tokens, length, reciprocal, shift, stripes, tables, norm, q, k,
    TILING: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    Q_HEADS: tl.constexpr = TILING.q_heads
    BLOCK_TOKENS: tl.constexpr = TILING.block_tokens
    BLOCK_HEADS: tl.constexpr = TILING.block_heads
    BLOCK_D: tl.constexpr = TILING.block_dim
    # A program keeps its heads, so one weight and one accumulator serve it throughout.
    first_token, first_head = tile_origin(TILING.heads, BLOCK_TOKENS, BLOCK_HEADS)
    tile_row = tl.arange(0, BLOCK_TOKENS * BLOCK_HEADS)[:, None]
    tile_token, head = tile_row // BLOCK_HEADS, first_head + tile_row % BLOCK_HEADS
    stripe = first_token // BLOCK_TOKENS
    if DEPENDENT_LAUNCH:
        gdc_launch_dependents()
    if Q_HEADS > 0 and first_head < Q_HEADS:
        _sweep_heads(
            q,
            q.partials + (first_head // BLOCK_HEADS * stripes + stripe) * BLOCK_D
            if q.partials is not None else None,
            tables, norm, tokens, length, reciprocal, shift,
            (first_token, stripes * BLOCK_TOKENS, tile_token), head, TILING,
        )  # fmt: skip
    elif TILING.k_heads > 0:
        _sweep_heads(
            k,
            k.partials + ((first_head - Q_HEADS) // BLOCK_HEADS * stripes + stripe) * BLOCK_D
            if k.partials is not None else None,
            tables, norm, tokens, length, reciprocal, shift,
            (first_token, stripes * BLOCK_TOKENS, tile_token), head - Q_HEADS, TILING,
        )  # fmt: skip
