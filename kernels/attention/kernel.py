"""The split-KV kernel. A program takes one share of the keys, for query heads of one KV head."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents

from ..common.prefetch import prefetch
from ..common.rows import row_start
from .keys import EXTENT_COUNTS, length_of, locate_tile, share_size, tiles_of
from .state import load_sinks, store_partial, store_result
from .tiles import attend


@triton.jit(do_not_specialize=[*EXTENT_COUNTS, "shares", "pages"])
def attention_kernel(
    q,
    k,
    v,
    table,
    pages,
    bias,
    scale,
    softcap,
    out,
    lse,
    sinks,
    partials,
    lengths,
    sequences,
    capacity,
    prefix,
    window,
    shares,  # of the batch in the balanced schedule, of each sequence in the even one
    TILING: tl.constexpr,
    BALANCED: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
):
    if DEPENDENT_LAUNCH:
        gdc_launch_dependents()
    # Neighbours read the same keys, or the same tokens of a cache that has heads innermost.
    program = tl.program_id(0)
    first_channel = program % TILING.channel_blocks * TILING.block_channels
    program //= TILING.channel_blocks
    row_in_group = program % TILING.row_blocks * TILING.block_rows + tl.arange(0, TILING.block_rows)
    program //= TILING.row_blocks
    kv_head, share = program % TILING.kv_heads, program // TILING.kv_heads

    inputs = q, k, v, table, pages, bias, scale, softcap
    extent = lengths, sequences, capacity, prefix, window
    results = out, lse, sinks
    row = kv_head * TILING.group_rows + row_in_group
    place = row, row_in_group < TILING.group_rows, first_channel
    sink = load_sinks(sinks, place, TILING)

    if BALANCED:
        left = share_size(shares, extent, TILING)
        batch, first = locate_tile(share * left, extent, TILING)
        while (left > 0) & (batch < sequences):
            length = length_of(batch, extent)
            tiles = tiles_of(length, extent, TILING)
            end = tl.minimum(first + left, tiles)
            if (left > tiles - first) & (batch + 1 < sequences):
                _prefetch_sequence(q, table, batch + 1, place, TILING)
            state = attend(inputs, extent, place, kv_head, batch, length, first, end, TILING)
            if end - first == tiles:
                store_result(results, batch, place, state, sink, TILING)
            else:
                # A share can continue one sequence and begin another, so it has two slots.
                slot = tl.where(first == 0, shares + share, share)
                store_partial(partials, slot, place, state, TILING)
            left -= end - first
            batch += 1
            first = 0
    else:
        batch = share // shares
        length = length_of(batch, extent)
        tiles = tiles_of(length, extent, TILING)
        size = tl.cdiv(tiles, shares)
        first = share % shares * size
        end = tl.minimum(first + size, tiles)
        state = attend(inputs, extent, place, kv_head, batch, length, first, end, TILING)
        if shares == 1:
            store_result(results, batch, place, state, sink, TILING)
        else:
            store_partial(partials, share, place, state, TILING)


@triton.jit
def _prefetch_sequence(q, table, batch, place, TILING: tl.constexpr):
    """What must arrive before its first keys can be asked for."""
    row, is_row, _ = place
    row = tl.where(is_row, row, 0)[:, None]
    line = tl.arange(0, (TILING.block_dim + 63) // 64)[None, :] * 64
    start = row_start(q, (batch, row // TILING.queries, row % TILING.queries))
    prefetch(start + tl.minimum(line, TILING.head_dim - 1))
    if table is not None:
        prefetch(row_start(table, (batch,)))
