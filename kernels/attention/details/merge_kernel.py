"""The second launch, which merges the partial states of sequences that were split.

In a ragged batch it also has a program for each token, which writes those of no sequence.
"""

import triton
import triton.language as tl

from ...common.overlap import let_next_start, wait_for_earlier
from .bundles import Extent, Place, Results, State
from .keys import (
    EXTENT_COUNTS,
    cut_into,
    first_tile_of,
    locate_tile,
    sequence_of,
    share_of,
    tiles_before,
    tiles_of,
)
from .queries import fill_if_left_out, place_in
from .state import exp, finite_top, load_sinks, partial_pointers, store_result


@triton.jit(do_not_specialize=[*EXTENT_COUNTS, "shares"])
def merge_kernel(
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
    shares,
    TILING: tl.constexpr,
    BALANCED: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
    BLOCK_SLOTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    let_next_start(DEPENDENT_LAUNCH)
    extent = Extent(lengths, sequences, capacity, prefix, window, first_keys, starts, tokens)
    program = tl.program_id(0)
    if TILING.ragged:
        if program < tokens:
            fill_if_left_out(out, lse, program, extent, TILING)
            if program == 0:  # the others make room for the merging ones
                wait_for_earlier(DEPENDENT_LAUNCH)
            return
        program -= tokens
    channel_blocks: tl.constexpr = (TILING.head_dim + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    row_blocks: tl.constexpr = (TILING.rows + BLOCK_ROWS - 1) // BLOCK_ROWS
    first_channel = program % channel_blocks * BLOCK_CHANNELS
    program //= channel_blocks
    row = program % row_blocks * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    job = program // row_blocks
    channel = first_channel + tl.arange(0, BLOCK_CHANNELS)
    is_row = (row < TILING.rows) | (TILING.rows % BLOCK_ROWS == 0)
    is_channel = (channel < TILING.head_dim) | (TILING.head_dim % BLOCK_CHANNELS == 0)
    place = Place(row, is_row, first_channel)
    sink = load_sinks(sinks, place, TILING)

    # A sequence's first state has a slot anywhere, and its later ones have consecutive slots.
    if BALANCED:
        batch, second_slot, later_slots = _balanced_job(job, shares, extent, TILING)
        first_slot = shares + second_slot - 1
    else:
        batch, first_slot, later_slots = job, job * shares, shares - 1
        second_slot = first_slot + 1
    sequence = sequence_of(batch, extent, TILING)
    place = place_in(sequence, place, TILING)
    is_row = place.is_row
    inside = is_row[:, None] & is_channel[None, :]

    # Idle programs wait too, so that this launch never ends before the first. In a branch, the wait
    # stays after the work above; otherwise ptxas moves it to the start.
    if later_slots == 0:
        wait_for_earlier(DEPENDENT_LAUNCH)
    else:
        wait_for_earlier(DEPENDENT_LAUNCH)
        values, statistics = partial_pointers(partials, first_slot, row, TILING)
        top, total = tl.load(statistics, is_row, 0.0), tl.load(statistics + 1, is_row, 0.0)
        weighted = tl.load(values[:, None] + channel[None, :], inside, 0.0)
        if weighted.dtype == tl.float16:
            weighted *= tl.load(statistics + 2, is_row, 0.0)[:, None]
        state = State(top, total, weighted)
        later = partials, second_slot, later_slots
        # Apart from the loop, these loads do not wait for the first state's. Four gain nothing.
        AHEAD: tl.constexpr = BLOCK_SLOTS if BLOCK_SLOTS > 4 else 0
        if AHEAD:
            state = _merge_block(state, later, 0, place, channel, inside, TILING, BLOCK_SLOTS)
        for done in tl.range(AHEAD, later_slots, BLOCK_SLOTS, num_stages=1):
            state = _merge_block(state, later, done, place, channel, inside, TILING, BLOCK_SLOTS)
        store_result(Results(out, lse, sinks), sequence, place, state, sink, TILING)


@triton.jit
def _balanced_job(job, shares, extent, TILING: tl.constexpr):
    """A sequence, its second share, and its count of shares from that on; 0 for an idle program.

    There is a job for each sequence, or for each boundary between shares if those are fewer.
    """
    sequences = extent.sequences
    cut = cut_into(shares, extent, TILING)
    if sequences < shares:
        batch, start = job, tiles_before(job, extent, TILING)
    else:
        boundary = first_tile_of(job + 1, cut)
        batch, before = locate_tile(boundary, extent, TILING)
        start = boundary - before
    end = start + tiles_of(sequence_of(batch, extent, TILING), TILING)
    first, last = share_of(start, cut), share_of(end - 1, cut)
    is_own = (batch < sequences) & ((sequences < shares) | (first == job))
    return batch, first + 1, tl.where(is_own, last - first, 0)


@triton.jit
def _merge_block(
    state, later, done, place, channel, inside, TILING: tl.constexpr, BLOCK_SLOTS: tl.constexpr
):
    """Merge the next of a sequence's later states, of which `done` have been merged."""
    top, total, weighted = state
    partials, second_slot, later_slots = later
    row, is_row, _ = place
    is_slot = tl.arange(0, BLOCK_SLOTS) < later_slots - done
    values, statistics = partial_pointers(partials, second_slot + done, row, TILING)
    PER_WORD: tl.constexpr = 32 // values.dtype.element_ty.primitive_bitwidth
    offset = tl.arange(0, BLOCK_SLOTS)[:, None] * TILING.slot_values
    values = (values[:, None] + channel[None, :])[None, :, :] + PER_WORD * offset[:, :, None]
    values = tl.load(values, is_slot[:, None, None] & inside[None, :, :], other=0.0)
    exists = is_slot[:, None] & is_row[None, :]
    tops = tl.load(statistics[None, :] + offset, exists, other=float("-inf"))
    totals = tl.load(statistics[None, :] + offset + 1, exists, other=0.0)

    new_top = tl.maximum(top, tl.max(tops, 0))
    weights = exp(tops - finite_top(new_top)[None, :])
    shrink = exp(top - finite_top(new_top))
    total = total * shrink + tl.sum(totals * weights, 0)
    if values.dtype == tl.float16:
        weights *= tl.load(statistics[None, :] + offset + 2, exists, other=0.0)
    weighted = weighted * shrink[:, None] + tl.sum(values * weights[:, :, None], 0)
    return State(new_top, total, weighted)
