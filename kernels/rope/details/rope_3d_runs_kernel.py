"""3D RoPE for heads whose eighths are not aligned, as with 72 or 80 channels.

A thread that held both members of its pairs would access memory 2 or 4 bytes at a time. Here it has
a *run* of neighbouring channels instead, the same one in each head of its tile. The runs of several
tokens follow each other without padding. Sums of squares and partners pass through shared memory,
which is how Triton gathers from a flat tensor.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...common.arithmetic import reciprocal_root, widen
from ...common.rows import LENGTH_NAMES, batch_and_row, row_start, tile_origin
from .rope_3d_tables import load_chosen, table_rows


class Runs(NamedTuple):
    """Where runs lie. A spare one repeats another's loads, and is not written."""

    batch: Any
    row: Any
    half: Any
    first_channel: Any  # in that half
    written: Any


@triton.jit
def _runs_of(
    thread, first_token, extent, RUN: tl.constexpr, RUNS: tl.constexpr, BLOCK_TOKENS: tl.constexpr
):
    """A run has RUN channels, and a half of a head has RUNS runs."""
    tokens, length, reciprocal, shift = extent
    in_tile = thread // (2 * RUNS)
    token = first_token + tl.minimum(in_tile, BLOCK_TOKENS - 1)
    batch, row = batch_and_row(tl.minimum(token, tokens - 1), length, reciprocal, shift)
    written = (in_tile < BLOCK_TOKENS) & (token < tokens)
    return Runs(batch, row, thread // RUNS % 2, thread % RUNS * RUN, written)


@triton.jit
def _turning(half, channel, eighth: tl.constexpr):
    """Give a channel's axis, its entry in that axis's tables, and the way to its partner."""
    is_width = half * (channel >= 2 * eighth)
    entry, span = channel - is_width * 2 * eighth, (2 - half) * eighth
    return half + is_width, entry, tl.where(entry < span, span, -span)


@triton.jit
def _every_nth(channels, FIRST: tl.constexpr, N: tl.constexpr):
    """Join four of them, in their order."""
    even = tl.join(channels[FIRST], channels[FIRST + 2 * N])
    return tl.join(even, tl.join(channels[FIRST + N], channels[FIRST + 3 * N]))


@triton.jit
def _for_each_head(channels, HEADS: tl.constexpr):
    """Make a tile of a run's channels. Loaded as a tile, they would be in other threads."""
    RUN: tl.constexpr = len(channels)
    THREADS: tl.constexpr = channels[0].shape[0]
    runs = _every_nth(channels, 0, RUN // 4)
    if RUN == 8:
        runs = tl.join(runs, _every_nth(channels, 1, 2))
    repeated = tl.broadcast_to(tl.reshape(runs, (1, THREADS, RUN)), (HEADS, THREADS, RUN))
    return tl.reshape(repeated, (HEADS * THREADS, RUN))


@triton.jit
def _take(values, places):
    return tl.reshape(tl.gather(tl.ravel(values), tl.ravel(places), 0), places.shape)


@triton.jit
def _scales(x, eps, THREADS: tl.constexpr, RUNS: tl.constexpr):
    """Give each run its half's reciprocal root, which one thread finds for all of that half."""
    HALVES: tl.constexpr = triton.next_power_of_2(THREADS // RUNS)  # for each head of the tile
    half = tl.arange(0, x.shape[0] // THREADS * HALVES)[None, :]
    first_run = half // HALVES * THREADS + tl.minimum(half % HALVES * RUNS, THREADS - RUNS)
    term = tl.arange(0, triton.next_power_of_2(RUNS))[:, None]
    terms = _take(tl.sum(x * x, 1), first_run + tl.minimum(term, RUNS - 1))
    squares = tl.sum(tl.where(term < RUNS, terms, -0.0), 0)  # adding -0 takes no instruction
    run = tl.arange(0, x.shape[0])
    own = run // THREADS * HALVES + tl.minimum(run % THREADS // RUNS, HALVES - 1)
    return tl.gather(reciprocal_root(squares, eps, RUNS * x.shape[1]), own, 0)[:, None]


@triton.jit
def _transform(source, target, weights, eps, cosine, sine, own, tile, head, RUNS: tl.constexpr):
    """`own` is the threads' runs, and `tile` repeats them for each head."""
    THREADS: tl.constexpr = own.half.shape[0]
    RUN: tl.constexpr = cosine.shape[1]
    channel = tile.first_channel + tl.arange(0, RUN)[None, :]
    index, column = (tile.batch, tile.row, head), tile.half * (RUNS * RUN) + channel
    x = widen(tl.load(row_start(source, index) + column))
    loaded = ()
    for place in tl.static_range(RUN):
        loaded += (load_chosen(weights, own.half, own.first_channel + place, own.half >= 0),)
    weight = _for_each_head(loaded, x.shape[0] // THREADS)

    # From here on each operation rounds, as in `rope_3d_kernel`.
    x = (x * _scales(x, eps, THREADS, RUNS)).to(weight.dtype) * weight
    to_partner = tl.where(tile.written, _turning(tile.half, channel, RUNS * RUN // 4)[2], 0)
    partner = _take(x, tl.reshape(tl.arange(0, x.numel), x.shape) + to_partner)
    tl.store(row_start(target, index) + column, x * cosine + partner * sine, tile.written)


@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES])
def _norm_rope_3d_runs(
    tokens, length, reciprocal, shift, cos, sin, q, k, q_weights, k_weights, eps, q_out, k_out,
    Q_HEADS: tl.constexpr, K_HEADS: tl.constexpr, HEAD_DIM: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr, BLOCK_HEADS: tl.constexpr, THREADS: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    RUNS: tl.constexpr = HEAD_DIM // 2 // RUN
    first_token, first_head = tile_origin(Q_HEADS + K_HEADS, BLOCK_TOKENS, BLOCK_HEADS)
    extent = tokens, length, reciprocal, shift
    own = _runs_of(tl.arange(0, THREADS), first_token, extent, RUN, RUNS, BLOCK_TOKENS)
    cosines, sines = (), ()
    for place in tl.static_range(RUN):
        axis, entry, to_partner = _turning(own.half, own.first_channel + place, HEAD_DIM // 8)
        cosines += (load_chosen(table_rows(cos, (own.batch, own.row)), axis, entry, axis >= 0),)
        unsigned = load_chosen(table_rows(sin, (own.batch, own.row)), axis, entry, axis >= 0)
        sines += (tl.where(to_partner > 0, -1.0 * unsigned, unsigned),)
    cosine, sine = _for_each_head(cosines, BLOCK_HEADS), _for_each_head(sines, BLOCK_HEADS)

    # Heads have no axis of their own, since Triton 3.6 would spread a warp's threads along it.
    run = tl.arange(0, BLOCK_HEADS * THREADS)[:, None]
    tile = _runs_of(run % THREADS, first_token, extent, RUN, RUNS, BLOCK_TOKENS)
    head = first_head + run // THREADS
    if first_head < Q_HEADS:
        _transform(q, q_out, q_weights, eps, cosine, sine, own, tile, head, RUNS)
    else:
        _transform(k, k_out, k_weights, eps, cosine, sine, own, tile, head - Q_HEADS, RUNS)
