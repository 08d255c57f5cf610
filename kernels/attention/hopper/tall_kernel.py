"""Attention of many query rows over heads of up to 256 channels on Hopper, in Gluon.

In `attention_kernel`, each 64 rows have their own program, which finds and loads every key again
between its products. Here one warpgroup does that for a program, and up to three others each take
a *part* of 64 rows through the same tiles. One multiplies while another computes its weights.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, warpgroup_mma
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ...common.rows import row_start
from ..details.bundles import Extent, Results, State
from ..details.keys import EXTENT_COUNTS, keys_of_tile, tiles_of
from ..details.queries import head_and_query, index_of
from ..details.shapes import WARPGROUP_ROWS
from ..details.state import LOG2_E, STATISTICS, load_sinks, store_partial, store_result, weigh
from ..details.tall import binary_scores_of
from .buffers import (
    COPIES,
    OPERAND,
    VECTOR,
    allocate_barriers,
    async_load,
    finish_copies,
    signal,
    wait_for,
)
from .products import product_layout, stored_layout
from .work import Work, find_keys, goes_on, locate_program, next_piece, place_of


@gluon.jit(do_not_specialize=[*EXTENT_COUNTS, "shares", "pages"])
def tall_attention_kernel(
    q, k, v, table, pages, bias, scale, softcap, out, lse, sinks, partials,
    lengths, sequences, capacity, prefix, window, first_keys, starts, tokens, shares,
    TILING: gl.constexpr, SLOTS: gl.constexpr, REGISTERS: gl.constexpr,
):  # fmt: skip
    gl.static_assert(prefix is None and bias is None)
    PARTS: gl.constexpr = TILING.block_rows // WARPGROUP_ROWS
    DTYPE: gl.constexpr = q[0].dtype.element_ty
    KEYS: gl.constexpr = TILING.block_keys
    CHANNELS: gl.constexpr = TILING.block_channels
    queries = gl.allocate_shared_memory(DTYPE, [PARTS, WARPGROUP_ROWS, CHANNELS], OPERAND)
    tiles = (
        gl.allocate_shared_memory(DTYPE, [SLOTS, KEYS, CHANNELS], OPERAND),  # keys
        gl.allocate_shared_memory(DTYPE, [SLOTS, KEYS, CHANNELS], OPERAND),  # values
        gl.allocate_shared_memory(gl.float32, [SLOTS, KEYS], VECTOR),  # absences
        allocate_barriers(SLOTS, 128 + 1),  # full, of each thread's copies and of the absences
        allocate_barriers(SLOTS, PARTS),  # free
    )
    gdc_wait()
    gdc_launch_dependents()  # only now, since the merge reads the lengths before it waits

    extent = Extent(lengths, sequences, capacity, prefix, window, first_keys, starts, tokens)
    share, walk, kv_head, first_row = locate_program(extent, shares, TILING)
    work = Work(walk, extent, kv_head, first_row)
    ends = Results(out, lse, sinks), partials, share, shares
    task = work, tiles, q, queries, scale, softcap, ends
    cache = k, v, table, pages
    # Triton 3.6 cannot join lists that hold functions.
    if PARTS == 1:
        gl.warp_specialize(
            [(_load_tiles, (work, tiles, cache, TILING)), (_attend, (task, 0, TILING))],
            [4],
            [REGISTERS],
        )
    elif PARTS == 2:
        gl.warp_specialize(
            [
                (_load_tiles, (work, tiles, cache, TILING)),
                (_attend, (task, 0, TILING)),
                (_attend, (task, 1, TILING)),
            ],
            [4, 4],
            [REGISTERS, REGISTERS],
        )
    else:
        gl.warp_specialize(
            [
                (_load_tiles, (work, tiles, cache, TILING)),
                (_attend, (task, 0, TILING)),
                (_attend, (task, 1, TILING)),
                (_attend, (task, 2, TILING)),
            ],
            [4, 4, 4],
            [REGISTERS, REGISTERS, REGISTERS],
        )


@gluon.jit
def _load_tiles(work, tiles, cache, TILING: gl.constexpr):
    k, v, table, pages = cache
    keys, values, absences, full, free = tiles
    SLOTS: gl.constexpr = keys.shape[0]
    ROWS: gl.constexpr = gl.SliceLayout(1, COPIES)
    walk, turn = work.walk, 0
    while goes_on(walk, work):
        sequence, first, _, stop, walk = next_piece(walk, work, TILING)
        for tile in range(first, stop):
            key, page, exists = find_keys(work, sequence, tile, table, pages, ROWS, TILING)
            if table is not None:
                key = key.to(gl.uint32) % TILING.page_size
            index = (key * 0 + page)[:, None], work.kv_head, key[:, None]
            slot = turn & (SLOTS - 1)
            wait_for(free, turn - SLOTS)
            _start_copy(keys.index(slot), k, index, exists, TILING)
            _start_copy(values.index(slot), v, index, exists, TILING)
            async_copy.mbarrier_arrive(full.index(slot), increment_count=False)
            absences.index(slot).store(gl.where(exists, 0.0, float("-inf")))
            signal(full, turn)
            turn += 1


@gluon.jit
def _start_copy(buffer, rows, index, is_row, TILING: gl.constexpr):
    """What does not exist becomes zeros, since 0 times NaN is NaN."""
    channel = gl.arange(0, TILING.block_channels, gl.SliceLayout(0, COPIES))[None, :]
    inside = is_row[:, None] & (channel < TILING.head_dim)
    async_load(buffer, row_start(rows, index) + channel, inside)


@gluon.jit
def _attend(task, PART: gl.constexpr, TILING: gl.constexpr):
    work, tiles, q, queries, scale, softcap, ends = task
    keys, values, absences, full, free = tiles
    SLOTS: gl.constexpr = keys.shape[0]
    SCORES: gl.constexpr = product_layout([4, 1], TILING.block_keys)
    SUMS: gl.constexpr = product_layout([4, 1], TILING.block_channels)
    COLUMNS: gl.constexpr = gl.SliceLayout(0, SCORES)
    walk, turn = work.walk, 0
    while goes_on(walk, work):
        sequence, first, end, stop, walk = next_piece(walk, work, TILING)
        own = Work(walk, work.extent, work.kv_head, work.first_row + _zero(turn))
        copied = place_of(own, sequence, COPIES, TILING, PART)
        index = index_of(sequence, copied.row[:, None], TILING)
        _start_copy(queries.index(PART), q, index, copied.is_row, TILING)
        query = head_and_query(place_of(own, sequence, SCORES, TILING, PART).row, TILING)[1]
        finish_copies()

        top = gl.full([WARPGROUP_ROWS], float("-inf"), gl.float32, gl.SliceLayout(1, SCORES))
        total = gl.zeros_like(top)
        sums = gl.full([WARPGROUP_ROWS, TILING.block_channels], 0.0, gl.float32, SUMS)
        for tile in range(first, stop):
            slot = turn & (SLOTS - 1)
            wait_for(full, turn)
            fence_async_shared()
            products = gl.full([WARPGROUP_ROWS, TILING.block_keys], 0.0, gl.float32, SCORES)
            operands = queries.index(PART + _zero(turn)), keys.index(slot).permute((1, 0))
            products = warpgroup_mma(operands[0], operands[1], products, use_acc=False)
            terms = scale, softcap, absences.index(slot).load(COLUMNS)[None, :]
            lanes = gl.arange(0, TILING.block_keys, COLUMNS)
            key = keys_of_tile(tile, None, sequence.skipped, TILING, lanes)
            scores = binary_scores_of(
                products, terms, work.extent, sequence, query, key, tile, TILING
            )
            top, weights, shrink = weigh(top, scores, True)
            total = total * shrink + gl.sum(weights, 1)
            sums *= gl.convert_layout(shrink, gl.SliceLayout(1, SUMS))[:, None]
            factors = gl.convert_layout(weights.to(values.dtype), gl.DotOperandLayout(0, SUMS, 2))
            sums = warpgroup_mma(factors, values.index(slot), sums)
            signal(free, turn)
            turn += 1
        state = State(top * (1 / LOG2_E), total, sums)
        _store(own, ends, sequence, first, end, state, PART, TILING)


@gluon.jit
def _zero(turn):
    """Added to a number, it keeps what follows from it out of the registers until it is needed."""
    return turn >> 31


@gluon.jit
def _store(work, ends, sequence, first, end, state, PART: gl.constexpr, TILING: gl.constexpr):
    results, partials, share, shares = ends
    STORED: gl.constexpr = stored_layout(TILING.block_channels)
    ROWS: gl.constexpr = gl.SliceLayout(1, STORED)
    COLUMNS: gl.constexpr = gl.SliceLayout(0, STORED)
    top, total = gl.convert_layout(state.top, ROWS), gl.convert_layout(state.total, ROWS)
    state = State(top, total, gl.convert_layout(state.weighted, STORED))
    place = place_of(work, sequence, STORED, TILING, PART)
    channels = gl.arange(0, TILING.block_channels, COLUMNS)
    if end - first == tiles_of(sequence, TILING):
        sink = load_sinks(results.sinks, place, TILING)
        store_result(results, sequence, place, state, sink, TILING, channels)
    else:
        slot = gl.where(first == 0, shares + share, share)
        words = gl.arange(0, STATISTICS, COLUMNS)
        store_partial(partials, slot, place, state, TILING, channels, words)
