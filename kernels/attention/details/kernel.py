"""The split-KV kernel. A program takes one share of the keys, for query heads of one KV head."""

import triton
import triton.language as tl

from ...common.overlap import let_next_start, wait_for_earlier
from ...common.prefetch import prefetch
from ...common.ptx import COMPILED, takes_ptx
from ...common.rows import row_start
from .bundles import Extent, Place, Results, Sequence
from .keys import EXTENT_COUNTS, locate_share, sequence_of, tiles_of
from .queries import index_of, place_in
from .shapes import QUARTER_VALUES
from .state import load_sinks, store_partial, store_result
from .tall import is_tall
from .tiles import attend


@triton.jit(do_not_specialize=[*EXTENT_COUNTS, "shares", "pages"])
def attention_kernel(
    q,
    k,
    v,  # `None` if the values are the keys' first channels
    table,
    pages,
    bias,
    scale,
    softcap,
    k_scale,
    v_scale,
    out,
    lse,
    sinks,
    partials,
    lengths,
    sequences,
    capacity,
    prefix,
    window,
    first_keys,
    starts,
    tokens,
    shares,  # of the batch in the balanced schedule, of each sequence in the even one
    TILING: tl.constexpr,
    BALANCED: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
):
    wait_for_earlier(DEPENDENT_LAUNCH)
    let_next_start(DEPENDENT_LAUNCH)  # only now, since the merge reads the lengths before it waits
    # Neighbours read the same keys, or the same tokens of a cache that has heads innermost.
    program = tl.program_id(0)
    first_channel = program % TILING.channel_blocks * TILING.block_channels
    program //= TILING.channel_blocks
    first_row = program % TILING.row_blocks * TILING.block_rows
    row_in_group = first_row + tl.arange(0, TILING.block_rows)
    program //= TILING.row_blocks
    kv_head, share = program % TILING.kv_heads, program // TILING.kv_heads

    inputs = q, k, v, table, pages, bias, scale, softcap, k_scale, v_scale
    extent = Extent(lengths, sequences, capacity, prefix, window, first_keys, starts, tokens)
    results = Results(out, lse, sinks)
    row = kv_head * TILING.group_rows + row_in_group
    place = Place(row, row_in_group < TILING.group_rows, first_channel)
    sink = load_sinks(sinks, place, TILING)

    if BALANCED:
        # Its tiles leave no register to spare. The second kind runs four to a multiprocessor.
        IS_CROWDED: tl.constexpr = (
            is_tall(TILING.block_rows, TILING.block_channels, TILING.fp8)
            or TILING.block_rows * TILING.block_channels == QUARTER_VALUES
        )
        batch, first, left = locate_share(share, shares, extent, TILING)
        while (left > 0) & (batch < sequences):
            sequence = sequence_of(batch, extent, TILING)
            tiles = tiles_of(sequence, TILING)
            if IS_CROWDED:
                place = _place_anew(first_row, kv_head, first_channel, TILING)
            own = place_in(sequence, place, TILING)
            end = tl.minimum(first + left, tiles)
            if (left > tiles - first) & (batch + 1 < sequences):
                _prefetch_next(q, table, sequence, place, TILING)
            state = attend(inputs, extent, own, kv_head, sequence, first, end, TILING, BALANCED)
            if IS_CROWDED:
                place = _place_anew(first_row, kv_head, first_channel, TILING)
                own = place_in(sequence, place, TILING)
            if end - first == tiles:
                store_result(results, sequence, own, state, sink, TILING)
            else:
                # A share can continue one sequence and begin another, so it has two slots.
                slot = tl.where(first == 0, shares + share, share)
                store_partial(partials, slot, own, state, TILING)
            left -= end - first
            batch += 1
            first = 0
    else:
        sequence = sequence_of(share // shares, extent, TILING)
        tiles, own = tiles_of(sequence, TILING), place_in(sequence, place, TILING)
        size = tl.cdiv(tiles, shares)
        first = share % shares * size
        end = tl.minimum(first + size, tiles)
        state = attend(inputs, extent, own, kv_head, sequence, first, end, TILING, BALANCED)
        if shares == 1:
            store_result(results, sequence, own, state, sink, TILING)
        else:
            store_partial(partials, share, own, state, TILING)


@triton.jit
def _place_anew(first_row, kv_head, first_channel, TILING: tl.constexpr):
    """Or the addresses of all its rows would be computed once, and held through every loop."""
    if COMPILED and takes_ptx():
        unseen: tl.constexpr = "mov.u32 $0, $1;"
        first_row = tl.inline_asm_elementwise(unseen, "=r,r", [first_row], tl.int32, False, 1)
    row_in_group = first_row + tl.arange(0, TILING.block_rows)
    row = kv_head * TILING.group_rows + row_in_group
    return Place(row, row_in_group < TILING.group_rows, first_channel)


@triton.jit
def _prefetch_next(q, table, sequence, place, TILING: tl.constexpr):
    """What must arrive before the next sequence's first keys can be asked for."""
    row, batch = tl.where(place.is_row, place.row, 0)[:, None], sequence.batch + 1
    if not TILING.ragged:  # there, finding its queries would take another wait
        line = tl.arange(0, (triton.next_power_of_2(TILING.head_dim) + 63) // 64)[None, :] * 64
        start = row_start(q, index_of(Sequence(batch, 0, 0, 0, 0), row, TILING))
        prefetch(start + tl.minimum(line, TILING.head_dim - 1))
    if table is not None:
        prefetch(row_start(table, (batch,)))
