"""The kernel that normalises a token's Q or K across all heads, then rotates by pairs.

A program holds one token's Q, K or V in registers, as a few *chunks* of whole heads. In a chunk
each thread has one 16-byte vector, so neither the head count nor the head size is padded to a
power of two, and a thread's slice of the tables serves all its chunks.
"""

import triton
import triton.language as tl

from ...common.arithmetic import (
    join_pairs,
    reciprocal_root,
    rotate,
    split_pairs,
    sum_for_all,
    widen,
)
from ...common.rows import LENGTH_NAMES, batch_and_row, row_start


@triton.jit
def _transform(
    source, bias, weight, eps, cos, sin, target, batch, row,
    FIRST: tl.constexpr, HEADS: tl.constexpr, HEAD_DIM: tl.constexpr,
    VECTORS: tl.constexpr, VECTOR: tl.constexpr, WARPS: tl.constexpr,
):  # fmt: skip
    """One token's Q, K or V, which starts at column FIRST. V has no weight."""
    head_vectors: tl.constexpr = HEAD_DIM // VECTOR
    chunk_heads: tl.constexpr = VECTORS // head_vectors
    chunks: tl.constexpr = (HEADS + chunk_heads - 1) // chunk_heads
    vector = tl.arange(0, VECTORS)[:, None]
    element = tl.arange(0, VECTOR)[None, :]
    head, place = vector // head_vectors, vector % head_vectors

    values, weights, masks = (), (), ()
    for chunk in tl.static_range(chunks):
        inside = head < min(chunk_heads, HEADS - chunk * chunk_heads)
        column = chunk * chunk_heads * HEAD_DIM + vector * VECTOR + element
        x = tl.load(source + FIRST + column, inside, 0.0)
        if bias is not None:
            x = widen(x) + widen(tl.load(bias + FIRST + column, inside, 0.0))
        if weight is not None:
            weights += (tl.load(weight + column, inside),)
        values += (x,)
        masks += (inside,)

    if weight is not None:
        if cos is not None:
            pair = place * (VECTOR // 2) + tl.arange(0, VECTOR // 2)[None, :]
            cosine = tl.load(row_start(cos, (row,)) + pair)
            sine = tl.load(row_start(sin, (row,)) + pair)
        # The scale is applied last, so that little work waits for the sum.
        squares, unscaled = tl.zeros((VECTORS, VECTOR), tl.float32), ()
        for chunk in tl.static_range(chunks):
            x = widen(values[chunk])
            squares += x * x
            y = x * widen(weights[chunk])
            if cos is not None:
                even, odd = split_pairs(y)
                even, odd = rotate(even, odd, cosine, sine)
                y = join_pairs(even, odd)
            unscaled += (y,)
        scale = reciprocal_root(sum_for_all(squares, WARPS), eps, HEADS * HEAD_DIM)

    for chunk in tl.static_range(chunks):
        y = values[chunk] if weight is None else unscaled[chunk] * scale
        start = row_start(target, (batch, row, chunk * chunk_heads + head))
        tl.store(start + (place * VECTOR + element), y, masks[chunk])


@triton.jit
def _token(
    part, packed, packed_row, bias, weights, eps, cos, sin, targets, batch, row,
    HEADS: tl.constexpr, HEAD_DIM: tl.constexpr,
    VECTORS: tl.constexpr, VECTOR: tl.constexpr, WARPS: tl.constexpr,
):  # fmt: skip
    source = row_start(packed, (batch, packed_row))
    # Branches, since selecting between pointers crashes the AMD back end of Triton 3.6.
    for PART in tl.static_range(len(targets)):
        if part == PART:
            _transform(
                source, bias, weights[PART] if PART < 2 else None, eps, cos, sin,
                targets[PART], batch, row,
                PART * HEADS * HEAD_DIM, HEADS, HEAD_DIM, VECTORS, VECTOR, WARPS,
            )  # fmt: skip


@triton.jit(do_not_specialize=[*LENGTH_NAMES, "rotated_end", "first_end", "second_end"])
def _norm_rope_tokens(
    length, reciprocal, shift, rotated_end, packed, weights, bias, cos, sin, eps, targets,
    first_end, second_end,
    HEADS: tl.constexpr, HEAD_DIM: tl.constexpr,
    VECTORS: tl.constexpr, VECTOR: tl.constexpr, WARPS: tl.constexpr,
):  # fmt: skip
    token, part = tl.program_id(0) // len(targets), tl.program_id(0) % len(targets)
    batch, row = batch_and_row(token, length, reciprocal, shift)
    if row < rotated_end:  # most tokens, so they pass the fewest branches
        _token(
            part, packed[0], row, bias, weights[0], eps[0], cos, sin,
            targets, batch, row, HEADS, HEAD_DIM, VECTORS, VECTOR, WARPS,
        )  # fmt: skip
    else:
        edges = (0, first_end, second_end, length)
        for stream in tl.static_range(len(packed)):
            if (row >= edges[stream]) & (row < edges[stream + 1]):
                _token(
                    part, packed[stream], row - edges[stream], bias if stream == 0 else None,
                    weights[stream], eps[stream], None, None,
                    targets, batch, row, HEADS, HEAD_DIM, VECTORS, VECTOR, WARPS,
                )  # fmt: skip
