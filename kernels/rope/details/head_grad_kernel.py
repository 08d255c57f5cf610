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
from .lanes import offset_weight
from .spans import (
    load_angles_of_spans,
    load_spans,
    rotate_span,
    span_dim,
    store_span,
    sums_of_products,
    widen_spans,
)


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
    SPANS: tl.constexpr = 1 + (HEAD_DIM > BLOCK_D)
    weights, sums = (), ()
    if part.weight is not None:
        loaded = load_spans(part.weight, None, head >= 0, ROTATED, TILING)
        for SPAN in tl.static_range(SPANS):
            w_a, w_b = loaded[SPAN]
            weights += (
                (offset_weight(w_a, norm.weight_offset), offset_weight(w_b, norm.weight_offset)),
            )
    for SPAN in tl.static_range(SPANS):
        sums += ((_zeros(head, SPAN, TILING), _zeros(head, SPAN, TILING)),)
    for origin in tl.range(first_token, tokens, token_step, num_stages=1):
        token = origin + tile_token
        inside = token < tokens
        batch, row = batch_and_row(token, length, reciprocal, shift)
        start = row_start(part.incoming, (batch, row, head))
        incoming = load_spans(start, part.incoming_step, inside, ROTATED, TILING)
        if part.weight is not None:
            start = row_start(part.source, (batch, row, head))
            source = load_spans(start, part.source_step, inside, ROTATED, TILING)
        angles = load_angles_of_spans(tables, (batch, row), inside, TILING)
        # Idle lanes leave too few bytes in flight. On an H100 this gains 4 to 8% with padded
        # heads. Full lanes gain nothing, pairs lose 35%, and narrow or strided heads would spill.
        if IS_DENSE and HEAD_DIM > 64 and HEAD_DIM < BLOCK_D and not INTERLEAVED:
            upcoming = tl.minimum(token + token_step, tokens - 1)
            batch_after, row_after = batch_and_row(upcoming, length, reciprocal, shift)
            after = batch_after, row_after, head
            _prefetch_any(part.incoming, after, HEAD_DIM)
            _prefetch_any(part.source, after, HEAD_DIM)
            _prefetch_any(tables.cos, after[:2], ROTATED // 2)
            _prefetch_any(tables.sin, after[:2], ROTATED // 2)

        gradients = _turned_back(incoming, angles, TILING)
        if part.weight is not None:
            gradients, sums = _through_the_norm(
                gradients, source, weights, sums, norm.eps, inside, HEAD_DIM
            )
        if part.target is not None:
            start = row_start(part.target, (batch, row, head))
            _store(start, gradients, inside, TILING)
    if partials is not None:
        totals = ()
        for SPAN in tl.static_range(SPANS):
            dw_a = tl.sum(sums[SPAN][0], 0, keep_dims=True)
            totals += ((dw_a, tl.sum(sums[SPAN][1], 0, keep_dims=True)),)
        _store(partials, totals, tl.full((1, 1), True, tl.int1), TILING)


@triton.jit
def _zeros(head, SPAN: tl.constexpr, TILING: tl.constexpr):
    return tl.zeros(
        (head.shape[0], span_dim(SPAN, TILING.head_dim, TILING.block_dim) // 2), tl.float32
    )


@triton.jit
def _store(start, spans, mask, TILING: tl.constexpr):
    for SPAN in tl.static_range(len(spans)):
        store_span(start, spans[SPAN][0], spans[SPAN][1], mask, SPAN, TILING.rotated, TILING)


@triton.jit
def _turned_back(incoming, angles, TILING: tl.constexpr):
    gradients = ()
    for SPAN in tl.static_range(len(incoming)):
        a, b = incoming[SPAN]
        # With the channels changed round, the same rotation turns the other way.
        b, a = rotate_span(widen(b), widen(a), angles, SPAN, TILING)
        gradients += ((a, b),)
    return gradients


@triton.jit
def _through_the_norm(gradients, source, weights, sums, eps, inside, HEAD_DIM: tl.constexpr):
    """Give the source's gradients, and the weight's `sums` with this tile's terms."""
    source = widen_spans(source)
    squares = sums_of_products(source, source)
    scales, normed, weighted, new_sums, results = (), (), (), (), ()
    for SPAN in tl.static_range(len(source)):
        # With an eps of 0, a row past the end would put NaN in the weight's gradient.
        scale = tl.where(inside, reciprocal_root(squares[SPAN], eps, HEAD_DIM), 0.0)
        a, b = gradients[SPAN]
        x_a, x_b = source[SPAN][0] * scale, source[SPAN][1] * scale
        scales += (scale,)
        normed += ((x_a, x_b),)
        new_sums += ((sums[SPAN][0] + a * x_a, sums[SPAN][1] + b * x_b),)
        weighted += ((a * weights[SPAN][0], b * weights[SPAN][1]),)
    products = sums_of_products(weighted, normed)
    for SPAN in tl.static_range(len(source)):
        a, b = weighted[SPAN]
        x_a, x_b = normed[SPAN]
        along = products[SPAN] * (1.0 / HEAD_DIM)
        results += (((a - x_a * along) * scales[SPAN], (b - x_b * along) * scales[SPAN]),)
    return results, new_sums


@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES, "stripes"])
def _norm_rope_heads_backward(
    tokens, length, reciprocal, shift, stripes, tables, norm, q, k,
    TILING: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    Q_HEADS: tl.constexpr = TILING.q_heads
    BLOCK_TOKENS: tl.constexpr = TILING.block_tokens
    BLOCK_HEADS: tl.constexpr = TILING.block_heads
    BLOCK_D: tl.constexpr = triton.next_power_of_2(TILING.head_dim)  # of a partial sum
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
