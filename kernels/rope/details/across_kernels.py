"""`qk_norm_rope` with one norm across all of a token's heads, and its gradients.

A program holds a token's Q or K in registers, as a few *chunks* of whole heads, so the head count
is not padded to a power of two. A thread's slice of the tables serves all its chunks. Each lane's
two channels are called a and b.

The backward pass holds several values for each channel. It cuts a token that is too wide for that
into *slices*, each swept by a program of its own, which reads the others only for the norm's sums.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents

from ...common.arithmetic import reciprocal_root, sum_for_all, widen
from ...common.prefetch import prefetch
from ...common.rows import LENGTH_NAMES, batch_and_row, row_start
from .lanes import load_angles, load_lanes, offset_weight, rotate_lanes, store_lanes

MOST_CHUNKS = 3  # with four, the backward pass spills
_SLICE_CHUNKS = 2  # fewer, since a slice's place is known only at run time


class Chunking(NamedTuple):
    q_heads: int
    k_heads: int
    head_dim: int
    rotated: int  # channels
    interleaved: bool
    block_heads: int  # of a chunk
    block_dim: int
    warps: int
    reloads: bool = False  # after its sums, the backward pass reads sources and weights again


@triton.constexpr_function
def slice_count(heads, block_heads):
    chunks = -(-heads // block_heads)
    return 1 if chunks <= MOST_CHUNKS else -(-chunks // _SLICE_CHUNKS)


@triton.constexpr_function
def _chunks_in_slice(heads, block_heads):
    return -(-heads // (slice_count(heads, block_heads) * block_heads))


@triton.jit
def _heads_of(chunk, HEADS: tl.constexpr, C: tl.constexpr):
    head = chunk * C.block_heads + tl.arange(0, C.block_heads)[:, None]
    return head, head < HEADS


@triton.jit
def _load_chunks(rows, step, token, first, HEADS: tl.constexpr, C: tl.constexpr):
    """The slice that starts at chunk `first`."""
    chunks = ()
    for chunk in tl.static_range(_chunks_in_slice(HEADS, C.block_heads)):
        head, inside = _heads_of(first + chunk, HEADS, C)
        start = (
            rows + head * C.head_dim
            if token is None
            else row_start(rows, (token[0], token[1], head))
        )
        chunks += (
            load_lanes(start, step, inside, C.head_dim, C.rotated, C.block_dim, C.interleaved),
        )
    return chunks


@triton.jit
def _store_chunk(rows, token, chunk, a, b, HEADS: tl.constexpr, C: tl.constexpr):
    """Without a token, `rows` points to all heads in a row, as a weight does."""
    head, inside = _heads_of(chunk, HEADS, C)
    start = (
        rows + head * C.head_dim if token is None else row_start(rows, (token[0], token[1], head))
    )
    store_lanes(start, a, b, inside, C.head_dim, C.rotated, C.block_dim, C.interleaved)


@triton.jit
def _angles(tables, token, C: tl.constexpr):
    ROWS: tl.constexpr = C.block_heads
    every_head = tl.full((ROWS, 1), True, tl.int1)
    row = token[1] + tl.zeros((ROWS, 1), tl.int32)
    return load_angles(tables, (token[0], row), every_head, C.rotated, C.block_dim)


@triton.jit
def _forward(source, target, tables, norm, token, HEADS: tl.constexpr, C: tl.constexpr):
    chunks = _load_chunks(source.rows, source.step, token, 0, HEADS, C)
    if source.weight is not None:
        weights = _load_chunks(source.weight, None, None, 0, HEADS, C)
    cosine, sine = _angles(tables, token, C)
    # The scale is applied last, so that little work waits for the sum.
    squares, unscaled = tl.zeros(cosine.shape, tl.float32), ()
    for chunk in tl.static_range(len(chunks)):
        a, b = widen(chunks[chunk][0]), widen(chunks[chunk][1])
        if source.weight is not None:
            squares += a * a + b * b
            a *= offset_weight(weights[chunk][0], norm.weight_offset)
            b *= offset_weight(weights[chunk][1], norm.weight_offset)
        unscaled += (rotate_lanes(a, b, cosine, sine, C.head_dim, C.rotated),)
    scale = 1.0
    if source.weight is not None:
        scale = reciprocal_root(sum_for_all(squares, C.warps), norm.eps, HEADS * C.head_dim)
    for chunk in tl.static_range(len(chunks)):
        a, b = unscaled[chunk]
        _store_chunk(target, token, chunk, a * scale, b * scale, HEADS, C)


@triton.jit(do_not_specialize=LENGTH_NAMES)
def _norm_rope_across(length, reciprocal, shift, tables, norm, q, k, targets, C: tl.constexpr):
    token = batch_and_row(tl.program_id(0) // 2, length, reciprocal, shift)
    if tl.program_id(0) % 2 == 0:
        _forward(q, targets[0], tables, norm, token, C.q_heads, C)
    else:
        _forward(k, targets[1], tables, norm, token, C.k_heads, C)


@triton.jit
def _prefetch_slice(part, token, first, HEADS: tl.constexpr, C: tl.constexpr):
    SECTORS: tl.constexpr = (C.block_dim + 15) // 16
    channel = tl.minimum(tl.arange(0, SECTORS)[None, :] * 16, C.head_dim - 1)
    for chunk in tl.static_range(_chunks_in_slice(HEADS, C.block_heads)):
        head = tl.minimum(_heads_of(first + chunk, HEADS, C)[0], HEADS - 1)
        if part.incoming_step is None:
            prefetch(row_start(part.incoming, (token[0], token[1], head)) + channel)
        if part.weight is not None and part.source_step is None:
            prefetch(row_start(part.source, (token[0], token[1], head)) + channel)


@triton.jit
def _turn_back(incoming, cosine, sine, C: tl.constexpr):
    # With the channels changed round, the same rotation turns the other way.
    b, a = widen(incoming[1]), widen(incoming[0])
    b, a = rotate_lanes(b, a, cosine, sine, C.head_dim, C.rotated)
    return a, b


@triton.jit
def _sums_of_other_slices(part, tables, norm, token, own, HEADS: tl.constexpr, C: tl.constexpr):
    SLICES: tl.constexpr = slice_count(HEADS, C.block_heads)
    CHUNKS: tl.constexpr = _chunks_in_slice(HEADS, C.block_heads)
    cosine, sine = _angles(tables, token, C)
    squares, along = tl.zeros(cosine.shape, tl.float32), tl.zeros(cosine.shape, tl.float32)
    for later in tl.range(1, SLICES, num_stages=1):
        first = (own + later * CHUNKS) % (SLICES * CHUNKS)
        incoming = _load_chunks(part.incoming, part.incoming_step, token, first, HEADS, C)
        sources = _load_chunks(part.source, part.source_step, token, first, HEADS, C)
        weights = _load_chunks(part.weight, None, None, first, HEADS, C)
        for chunk in tl.static_range(CHUNKS):
            turned = _turn_back(incoming[chunk], cosine, sine, C)
            for half in tl.static_range(2):
                x = widen(sources[chunk][half])
                squares += x * x
                along += turned[half] * x * offset_weight(weights[chunk][half], norm.weight_offset)
    return squares, along


@triton.jit
def _sweep(part, tables, norm, counts, program, stripes, HEADS: tl.constexpr, C: tl.constexpr):
    tokens, length, reciprocal, shift = counts
    SLICES: tl.constexpr = slice_count(HEADS, C.block_heads)
    CHUNKS: tl.constexpr = _chunks_in_slice(HEADS, C.block_heads)
    stripe = program // SLICES
    own = program % SLICES * CHUNKS  # the first chunk of this program's slice
    ROWS: tl.constexpr = C.block_heads
    LANES: tl.constexpr = C.block_dim // 2
    zero, sums = tl.zeros((ROWS, LANES), tl.float32), ()
    for _ in tl.static_range(2 * CHUNKS):
        sums += (zero,)
    if part.weight is not None:
        weights = _load_chunks(part.weight, None, None, own, HEADS, C)
    for first in tl.range(0, tokens - stripe, stripes, num_stages=1):
        number = first + stripe
        token = batch_and_row(number, length, reciprocal, shift)
        squares, along, turned = zero, zero, ()
        if SLICES > 1 and part.weight is not None:
            squares, along = _sums_of_other_slices(part, tables, norm, token, own, HEADS, C)
        incoming = _load_chunks(part.incoming, part.incoming_step, token, own, HEADS, C)
        if part.weight is not None:
            sources = _load_chunks(part.source, part.source_step, token, own, HEADS, C)
        cosine, sine = _angles(tables, token, C)
        # With only two programs on an SM, memory would idle while both compute. On an H100 this
        # takes 40 heads from 1.25 to 1.18 times a copy, and would take 12 heads from 1.14 to 1.18.
        if C.warps >= 8:
            upcoming = tl.minimum(number + stripes, tokens - 1)
            _prefetch_slice(part, batch_and_row(upcoming, length, reciprocal, shift), own, HEADS, C)

        for chunk in tl.static_range(CHUNKS):
            turned += _turn_back(incoming[chunk], cosine, sine, C)
            if part.weight is not None:
                for half in tl.static_range(2):
                    x = widen(sources[chunk][half])
                    squares += x * x
                    along += (
                        turned[2 * chunk + half]
                        * x
                        * offset_weight(weights[chunk][half], norm.weight_offset)
                    )
        if part.weight is not None:
            # Not `sum_for_all`, whose columns Triton spreads over the tile through shared memory.
            square_sum, along_sum = tl.split(tl.sum(tl.sum(tl.join(squares, along), 1), 0))
            scale = reciprocal_root(square_sum, norm.eps, HEADS * C.head_dim)
            slope = along_sum * (scale * scale / (HEADS * C.head_dim))
            if C.reloads:
                hidden_zero = number >> 31  # or the compiler would keep the first loads' values
                again = token[0], token[1] + hidden_zero
                sources = _load_chunks(part.source, part.source_step, again, own, HEADS, C)
                weights = _load_chunks(part.weight + 16 * hidden_zero, None, None, own, HEADS, C)
            gradients, new_sums = (), ()
            for place in tl.static_range(2 * CHUNKS):
                x, scaled = widen(sources[place // 2][place % 2]), turned[place] * scale
                weight = offset_weight(weights[place // 2][place % 2], norm.weight_offset)
                gradients += (scaled * weight - x * (slope * scale),)
                new_sums += (sums[place] + scaled * x,)
            turned, sums = gradients, new_sums
        if part.target is not None:
            for chunk in tl.static_range(CHUNKS):
                _store_chunk(
                    part.target, token, own + chunk, turned[2 * chunk], turned[2 * chunk + 1],
                    HEADS, C,
                )  # fmt: skip
    if part.partials is not None:
        row = part.partials + stripe * (HEADS * C.head_dim)
        for chunk in tl.static_range(CHUNKS):
            _store_chunk(row, None, own + chunk, sums[2 * chunk], sums[2 * chunk + 1], HEADS, C)


@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES, "q_stripes", "k_stripes"])
def _norm_rope_across_backward(
    tokens, length, reciprocal, shift, q_stripes, k_stripes, tables, norm, q, k,
    C: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    """Sweep as `head_grad_kernel` does. A stripe is every n-th token's Q, or its K."""
    if DEPENDENT_LAUNCH:
        gdc_launch_dependents()
    counts, program = (tokens, length, reciprocal, shift), tl.program_id(0)
    q_programs = q_stripes * slice_count(C.q_heads, C.block_heads)
    if C.q_heads > 0 and program < q_programs:
        _sweep(q, tables, norm, counts, program, q_stripes, C.q_heads, C)
    elif C.k_heads > 0:
        _sweep(k, tables, norm, counts, program - q_programs, k_stripes, C.k_heads, C)
